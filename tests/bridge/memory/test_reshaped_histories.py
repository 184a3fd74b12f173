"""Memory holds when a client changes what does not matter: its token, white space, or the system text."""

import re

import openai
import pytest

from support.chat import Chat, function
from support.model import call, calls


def echo(text, **options):
    return calls(call("rig__repeat", {"text": text, "times": 1}), **options)


def test_a_refreshed_credential_changes_nothing_for_a_named_user(sidecar, model, rig):
    def token(name, **more):
        return {"extra_headers": {"Authorization": f"Bearer {name}", "X-Toolbridge-User": "ada"} | more}

    chat, once = Chat(sidecar.client), {"Idempotency-Key": "refreshed"}
    model.script(calls(call("rig__put", {"key": "k", "value": "v"})))
    chat.say("Store it.", **token("one", **once))
    assert chat.resend(**token("two", **once)).content == "stored k"
    model.script(calls(call("rig__delete", {"key": "k"})))
    chat.say("Delete it.", **token("three"))
    chat.say(f"approve {chat.code}", **token("four"))
    assert (model.results(), rig.ran()) == (["stored k", "deleted k"], ["put", "delete"])


def test_a_stored_response_outlives_its_users_credential(sidecar, model):
    def create(token, user="ada", **request):
        headers = {"Authorization": f"Bearer {token}", "X-Toolbridge-User": user}
        return sidecar.client.responses.create(model="m", input="Look.", extra_headers=headers, **request).id

    model.script(echo("first"), then="Found.")
    last = create("three", previous_response_id=create("two", previous_response_id=create("one")))
    assert model.results() == ["first"]
    with pytest.raises(openai.BadRequestError):
        create("three", "bob", previous_response_id=last)


def test_what_was_stored_under_a_credential_is_still_found_with_it(sidecar, model, rig):
    """A user whom only the body names is filed as store format 1 filed every user."""
    chat = Chat(sidecar.client, extra_headers={"Idempotency-Key": "former"})
    long = calls(
        call("rig__repeat", {"text": "word ", "times": 20_000}), call("rig__put", {"key": "k", "value": "v"})
    )
    model.script(long, "Done.")
    chat.say("Look.", user="ada")
    chat.options["extra_headers"] |= {"X-Toolbridge-User": "ada"}
    model.script("Done.")
    chat.resend(user="ada")
    result_id = re.search(r"res_\w+", model.results()[0])[0]
    model.script(calls(call("read_result", {"id": result_id, "offset": 99_995})), "Read.")
    chat.say("Read on.")
    assert model.results()[1:] == ["stored k", "word "] and rig.ran() == ["repeat", "put"]


@pytest.mark.parametrize("gap", ["", "\r\n\n\n", "\n\n<think>\nHm.\n</think>\n\n"])
def test_white_space_between_rounds_does_not_matter(talk, provider, rig, gap):
    def say(text):
        before = len(talk.history) + 1
        seen = talk.say(text)
        talk.history[before:] = [
            {"role": "assistant", "content": seen.text.replace("look.\n\n", f"look.{gap}")}
        ]
        return seen

    for number in range(4):
        provider.script(echo(f"n{number}", content="Let me look."), f"Found {number}.")
        say("Look.")
    provider.script(calls(call("rig__delete", {"key": "k"}), content="Let me look."))
    say(f"approve {say('Delete it.').code}")
    assert provider.results() == ["n0", "n1", "n2", "n3", "deleted k"]


def test_results_outlive_a_handoff_that_changes_the_system_text(chat, model):
    model.script(echo("first"), "One.", "Two.", echo("second"), calls(call("transfer")), "Three.")
    chat.say("Look.")
    chat.say("Chat.")
    chat.say("Look again.", tools=[function("transfer")])
    chat.messages[0]["content"] += " You are the second agent."
    chat.answer("handed over")
    for _ in range(5):
        assert model.results() == ["first", "second", "handed over"]
        model.script("Fine.")
        chat.say("And now?")


def test_a_header_counts_the_replies_that_have_no_record(sidecar, model):
    chat = Chat(sidecar.client)
    model.script(then="Fine.")
    chat.say("Hi.")

    def header():
        body = {"model": "m", "messages": [*chat.messages, {"role": "user", "content": "And now?"}]}
        return sidecar.http.post("/v1/chat/completions", json=body).headers.get("x-toolbridge-memory")

    assert header() is None
    chat.messages[0]["content"] += " Changed."
    assert header() == "missing=1"
    assert "toolbridge_memory_misses_total{" in sidecar.http.get("/metrics").text
