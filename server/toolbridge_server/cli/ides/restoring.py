"""Writes what the user has changed in a server's entry behind the bridge back into a client's spelling.

Without this, `--undo` would bring back a token that has been rotated since.
"""

import copy
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import texts_at
from toolbridge.config.respelling import OAUTH_SYNONYMS, SYNONYMS, map_text, respell
from toolbridge.config.variables import PLACEHOLDER, as_plain_text, variables_in
from toolbridge.core.json import Json, dig, object_at
from toolbridge.core.patterns import is_pattern
from toolbridge_server.cli.ides.clients import CLIENTS, Client
from toolbridge_server.cli.ides.portable_entries import passed_on

_TOOL_LISTS = ("include_tools", "exclude_tools")
_FIELDS = ("command", "args", "cwd", "env_file", "url", *_TOOL_LISTS, "call_timeout_s")
_TABLES = ("env", "headers", "oauth")
# Connecting another client adds its own default to a server that both have.
_DEFAULT_TIMEOUTS = {client.call_timeout_s for client in CLIENTS.values()}


@dataclass(frozen=True)
class Surroundings:
    """What an entry in the user's config leans on, and a client does not have."""

    folder: Path | None
    """Where its relative paths start, unless that is the open folder."""
    tools: list[str]
    """Those that the server offered when it moved."""


class _NoSpelling(Exception):
    """The client has no way to say this."""


def bring_up_to_date(
    written: Json, then: Json, now: Json, client: Client, around: Surroundings
) -> tuple[Json, list[str], list[str]]:
    """`written`, the client's entry, with what has changed from `then` to `now`, which are in our spelling.

    Also returns the names of the changes that it has, and of those that the client cannot express.
    """
    entry, carried, left = copy.deepcopy(written), [], []
    for keys in _changes(then, now):
        draft = copy.deepcopy(entry)
        try:
            _carry(object_at(draft, "transport") or draft, keys, then, now, client, around)
        except _NoSpelling:
            left.append(".".join(keys))
        else:
            entry = draft
            carried.append(".".join(keys))
    return entry, carried, left


def _changes(then: Json, now: Json) -> Iterator[Keys]:
    for field in _FIELDS:
        is_default = field == "call_timeout_s" and now.get(field) in _DEFAULT_TIMEOUTS
        empty: list[str] | None = None if field == "include_tools" else []
        if then.get(field, empty) != now.get(field, empty) and not is_default:
            yield (field,)
    for table in _TABLES:
        old, new = object_at(then, table), object_at(now, table)
        # `connect` itself adds these, in place of the environment that the client hands on.
        inherited = (passed_on(now).keys() - old.keys()) | (passed_on(then).keys() - new.keys())
        for name in old | new:
            if old.get(name) != new.get(name) and not (table == "env" and name in inherited):
                yield table, name


def _carry(entry: Json, keys: Keys, then: Json, now: Json, client: Client, around: Surroundings) -> None:
    if ("url" in then) != ("url" in now):
        # Half of a change from a command to a URL would leave an entry that is neither.
        raise _NoSpelling
    value = dig(now, *keys)
    if keys[0] in ("command", "args"):
        _carry_command(entry, then, now, client)
    elif keys == ("call_timeout_s",):
        key = "tool_timeout_sec" if "tool_timeout_sec" in client.timeout_keys else "timeout"
        if not isinstance(value, int | float) or (key == "timeout" and not client.format.timeout_unit_s):
            raise _NoSpelling
        entry[key] = round(value / (client.format.timeout_unit_s or 1))
    else:
        if keys[0] == "headers":
            _drop_named_header(entry, keys[1])
        elif keys[0] in ("cwd", "env_file") and isinstance(value, str):
            value = _path(value, around.folder, client)
        elif keys[0] in _TOOL_LISTS:
            value = _tool_names(keys[0], then, now, around.tools)
        _put(entry, _place(entry, keys, client), map_text(value, lambda text: _spelled(text, client)))


