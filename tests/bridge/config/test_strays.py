"""A setting that is unknown or misplaced is refused in our own file, and left alone in an IDE's."""

import re

import pytest

from toolbridge.core.errors import ConfigError

pytestmark = pytest.mark.pure

SERVERS = {"mcpServers": {"a": {"command": "x"}}}


@pytest.mark.parametrize("name", ["toolbridge.json", "production.json"])
@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"deny": ["a__x"]}, 'deny: is not a setting here; put it inside "policy"'),
        ({"max_body_mb": 1}, 'put it inside "http"'),
        ({"permissions": {"deny": ["a__x"]}}, 'did you mean "policy"?'),
        ({"api_keys": {"app": {"key": "k"}}}, 'did you mean "keys"?'),
        ({"policy": {}, "colour": "red"}, "colour: is not a setting here; use one of mcpServers"),
        ({"policy": {}, "projects": {"/work": {"deny": ["a__x"]}}}, "projects./work.deny: is not"),
    ],
)
def test_a_stray_setting_is_refused_with_its_right_place(load, name, more, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        load(SERVERS | more, name)


@pytest.mark.parametrize(
    ("name", "document"),
    [
        ("toolbridge.json", SERVERS | {"$schema": "x", "//": "A note."}),
        ("copy.json", SERVERS | {"globalShortcut": "", "preferences": {}}),
        (".gemini/settings.json", SERVERS | {"permissions": {}, "theme": "dark"}),
        ("copy.json", {"mcp_servers": SERVERS["mcpServers"], "model": "gpt-5.5", "permissions": {}}),
    ],
)
def test_comments_and_an_ides_own_settings_load(load, name, document):
    assert list(load(document, name).servers) == ["a"]


def test_a_store_in_nobodys_home_is_named(load):
    with pytest.raises(ConfigError, match="store: ~nobody-here"):
        load({"store": "~nobody-here/x.db"})


def test_a_server_with_a_rule_in_its_entry_is_left_out(entry):
    assert 'write rules in the top-level "policy"' in entry({"command": "x", "deny": ["x"]})
