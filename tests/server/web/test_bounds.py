"""What a client sends is kept only up to a limit."""

import pytest

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
MANY_TOOLS = [{"type": "function", "function": {"name": f"{number:0100}"}} for number in range(25_000)]


@pytest.mark.parametrize("field", ["model", "user", "tools"])
def test_names_far_past_any_providers_limit_are_refused(sidecar, model, field):
    body = HELLO | {field: MANY_TOOLS if field == "tools" else "n" * 20_000}
    reply = sidecar.http.post("/v1/chat/completions", json=body)
    assert (reply.status_code, reply.json()["error"]["param"], model.requests) == (400, field, [])


@pytest.mark.parametrize("header", ["x-toolbridge-tools", "x-toolbridge-user", "x-toolbridge-conversation"])
def test_an_overlong_header_is_refused(sidecar, header):
    reply = sidecar.http.get("/v1/tools", headers={header: "n" * 20_000})
    assert (reply.status_code, header in reply.text) == (431, True)