def _path(path: str, folder: Path | None, client: Client) -> str:
    """A client knows no `~`, and counts a relative path from the open folder."""
    if path.startswith("$"):
        return path if "workspaceFolder" in client.own_words else path.removeprefix("${workspaceFolder}/")
    return os.path.join(folder or "", os.path.expanduser(path))  # noqa: PTH111, PTH118


def _tool_names(field: str, then: Json, now: Json, offered: list[str]) -> list[str] | None:
    """A client's lists hold names, where ours hold patterns."""
    patterns = texts_at(now, field)
    if field == "include_tools" and (field not in now or "*" in patterns):
        if field in then and any(map(is_pattern, texts_at(now, "exclude_tools"))):
            # This would let in tools that are not known here, and that the pattern may be meant for.
            raise _NoSpelling
        return None
    listed = (name for entry in (then, now) for each in _TOOL_LISTS for name in texts_at(entry, each))
    known = [*offered, *(name for name in listed if not is_pattern(name))]
    return list(dict.fromkeys(name for pattern in patterns for name in known if fnmatchcase(name, pattern)))


def _carry_command(entry: Json, then: Json, now: Json, client: Client) -> None:
    def words(of: Json) -> list[str]:
        return texts_at(of, "command") + [str(word) for word in of.get("args") or ()]

    # A word that has not changed keeps the spelling that it had.
    as_written = dict(zip(words(then), words(entry), strict=False))
    line = [as_written[word] if word in as_written else _spelled(word, client) for word in words(now)]
    if client.has_command_list or not line:
        _put(entry, ("command",), line or None)
        _put(entry, ("args",), None)
    else:
        entry["command"] = line[0]
        _put(entry, ("args",), line[1:] or ([] if "args" in entry else None))


def _drop_named_header(entry: Json, header: str) -> None:
    """Codex has other keys for a header, which would win over the new value."""
    object_at(entry, "env_http_headers").pop(header, None)
    if header.lower() == "authorization":
        for key in ("bearer_token", "bearer_token_env_var"):
            entry.pop(key, None)


def _place(entry: Json, keys: Keys, client: Client) -> Keys:
    """Where the client has, or would have, what we keep at `keys`."""
    field, *rest = keys
    if field == "oauth":
        paths = [tuple(path.split(".")) for path in OAUTH_SYNONYMS[rest[0]]]
        place = next((path for path in paths if dig(entry, *path) is not None), None)
    else:
        names = SYNONYMS.get(field, (field,))
        usual = {"env": client.env_key, "headers": client.headers_key, "url": client.url_key, "cwd": "cwd"}
        known = [name for name in names if name in entry or name in client.format.own_options]
        name = next(iter(known), usual.get(field))
        place = (name, *rest) if name else None
    if place is None:
        raise _NoSpelling
    return place


def _put(entry: Json, keys: Keys, value: Any) -> None:
    for key in keys[:-1]:
        entry[key] = object_at(entry, key)
        entry = entry[key]
    if value is None:
        entry.pop(keys[-1], None)
    else:
        entry[keys[-1]] = value


def _spelled(text: str, client: Client) -> str:
    """`text` with the client's placeholders in place of ours."""

    def rewrite(found: re.Match[str]) -> str:
        name = found["expression"].removeprefix("env:").removesuffix("?")
        is_plain = client.format.variables in ("none", "opencode") and not is_filled_in(found[0][2:], client)
        if found["escape"] and is_plain:
            return found[0][1:]
        if found["escape"] or client.placeholder is None or client.passes_variables == "by either":
            raise _NoSpelling
        if found["expression"] in client.own_words:
            return found[0]
        variable = re.fullmatch(r"(\w+)(:-[^$]*)?" if client.takes_defaults else r"(\w+)", name)
        if not variable or variables_in(found[0]) != {variable[1]}:
            raise _NoSpelling
        return client.placeholder.format(name)

    if is_filled_in(PLACEHOLDER.sub(" ", text), client):
        raise _NoSpelling
    return PLACEHOLDER.sub(rewrite, text)


def is_filled_in(text: str, client: Client) -> bool:
    """Whether the client would take a part of this plain text for a placeholder, as Gemini CLI does in `pa$word`."""
    return bool(respell({"env": {"": text}}, "", client.format)["env"][""] != as_plain_text(text))
