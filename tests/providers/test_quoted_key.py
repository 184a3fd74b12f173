"""A key that a provider quotes goes no further."""

import pytest

from support.model import fails


@pytest.mark.parametrize("status", [401, 200])
def test_the_providers_key_does_not_reach_a_client_in_an_error(bridge, provider, status):
    provider.script(fails(status, "Wrong key: provider-key"))
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    assert bridge.http.post("/v1/chat/completions", json=body).json()["error"]["message"] == "Wrong key: ***"


def test_nor_in_a_relayed_error(bridge, provider):
    reply = bridge.http.post("/v1/embeddings?status=401", content="Wrong key: provider-key")
    assert (reply.status_code, reply.text) == (401, "Wrong key: ***")
