"""`previous_response_id`, and the other ways in which a client of Responses refers to what it got."""

import openai
import pytest

from support.apis import Thinks
from support.doors import DOORS
from support.model import call, calls


@pytest.fixture
def ask(clients, provider, api, stream):
    def ask(new, previous=None, **options):
        talk = DOORS["responses"](clients, f"{api}-model", stream=stream, system="Be brief.")
        earlier = {"previous_response_id": previous.id} if previous else {}
        talk.send(input=new, **{"store": True} | earlier | options)
        return talk.reply

    return ask


def test_a_chain_keeps_its_rounds_and_reasoning(ask, provider):
    provider.script(Thinks(tool_calls=[call("rig__now")]), Thinks(tool_calls=[call("pick")]), "Blue.", "Yes.")
    first = ask("Time and colour?", tools=["pick"])
    answer = [{"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "blue"}]
    second = ask(answer, first, tools=["pick"])
    assert ask("Sure?", second, tools=["pick"]).previous_response_id == second.id
    assert provider.seen(3) == [*provider.seen(2), ("assistant", "Blue."), ("user", "Sure?")]
    assert (provider.results(), provider.refusals) == (["noon", "blue"], [])


def test_twins_and_branches_each_keep_their_own(ask, provider):
    provider.script(calls(call("rig__add", {"x": 1})), "Done.", calls(call("rig__add", {"x": 5})), "Done.")
    twins = ask("Add."), ask("Add.")
    for twin, result in zip(twins * 2, "2626", strict=True):
        ask("And?", twin, instructions="New orders.")
        assert (provider.seen()[0], provider.results(), len(provider.seen())) == (
            ("system", "New orders."),
            [result],
            6,
        )


def test_an_approval_follows_by_id(ask, provider, rig):
    provider.script(calls(call("rig__delete", {"key": "k"})), "Gone.")
    held = ask("Delete k.")
    line = next(line for line in held.output_text.splitlines() if line.startswith("approve "))
    assert (ask(line, held).output_text, rig.ran()) == ("Gone.", ["delete"])


def test_items_may_be_sent_back_by_reference(ask, provider, api, stream):
    question = {"role": "user", "content": f"Time, on {api} {stream}?"}
    provider.script(calls(call("rig__now")), "Noon.", "Yes.")
    references = [{"type": "item_reference", "id": item.id} for item in ask([question]).output]
    ask([question, *references, {"role": "user", "content": "Sure?"}])
    assert provider.seen()[-3:] == [("result", "noon"), ("assistant", "Noon."), ("user", "Sure?")]


def test_an_id_is_its_callers_alone_until_it_is_deleted(clients, provider):
    responses = clients.openai.responses
    kept, unstored = (responses.create(model="m", input="Hello.", store=store) for store in (True, False))
    assert responses.retrieve(kept.id) == kept

    def is_refused(earlier, **options):
        with pytest.raises(openai.BadRequestError) as raised:
            responses.create(model="m", input="More.", previous_response_id=earlier.id, **options)
        return (raised.value.code, raised.value.param) == (
            "previous_response_not_found",
            "previous_response_id",
        )

    assert is_refused(unstored)
    assert is_refused(kept, user="another")
    assert is_refused(kept, extra_headers={"authorization": "Bearer another-key"})
    responses.delete(kept.id)
    assert is_refused(kept)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(kept.id)


def test_a_deleted_response_reaches_the_model_by_no_other_way(clients, provider, ask):
    first = ask("My secret.")
    second = ask("More.", first)
    clients.openai.responses.delete(first.id)
    with pytest.raises(openai.BadRequestError, match=first.id):
        ask("Repeat it.", second)
    with pytest.raises(openai.NotFoundError, match=first.output[0].id):
        ask([{"type": "item_reference", "id": first.output[0].id}, {"role": "user", "content": "Repeat it."}])
    assert len(provider.requests) == 2


def test_a_response_that_names_its_user_in_the_body_can_be_read_and_deleted(clients, provider):
    responses = clients.openai.responses
    made = responses.create(model="m", input="Hello.", user="ann")
    assert responses.retrieve(made.id) == responses.retrieve(
        made.id, extra_headers={"x-toolbridge-user": "ann"}
    )
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(made.id, extra_headers={"x-toolbridge-user": "bob"})
    with pytest.raises(openai.BadRequestError):
        responses.create(model="m", input="More.", previous_response_id=made.id)
    responses.delete(made.id)
    with pytest.raises(openai.BadRequestError):
        responses.create(model="m", input="More.", previous_response_id=made.id, user="ann")


def test_one_whose_user_came_in_a_header_is_read_only_with_it(clients, provider):
    made = clients.openai.responses.create(model="m", input="Hi.", extra_headers={"x-toolbridge-user": "ann"})
    with pytest.raises(openai.NotFoundError):
        clients.openai.responses.retrieve(made.id)


def test_input_items_come_a_page_at_a_time(clients, ask):
    made = ask(
        [{"role": role, "content": text} for role, text in [("user", "a"), ("assistant", "b"), ("user", "c")]]
    )
    pages = clients.openai.responses.input_items.list(made.id, limit=2).iter_pages()
    assert [[item.content[0].text for item in page.data] for page in pages] == [["c", "b"], ["a"]]
    for bad in ({"limit": 0}, {"after": "msg_none"}, {"order": "up"}):
        with pytest.raises(openai.BadRequestError, match=next(iter(bad))):
            clients.openai.responses.input_items.list(made.id, **bad)
    with pytest.raises(openai.BadRequestError, match="stream"):
        clients.openai.responses.retrieve(made.id, stream=True)


def test_input_tokens_count_the_tools_and_the_chain(clients, ask, api):
    def count(model, **options):
        return clients.openai.responses.input_tokens.count(model=model, input="More.", **options).input_tokens

    model = f"{api}-model"
    assert count(f"{model}:notools") < count(model) < count(model, previous_response_id=ask("Hello.").id)
