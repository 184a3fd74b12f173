"""Whatever a release left in its store, on SQLite or Redis, this build goes on with."""

import json
import re
from contextlib import ExitStack
from copy import deepcopy

import openai
import pytest

from support.chat import Chat
from support.model import call, calls
from support.programs import redis_server
from support.rig import Rig
from support.sidecar import Sidecar
from upgrades import stored


class Upgraded:
    """This build over a release's store, and a client that has talked to the release."""

    def __init__(self, bridge, rig, headers, kept):
        self.bridge, self.rig, self.headers, self.kept = bridge, rig, headers, kept
        self.client = bridge.client.with_options(default_headers=headers)

    def chat(self, name, client=None, **options):
        chat = Chat(client or self.client, **self.kept[name]["options"] | options)
        chat.messages = deepcopy(self.kept[name]["messages"])
        return chat

    def strangers(self):
        return [
            self.client.with_options(api_key="other-key"),
            self.client.with_options(default_headers={"X-Toolbridge-User": "bob"}),
        ]


@pytest.fixture(
    scope="module",
    params=[(r, kind, c) for r in stored.RELEASES for kind in ("sqlite", "redis") for c in stored.CALLERS],
    ids="-".join,
)
def upgraded(request, tmp_path_factory, shared_model):
    release, kind, caller = request.param
    fixture, folder = stored.load(release, kind), tmp_path_factory.mktemp("upgraded")
    with ExitStack() as running:
        if kind == "redis":
            store = running.enter_context(redis_server())
            stored.restore_redis(fixture["store"], store)
        else:
            store = folder / "store.db"
            stored.restore_sqlite(fixture["store"], store)
        rig = Rig(folder, tools=fixture["tools"])
        config = stored.config_for(caller, shared_model, rig, str(store))
        bridge = running.enter_context(Sidecar(folder, config))
        yield Upgraded(bridge, rig, stored.CALLER_HEADERS[caller], fixture["clients"][caller])
    assert "Traceback" not in bridge.log and "the store failed" not in bridge.log


@pytest.fixture
def rig(upgraded):
    upgraded.rig.forget()
    return upgraded.rig


@pytest.mark.parametrize("name", ["unnamed", "named"])
def test_hidden_rounds_come_back_and_keep_the_cached_prefix(upgraded, model, rig, name, stream):
    upgraded.chat(name, stream=stream).say("Sure?")
    (sent,) = model.requests
    assert (model.results(), rig.ran()) == (["noon", "42"], [])
    assert sent["messages"][:-2] == upgraded.kept[name]["upstream"]
    assert sent["tools"] == upgraded.kept["tools sent"]


def test_a_named_conversation_is_found_under_a_new_system_message(upgraded, model):
    chat = upgraded.chat("named")
    chat.messages[0]["content"] = "It is another day."
    chat.say("Sure?")
    assert model.results() == ["noon", "42"]


def test_new_turns_join_the_old_ones(upgraded, model):
    chat = upgraded.chat("unnamed")
    model.script(calls(call("rig__add", {"x": 1})), "Two.")
    chat.say("And to 1?")
    chat.say("Sure?")
    assert model.results() == ["noon", "42", "2"]


@pytest.mark.parametrize("name", ["unnamed", "named", "held"])
def test_another_caller_gets_none_of_it(upgraded, model, rig, name):
    for stranger in upgraded.strangers():
        chat = upgraded.chat(name, stranger)
        chat.say(f"approve {chat.code}" if name == "held" else "Sure?")
        assert (model.results(), rig.ran()) == ([], [])


def test_a_held_call_can_be_approved_and_runs_once(upgraded, model, rig):
    for chat in (upgraded.chat("held"), upgraded.chat("held")):
        assert chat.say(f"approve {chat.code}").content == "deleted held"
    assert rig.ran("delete") == [{"key": "held"}]


def test_a_held_call_can_be_refused(upgraded, model, rig):
    upgraded.chat("refusable").say("No, keep it.")
    (result,) = model.results()
    assert (result.startswith("Error"), rig.ran()) == (True, [])


def test_a_code_that_had_expired_runs_nothing(upgraded, model, rig):
    chat = upgraded.chat("expired")
    code = chat.code
    assert ("expired" in chat.say(f"approve {code}").content, rig.ran()) == (True, [])


def test_an_approval_for_the_whole_conversation_holds(upgraded, model, rig):
    model.script(calls(call("rig__delete", {"key": "second"})))
    assert upgraded.chat("granted").say("And the second.").content == "deleted second"
    assert rig.ran("delete") == [{"key": "second"}]


def test_a_round_that_waits_for_the_clients_tool_goes_on(upgraded, model, rig):
    upgraded.chat("with client").answer("blue")
    assert (model.results(), rig.ran()) == (["blue", "stored k"], ["put"])


def test_a_long_result_can_be_read_on_and_searched(upgraded, model, rig):
    page = upgraded.kept["long"]["upstream"][-1]["content"]
    shown, arguments = re.match(r"(.*)\n\[Cut here.*?(\{.*?\})", page).groups()
    arguments, whole = json.loads(arguments), "aé€ " * 200 + "needle"
    model.script(calls(call("read_result", arguments), call("read_result", arguments | {"search": "needle"})))
    upgraded.chat("long").say("Read on.")
    first, second, found = model.results()
    more = second.partition("\n[Cut here")[0]
    assert (first, found.endswith("aé€ needle"), rig.ran()) == (page, True, [])
    assert more and whole.startswith(shown + more)


def test_a_stored_response_can_be_fetched_by_its_owner_alone(upgraded):
    response = upgraded.kept["response"]
    fetched = upgraded.client.responses.with_raw_response.retrieve(response["id"])
    assert fetched.http_response.json() == response
    for stranger in upgraded.strangers():
        with pytest.raises(openai.NotFoundError):
            stranger.responses.retrieve(response["id"])


def test_a_stored_response_can_be_continued_with_its_rounds(upgraded, model):
    upgraded.client.responses.create(
        model="m", input="Sure?", previous_response_id=upgraded.kept["response"]["id"]
    )
    said = [message.get("content") for message in model.requests[0]["messages"]]
    assert [text for text in said if text] == ["Time?", "noon", "Noon.", "Sure?"]


def test_a_repeated_turn_does_not_write_again(upgraded, model, rig):
    def writes_unless_it_has(body):
        return "Stored." if body["messages"][-1]["role"] == "tool" else calls(upgraded.kept["call"])

    model.script(then=writes_unless_it_has)
    assert (upgraded.chat("written").resend().content, rig.ran()) == ("Stored.", [])
    upgraded.chat("written").resend(extra_headers={"Idempotency-Key": "another"})
    assert rig.ran() == ["put"]


def test_a_repeated_call_does_not_write_again(upgraded, rig):
    for key, ran in [("call", []), ("another", ["put"])]:
        headers = upgraded.headers | {"Idempotency-Key": key}
        assert (upgraded.bridge.run(upgraded.kept["call"], headers=headers), rig.ran()) == (["stored k"], ran)
