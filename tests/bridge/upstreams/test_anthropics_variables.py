"""The environment sets up Anthropic as it does Anthropic's own SDK."""

import pytest

from support.chat import Chat


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({"ANTHROPIC_API_KEY": "a-key"}, {"x-api-key": "a-key"}),
        ({"ANTHROPIC_AUTH_TOKEN": "a-token"}, {"authorization": "Bearer a-token"}),
        (
            {"ANTHROPIC_AUTH_TOKEN": "a-token", "ANTHROPIC_API_KEY": "a-key"},
            {"authorization": "Bearer a-token"},
        ),
        (
            {
                "ANTHROPIC_API_KEY": "a-key",
                "ANTHROPIC_CUSTOM_HEADERS": "X-Team: red\r\n\nX-Site:  http://a:1 ",
            },
            {"x-api-key": "a-key", "x-team": "red", "x-site": "http://a:1"},
        ),
    ],
)
def test_one_credential_goes_with_the_custom_headers(start, provider, variables, sent):
    bridge = start({}, upstreams={}, env={"ANTHROPIC_BASE_URL": provider.url} | variables)
    Chat(bridge.client, model="claude-sonnet-5").say("Hello.")
    (headers,) = provider.headers
    names = ("x-api-key", "authorization", "x-team", "x-site")
    assert {name: headers[name] for name in names if name in headers} == sent
