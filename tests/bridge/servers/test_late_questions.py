"""A question that a shared stdio server asks after one caller's call is not put to the next caller."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import types

from support.mcp_clients import OLD, HttpClient, full_server, request, sdk_client, text_of
from support.model import call
from support.sidecar import eventually
from support.unruly import stats, unruly


def client_of(bridge, user):
    """A function that makes a call, and gives all that is sent in the course of it."""
    client = HttpClient(bridge, **{"x-toolbridge-user": user})
    client.greet(elicitation={})
    client.headers["accept"] = "application/json, text/event-stream"
    return lambda tool, **arguments: (
        client.send(request("tools/call", tool, name=f"wild__{tool}", arguments=arguments)).text
    )


def test_the_first_late_question_is_not_put_to_a_caller_whose_call_ends_without_it(start):
    bridge = start({"wild": unruly(call_timeout_s=20)})
    ann, bob = client_of(bridge, "ann"), client_of(bridge, "bob")
    with ThreadPoolExecutor() as threads:
        holding = threads.submit(bob, "hold", name="bob")
        eventually(lambda: stats(bridge).get("held"))
        ann("ask")
        # The server takes one message at a time, so it has asked by the time that it answers this.
        heard = bob("stats") + bob("finish", name="bob") + holding.result()
    assert "finished" in heard and "secret" not in heard
    eventually(lambda: stats(bridge).get("refused") == 1)


@pytest.mark.anyio
async def test_a_call_that_waits_for_its_answer_is_still_asked(start):
    async def decline(context, params):
        return types.ElicitResult(action="decline")

    bridge = start({"full": full_server(OLD)})
    assert not bridge.run(call("full__test_simple_text"))[0].startswith("Error")
    async with sdk_client(f"{bridge.url}/mcp", elicitation_callback=decline) as client:
        assert "decline" in text_of(await client.call_tool("full__test_elicitation", {"message": "Name?"}))
