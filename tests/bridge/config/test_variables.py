"""Placeholders in values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbridge.config import load_config

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("${T}", "abc"),
        ("a-${T}-${T}", "a-abc-abc"),
        ("${T:-x}", "abc"),
        ("${UNSET:-x}", "x"),
        ("${EMPTY:-x}", "x"),
        ("${EMPTY}", ""),
        ("${UNSET:-}", ""),
        ("${UNSET:-http://h:1/a}", "http://h:1/a"),
        ("${UNSET:-${T}}", "abc"),
        ('${UNSET:-{"a":1}}', '{"a":1}'),
        ("$${T}", "${T}"),
        ("$T and $$ and 5$", "$T and $$ and 5$"),
        ("${ECHOED:-x}", "x"),
        ("${TRICK}", "${T}"),
    ],
)
def test_a_variable_is_filled_in_once(entry, monkeypatch, written, filled):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("ECHOED", "${env:ECHOED}")
    monkeypatch.setenv("TRICK", "${T}")
    assert entry({"command": "x", "args": [written]}).args == (filled,)


def test_variables_work_in_every_section(load, monkeypatch):
    monkeypatch.setenv("ROUNDS", "4")
    config = load({"loop": {"max_rounds": "${ROUNDS}"}, "keys": {"app": {"key": "${T}"}}})
    assert (config.loop.max_rounds, config.keys["app"].key.get_secret_value()) == (4, "abc")


def test_an_optional_variable_that_is_unset_takes_its_setting_away(entry):
    assert entry({"command": "x", "env": {"A": "${T?}", "B": "${UNSET?}"}}).env == {"A": "abc"}


@pytest.mark.parametrize("place", ["secrets/token", "~/token", "${userHome}/token"])
def test_a_file_is_read_from_beside_the_config_without_its_line_end(entry, save, place):
    for name in ("secrets/token", "home/token"):
        save("\ufeffs3cret\r\n", name)
    assert entry({"url": "http://h", "headers": {"K": f"Bearer ${{file:{place}}}"}}).headers == {
        "K": "Bearer s3cret"
    }


def test_a_missing_file_fails_its_server_by_name(entry, tmp_path):
    problem = entry({"command": "x", "env": {"K": "${file:gone}"}})
    assert f"mcpServers.a.env.K: {tmp_path / 'gone'}: cannot be read" in problem


def test_an_env_file_gives_way_to_env(entry, save):
    save('# keys\r\nexport A="one two"\r\nB=file\r\nC=pa$${T}\r\n', ".env")
    loaded = entry({"command": "x", "env_file": ".env", "env": {"B": "entry"}})
    assert loaded.env == {"A": "one two", "B": "entry", "C": "pa$${T}"}


def test_a_placeholder_for_the_entrys_own_env_is_left_to_the_server(entry):
    written = {"command": "mcp-remote", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "Bearer ${T}"}}
    loaded = entry(written)
    assert (loaded.args, loaded.env) == (("Authorization:${AUTH}",), {"AUTH": "Bearer abc"})


def test_secrets_stay_out_of_a_printed_config(load):
    written = {"a": {"command": "x", "args": ["${T}"], "env": {"K": "${T}"}}, "b": {"url": "http://h/${T}"}}
    config = load({"mcpServers": written, "upstreams": {"main": {"api_key": "${T}"}}})
    assert len(config.servers) == 2
    assert "abc" not in repr(config.model_copy(update={"path": None}))


@given(st.text("${}:-?T\\"))
def test_a_codex_argument_arrives_as_it_was_written(text):
    assert load_config({"mcp_servers": {"a": {"command": "x", "args": [text]}}}).servers["a"].args == (text,)
