"""Editing a client's file in place, on generated files."""

import json
import tomllib
from pathlib import Path

import pyjson5
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbridge.config.documents import repeated_keys
from toolbridge_server.cli.ides.editing import EditedFile

pytestmark = pytest.mark.pure

TEXTS = st.lists(st.sampled_from([*"a é日.#=,:{}[]\"'\\\n", "//", "/*", "*/", '"""']), max_size=4).map(
    "".join
)
NAMES = st.sampled_from(["a", "b", "a.b", "my server", "日本", "#", '"', "toolbridge"])
ENTRIES = st.fixed_dictionaries(
    {"command": TEXTS},
    optional={
        "args": st.lists(TEXTS, max_size=2),
        "env": st.dictionaries(NAMES, TEXTS, min_size=1, max_size=2),
    },
)
SERVERS = st.dictionaries(NAMES, ENTRIES, max_size=3)
CHANGES = st.dictionaries(NAMES, st.none() | ENTRIES, max_size=3)
LINE_ENDS = st.sampled_from(["\n", "\r\n"])
STRICT_GAPS = ["", " ", "\n", "\n\t"]
GAPS = [*STRICT_GAPS, ' // "x", }\n', "/* ,]\n' */"]


def scattered(value, random, gaps):
    """JSON with any of `gaps` between its tokens, and where they include comments, some trailing commas."""

    def padded(text):
        return random.choice(gaps) + text + random.choice(gaps)

    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=random.random() < 0.5)
    if isinstance(value, dict):
        brackets = "{}"
        items = [f"{padded(json.dumps(k))}:{padded(scattered(v, random, gaps))}" for k, v in value.items()]
    else:
        brackets, items = "[]", [padded(scattered(item, random, gaps)) for item in value]
    trailing = "," if items and gaps is GAPS and random.random() < 0.3 else ""
    return brackets[0] + ",".join(items) + trailing + random.choice(gaps) + brackets[1]


def toml_of(servers, random):
    """Each server as a table of its own, an inline table or dotted keys."""
    inside, tables = ["[servers]"], []
    for name, entry in servers.items():
        key, style = tomlkit.key(name).as_string(), random.choice(["table", "table", "inline", "dotted"])
        if style == "table":
            tables.append(tomlkit.dumps({"servers": {name: entry}}))
        elif style == "inline":
            inside.append(f"{key} = {inline(entry)}")
        else:
            inside += [f"{key}.{field} = {inline(value)}" for field, value in entry.items()]
    header = inside if len(inside) > 1 or random.random() < 0.5 else []
    return "\n".join(['before = "x" # First.', *header, *tables, "# Last.", "[after]", "kept = 1", ""])


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(name)} = {inline(item)}" for name, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def changed_and_back(name, text, changes):
    """The text with the changes made, and with them taken back as `--undo` does."""
    file = EditedFile(Path(name), text)
    written = file.members(("servers",))
    file.update(("servers",), changes)
    changed = file.content
    file.update(("servers",), {name: written.get(name) for name in changes})
    return changed, file.content


def applied(servers, changes):
    return {name: entry for name, entry in (servers | changes).items() if entry is not None}


@settings(max_examples=200)
@given(SERVERS, CHANGES, st.booleans(), LINE_ENDS, st.randoms(use_true_random=False))
def test_json_changes_only_where_asked_and_stays_strict_if_it_was(
    servers, changes, is_strict, line_end, random
):
    gaps, parse = (STRICT_GAPS, json.loads) if is_strict else (GAPS, pyjson5.decode)
    head, tail = f'{{"before": {scattered(servers, random, gaps)},\n"servers": ', ', "after": []}'
    head, body = (part.replace("\n", line_end) for part in (head, scattered(servers, random, gaps)))
    changed, back = changed_and_back("mcp.json", head + body + tail, changes)
    assert (parse(changed)["servers"], parse(back)["servers"]) == (applied(servers, changes), servers)
    for text in (changed, back):
        assert text.startswith(head)
        assert text.endswith(tail)
        assert text.count("\n") == text.count(line_end)


@given(SERVERS, st.randoms(use_true_random=False))
def test_only_a_key_that_is_really_repeated_is_found(servers, random):
    first = f'{{"a": {scattered(servers, random, GAPS)}, "b": {scattered([servers] * 2, random, GAPS)},'
    assert list(repeated_keys(first + "}")) == []
    assert list(repeated_keys(first + "'\\u0061': 1}")) == [(("a",), first.count("\n") + 1)]


@settings(max_examples=200)
@given(SERVERS, CHANGES, LINE_ENDS, st.randoms(use_true_random=False))
def test_toml_changes_only_where_asked_in_any_layout(servers, changes, line_end, random):
    changed, back = changed_and_back("config.toml", toml_of(servers, random).replace("\n", line_end), changes)
    for text, expected in ((changed, applied(servers, changes)), (back, servers)):
        document = tomllib.loads(text)
        assert document.pop("servers", {}) == expected
        assert document == {"before": "x", "after": {"kept": 1}}
        assert "# First." in text
        assert "# Last." in text
        assert text.count("\n") == text.count(line_end)
