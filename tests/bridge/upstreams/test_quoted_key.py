"""A key that a provider quotes goes no further."""

import pytest

from support.model import Raw, fails, sse

QUOTED = {"code": "invalid_api_key", "message": "Wrong key: provider-key"}


@pytest.mark.parametrize("status", [401, 200])
def test_the_providers_key_does_not_reach_a_client_in_an_error(bridge, provider, status):
    provider.script(fails(status, "Wrong key: provider-key"))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    assert bridge.http.post("/v1/chat/completions", json=body).json()["error"]["message"] == "Wrong key: ***"


def test_nor_in_a_relayed_error(bridge, provider):
    reply = bridge.http.post("/v1/embeddings?status=401", content="Wrong key: provider-key")
    assert (reply.status_code, reply.text) == (401, "Wrong key: ***")


@pytest.mark.parametrize(
    "event", [{"type": "error"} | QUOTED, {"type": "response.failed", "response": {"error": QUOTED}}]
)
def test_nor_in_the_error_events_of_responses(bridge, provider, event):
    provider.script(Raw(sse(event, done=False)))
    reply = bridge.http.post("/v1/responses", json={"model": "responses-m", "input": "Hi", "stream": True})
    assert reply.json()["error"]["message"] == "Wrong key: ***"
