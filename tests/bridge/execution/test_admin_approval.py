"""`policy.ask_admin`: a call that needs an admin's approval as well as its user's, on every door."""

import itertools
import json

import httpx2
import mcp_types
import pexpect
import pytest
from mcp.client.streamable_http import streamable_http_client

from support.chat import Chat
from support.console import console_api
from support.mcp_clients import HttpClient, sdk_client, text_of
from support.model import call, calls
from support.sidecar import COMMAND, Sidecar, isolated_environment, toolbridge

KEYS = {"app": {"key": "client-key"}, "boss": {"key": "boss-key", "admin": True}}
_values = itertools.count()


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig):
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
    policy = {"ask_admin": ["rig__put"], "allow": ["rig__put"]}
    with Sidecar(tmp_path_factory.mktemp("admins"), config | {"keys": KEYS, "policy": policy}) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture
def put():
    return {"key": "k", "value": f"<{next(_values)}>"}


def cards(bridge, put):
    held = console_api(bridge, "held", credential="boss-key").json()["held"]
    return [card for card in held if put["value"] in card["arguments"]]


def decide(bridge, put, decision):
    (card,) = cards(bridge, put)
    body = {"id": card["id"], "decision": decision}
    assert console_api(bridge, "held/decide", body, credential="client-key").status_code == 403
    assert console_api(bridge, "held/decide", body, credential="boss-key").status_code == 200


def held_in_chat(bridge, model, put):
    chat = Chat(bridge.client, extra_headers={"x-toolbridge-user": "ann"})
    model.script(calls(call("rig__put", put)))
    assert "an admin" in chat.say("Store it.").content
    return chat


def test_a_chats_call_runs_once_both_have_approved_and_the_history_names_them(bridge, model, rig, put):
    chat = held_in_chat(bridge, model, put)
    decide(bridge, put, "approved")
    assert (rig.ran(), [card["decision"] for card in cards(bridge, put)]) == ([], ["approved"])
    chat.say(f"approve {chat.code}")
    chat.resend()
    assert (rig.ran("put"), cards(bridge, put)) == ([put], [])
    lines = toolbridge("log", "--json", "--user", "ann", folder=bridge.folder).stdout.splitlines()
    assert "ann and key boss in the console" in [json.loads(line).get("approved_by") for line in lines]


def test_the_user_alone_cannot_run_it_not_even_with_always(bridge, model, rig, put):
    chat = held_in_chat(bridge, model, put)
    assert "an admin" in chat.say(f"approve {chat.code} always").content
    assert rig.ran() == []
    decide(bridge, put, "approved")
    model.script(calls(call("rig__put", put)))
    assert "an admin" in chat.say(f"approve {chat.code} always").content
    assert rig.ran() == ["put"]


def test_an_admin_alone_cannot_run_it_and_a_refusal_ends_their_approval(bridge, model, rig, put):
    chat = held_in_chat(bridge, model, put)
    decide(bridge, put, "approved")
    chat.say("No.")
    assert ("the user refused" in model.results()[0], cards(bridge, put)) == (True, [])
    chat = held_in_chat(bridge, model, put)
    chat.say(f"approve {chat.code}")
    assert rig.ran() == []


def test_a_denial_is_told_as_the_operators(bridge, model, rig, put):
    chat = held_in_chat(bridge, model, put)
    decide(bridge, put, "denied")
    assert "An operator denied" in chat.say(f"approve {chat.code}").content
    assert (rig.ran(), cards(bridge, put)) == ([], [])


def test_a_programs_approval_is_not_enough_and_an_admins_covers_one_callers_one_call(bridge, rig, put):
    def send(arguments=put, user="ann", approve=("1",)):
        entry = call("rig__put", arguments, id="1")
        return bridge.run(entry, approve=approve, headers={"x-toolbridge-user": user})[0]

    assert "an admin" in send()
    decide(bridge, put, "approved")
    send(approve=()), send(put | {"key": "other"}), send(user="bob")
    assert rig.ran() == []
    send(), send()
    assert rig.ran("put") == [put]


def test_an_ide_waits_for_the_console_and_a_terminal_cannot_stand_in(bridge, rig, put):
    ide = HttpClient(bridge)
    assert "an admin" in text_of(ide.call("rig__put", **put))
    said = pexpect.run(f"{COMMAND} approve", cwd=bridge.folder, env=isolated_environment(bridge.folder))
    assert b"No call is waiting" in said
    decide(bridge, put, "denied")
    assert "an operator of the bridge denied" in text_of(ide.call("rig__put", **put))
    ide.call("rig__put", **put)
    decide(bridge, put, "approved")
    ide.call("rig__put", **put)
    assert rig.ran("put") == [put]


@pytest.mark.anyio
@pytest.mark.parametrize("in_script", [False, True])
async def test_an_ide_that_can_ask_does_so_once_an_admin_has_agreed(bridge, rig, put, in_script):
    questions = []

    async def agree(_, question):
        questions.append(question.message)
        return mcp_types.ElicitResult(action="accept", content={})

    asked = ("run_script", {"code": f"rig__now(); rig__put(**{put})"}) if in_script else ("rig__put", put)
    async with (
        httpx2.AsyncClient(headers=bridge.http.headers, timeout=90) as http,
        sdk_client(
            streamable_http_client(f"{bridge.url}/mcp", http_client=http), elicitation_callback=agree
        ) as ide,
    ):
        assert "an admin" in text_of(await ide.call_tool(*asked))
        assert (questions, rig.ran("put")) == ([], [])
        decide(bridge, put, "approved")
        await ide.call_tool(*asked)
    assert (len(questions), rig.ran()) == (1, ["now", "put"] if in_script else ["put"])


def test_a_script_in_a_chat_waits_for_both(bridge, model, rig, put):
    chat = Chat(bridge.client)
    model.script(calls(call("run_script", {"code": f"rig__now(); rig__put(**{put})"})))
    chat.say("Store it.")
    assert "an admin" in chat.say(f"approve {chat.code}").content
    decide(bridge, put, "approved")
    chat.say(f"approve {chat.code}")
    assert rig.ran() == ["now", "put"]


def test_yes_on_the_command_line_is_not_enough(bridge, rig, put):
    command = ("call", "rig__put", json.dumps(put), "--yes")
    assert "an admin" in toolbridge(*command, folder=bridge.folder).stderr
    decide(bridge, put, "approved")
    assert (toolbridge(*command, folder=bridge.folder).returncode, rig.ran("put")) == (0, [put])
