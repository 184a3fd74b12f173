"""Only Messages has a flag for a failed call."""

from support.model import call, calls


def test_a_failed_call_is_flagged_on_messages(connect, provider):
    empty = call("rig__reply", {"result": {"isError": True, "content": []}})
    refused = call("rig__reply", {"error": {"code": -32602, "message": "Bad."}})
    provider.script(calls(empty, refused, call("rig__now")), "Done.")
    assert connect("messages-model").say("Go.").text == "Done."
    results = provider.requests[-1]["messages"][-1]["content"]
    assert [result.get("is_error", False) for result in results] == [True, True, False]
