"""Finding a config, parsing it, and the wording of mistakes."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.rig import Rig
from support.sidecar import toolbridge
from toolbridge import ConfigError
from toolbridge.config import ServerEntry, load_config

COMMENTED = """// Our servers.
{
  "mcpServers": {
    /* Заметки */ "заметки": {"command": "notes", "args": ["a//b", "/* kept */", "日本語",],},
  },
  "loop": {"max_rounds": 3}, // few
}
"""
TOML = """# Our servers.
[mcpServers."заметки"]
command = "notes"
args = ["a//b", "/* kept */", "日本語"]

[loop]
max_rounds = 3
"""


@pytest.mark.pure
@pytest.mark.parametrize(("text", "name"), [(COMMENTED, "toolbridge.json"), (TOML, "toolbridge.toml")])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["clean", "byte-order mark"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_a_file_reads_the_same_however_it_was_saved(load, text, name, mark, line_end):
    config = load(mark + text.replace("\n", line_end), name)
    assert config.servers == {"заметки": ServerEntry(command="notes", args=("a//b", "/* kept */", "日本語"))}
    assert config.loop.max_rounds == 3


@pytest.mark.pure
def test_escapes_that_are_meant_and_backslashes_in_comments_are_read(load):
    args = ("C:\\temp\\new", "if a:\n\tb()", "-----BEGIN KEY-----\nabc", "\\d+\n", "é😀")
    text = "// In C:\\Users\\me.\n" + json.dumps({"mcpServers": {"a": {"command": "x", "args": args}}})
    assert load(text).servers["a"].args == args
    assert load("// Nothing yet.").servers == {}


@pytest.mark.pure
def test_the_working_folder_comes_before_the_config_folder_and_json_before_toml(save):
    assert list(load_config().servers) == ["calc", "clock"]
    for folder in ("home/.config/toolbridge", "work"):
        for name, text in (("toolbridge.toml", TOML), ("toolbridge.json", COMMENTED)):
            path = save(text, f"{folder}/{name}")
            assert load_config().path == path


@pytest.mark.pure
def test_a_cloned_repository_is_not_read_when_the_working_folder_is_skipped(save):
    save(COMMENTED, "work/toolbridge.json")
    assert load_config(working_folder=False).path is None


@pytest.mark.pure
@pytest.mark.parametrize(
    ("content", "name", "said"),
    [
        ('{\n  "mcpServers": {\n    "a" {}\n}}', "toolbridge.json", "line 3, column 9"),
        ('{"é日本": 1,\r\n  "b": oops}', "toolbridge.json", "line 2, column 8"),
        ('{\n"mcpServers": {\n', "toolbridge.json", "line 2"),
        ('{\n"a": "C:\\users\\me"}', "toolbridge.json", "line 2"),
        ('{\n"a": "C:\\Data\\me"}', "toolbridge.json", "line 2; write each backslash twice"),
        (r'{"store": "\\nas\temp"}', "toolbridge.json", "store: is a path with a tab"),
        (r'{"store": "C:\\Data\new"}', "toolbridge.json", "store: is a path with a tab"),
        (r'mcpServers.a.args = ["--in=.\bin"]', "toolbridge.toml", "mcpServers.a.args.0: is a path with"),
        ("/* never closed", "toolbridge.json", "is not valid JSON"),
        ("[loop]\nmax_rounds = \n", "toolbridge.toml", "line 2"),
        ("[" * 100_000, "toolbridge.json", "is not valid JSON"),
        ("", "toolbridge.json", 'is empty; list your servers under "mcpServers"'),
        (
            '{"policy": {"deny": ["*"]},\n policy: {}}',
            "toolbridge.json",
            "policy: is given again at line 2; join",
        ),
        ("[]", "toolbridge.json", "must hold an object"),
        (b'{\n"a": "caf\xe9"}', "toolbridge.json", "not UTF-8 text at line 2"),
        ({"mcpServer": {}}, "toolbridge.json", 'mcpServer: is not a setting; did you mean "mcpServers"?'),
        ({"mcpServers": []}, "toolbridge.json", "mcpServers: must be an object"),
        (
            {"git": {"command": "uvx"}},
            "toolbridge.json",
            'git: looks like a server; put it inside "mcpServers"',
        ),
        (
            {"loop": {"max_round": 3}},
            "toolbridge.json",
            'loop.max_round: is not a setting; did you mean "max_rounds"',
        ),
        ({"loop": {"max_rounds": 0}}, "toolbridge.json", "loop.max_rounds: must be greater than 0"),
        ({"policy": {"deny": "x"}}, "toolbridge.json", 'policy.deny: must be a list; write it as ["a", "b"]'),
        ({"keys": {"a": {}}}, "toolbridge.json", "keys.a.key: is missing; add it"),
        ({"keys": {"a": {"key": "k"}, "b": {"key": "k"}}}, "toolbridge.json", "give each its own"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_the_file_the_place_and_the_fix(save, content, name, said):
    path = save(content, name)
    with pytest.raises(ConfigError) as refusal:
        load_config(path)
    assert str(refusal.value).startswith(f"{path}: ")
    assert said in str(refusal.value)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("npx server", 'mcpServers.a: must be an object with a "command" or a "url"'),
        ({}, 'mcpServers.a: give either "command"'),
        ({"comand": "x"}, 'mcpServers.a.comand: is not a setting; did you mean "command"?'),
        ({"command": "x", "args": "-y"}, "mcpServers.a.args: must be a list"),
        ({"url": "example.com/mcp"}, "mcpServers.a.url: write a URL that starts with http"),
        ({"serverUrl": "example.com"}, "mcpServers.a.serverUrl: write a URL"),
        ({"url": "http://h", "type": "ws"}, "mcpServers.a.type: must be 'stdio', 'http' or 'sse'"),
        (
            {"url": "http://h", "headers": {"K": "s3cret\nx"}},
            "mcpServers.a.headers.K: a header must be one line",
        ),
        ({"command": "x", "timeout": "soon"}, "mcpServers.a.timeout: must be a number"),
        ({"command": "x", "sandboxEnabled": True}, "mcpServers.a.sandboxEnabled: is not supported"),
    ],
)
def test_a_bad_entry_is_named_and_the_others_load(load, written, said):
    config = load({"mcpServers": {"a": written, "b": {"command": "x"}}})
    assert list(config.servers) == ["b"]
    assert config.broken_servers["a"].startswith(f"{config.path}: {said}")
    assert "s3cret" not in config.broken_servers["a"]


@pytest.mark.pure
def test_comments_written_as_members_and_a_repeated_server_stop_nothing(load, caplog):
    config = load('{"mcpServers": {"//": "x", "//": "y", "a": {"command": "old"},\n"a": {"command": "new"}}}')
    assert (config.servers, config.broken_servers) == ({"a": ServerEntry(command="new")}, {})
    assert "mcpServers.a: is given again at line 2, and only that one counts" in caplog.text


def test_the_command_reports_a_bad_entry_and_lists_the_rest(tmp_path, save):
    save({"mcpServers": {"bad": {"command": "${UNSET}"}, "rig": Rig(tmp_path).entry}})
    listed = toolbridge("tools", "--json", folder=tmp_path)
    assert "rig__now" in [tool["name"] for tool in json.loads(listed.stdout)["tools"]]
    assert "mcpServers.bad.command: the variable UNSET is not set" in listed.stderr


@pytest.mark.pure
def test_relative_paths_start_at_the_config(tmp_path, load):
    config = load(
        {"mcpServers": {"a": {"command": "x", "cwd": "sub"}}, "store": "a.db"}, "etc/toolbridge.json"
    )
    assert (config.servers["a"].cwd, config.store) == (tmp_path / "etc/sub", str(tmp_path / "etc/a.db"))


@pytest.mark.pure
def test_a_projects_servers_and_rules_hold_only_inside_it(tmp_path, save, monkeypatch):
    own = {
        "mcpServers": {"db": {"command": "dev"}, "web": {"disabled": True}},
        "policy": {"deny": ["db__drop"]},
    }
    shared = {"mcpServers": {"db": {"command": "live"}, "web": {"command": "web"}}, "policy": {"deny": ["x"]}}
    path = save(shared | {"projects": {str(tmp_path / "shop"): own}})

    monkeypatch.setenv("TOOLBRIDGE_WORKSPACE", str(tmp_path / "shop/src"))
    inside = load_config(path)
    assert inside.servers == {"db": ServerEntry(command="dev", cwd=tmp_path / "shop")}
    assert inside.policy.deny == ("x", "db__drop")

    monkeypatch.setenv("TOOLBRIDGE_WORKSPACE", str(tmp_path / "shop2"))
    outside = load_config(path)
    assert ([each.command for each in outside.servers.values()], outside.policy.deny) == (
        ["live", "web"],
        ("x",),
    )


@pytest.mark.pure
def test_an_ide_needs_none_of_the_sidecars_variables(save):
    path = save({"mcpServers": {"a": {"command": "x"}}, "upstreams": {"main": {"api_key": "${UNSET}"}}})
    assert list(load_config(path, tools_only=True).servers) == ["a"]
    with pytest.raises(ConfigError, match=r"upstreams\.main\.api_key: the variable UNSET is not set"):
        load_config(path)


KEYS_AND_VALUES = """
    mcpServers servers mcp mcp_servers projects policy tools permission rule agent a * command args url httpUrl type
    transport env environment envFile cwd headers timeout includeTools enabled_tools env_vars env_http_headers oauth
    scopes deny / ~nobody/x ${T} ${file:} ${T?} {env:T} $T http://h http://[ stdio
""".split()
WORDS = st.sampled_from([*KEYS_AND_VALUES, "", "\0", "${file:\0}"])
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 2000),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=8,
)
OBJECTS = st.dictionaries(WORDS, VALUES, max_size=4)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(["toolbridge.json", "opencode.json", ".gemini/settings.json", ".claude.json"]),
    written=OBJECTS,
    others=OBJECTS,
)
def test_any_document_loads_or_is_refused_in_words(save, name, written, others):
    path = save(others | {"mcpServers": {"a": {"command": "x"} | written, "b": {"command": "x"}}}, name)
    try:
        config = load_config(path)
    except ConfigError as refusal:
        assert str(refusal).startswith(f"{path}: ")
        assert "mcpServers.a" not in str(refusal)
    else:
        assert "b" in config.servers
