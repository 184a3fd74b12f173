"""Changes a few entries of someone's JSON or TOML file, and leaves every other character as it is.

`EditedFile` holds the edits in memory. `jsonc` and `toml` make them in the text, and `members` is what those two share.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import decode_document, is_blank, is_toml, parse_document, read_text
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, object_at
from toolbridge_server.cli.ides.editing import jsonc, toml
from toolbridge_server.cli.ides.editing.members import Members, Source, plain

_BYTE_ORDER_MARK = "\ufeff"


class EditedFile:
    """A JSON or TOML file whose members can be changed in memory, with the rest of its text kept."""

    def __init__(self, path: Path, content: str | None, *, check: bool = True) -> None:
        """Without `check`, a backslash that is not doubled is let pass."""
        self.path = path
        self.original = content
        """What the file held before any edit, or None if there was no file."""
        self._syntax = toml if is_toml(path) else jsonc
        self._mark = _BYTE_ORDER_MARK if (content or "").startswith(_BYTE_ORDER_MARK) else ""
        self._text = (content or "").removeprefix(self._mark)
        if not self._text.strip():
            self._text = self._syntax.EMPTY
        elif self._syntax is jsonc and is_blank(self._text):
            self._text += ("" if self._text.endswith("\n") else "\n") + jsonc.EMPTY
        self.data: Json = (parse_document if check else decode_document)(self._text, path)
        self._edits: list[Callable[[EditedFile], object]] = []

    @classmethod
    def open(cls, path: Path, *, check: bool = True) -> "EditedFile":
        return cls(path, read_text(path, "utf-8") if path.exists() else None, check=check)

    @property
    def content(self) -> str:
        return self._mark + self._text

    @property
    def is_changed(self) -> bool:
        return bool(self._edits)

    def members(self, keys: Keys) -> dict[str, Any]:
        """The members of the object at `keys`, in a form that `update` writes back with their comments."""
        values = object_at(self.data, *keys)
        texts = self._syntax.sources(self._text, keys) if values else {}
        return {
            name: Source(value, texts[name]) if name in texts else value for name, value in values.items()
        }

    def update(self, keys: Keys, members: Members) -> None:
        """Set members of the object at `keys`, or with None remove them."""
        before = {name: dig(self.data, *keys, name) for name in members}
        members = {name: value for name, value in members.items() if plain(value) != before[name]}
        if not members:
            return
        if self._syntax is jsonc and dig(self.data, *keys) is None:
            self.update(keys[:-1], {keys[-1]: {}})
            self._edits.pop()
        expected = self._with(keys, {name: plain(value) for name, value in members.items()})
        self._commit(self._syntax.update(self._text, keys, members), expected)

        def again(fresh: EditedFile) -> None:
            if any(dig(fresh.data, *keys, name) != before[name] for name in members):
                raise ConfigError(f"{self.path}: was changed by another program just now; try again")
            fresh.update(keys, members)

        self._edits.append(again)

    def set_members(self, keys: Keys, wanted: Json) -> None:
        """Make the object at `keys` equal to `wanted`, with as few edits as will do, so that its comments stay."""
        present = object_at(self.data, *keys)
        for name in present | wanted:
            old, new = present.get(name), wanted.get(name)
            if isinstance(old, dict) and isinstance(new, dict):
                self.set_members((*keys, name), new)
            else:
                self.update(keys, {name: new})

    def extend(self, keys: Keys, items: list[str]) -> list[str]:
        """Add to the list at `keys` those of `items` that it lacks, and return them."""
        present = dig(self.data, *keys)
        new = [item for item in dict.fromkeys(items) if item not in (present or ())]
        if new and present is None:
            self.update(keys[:-1], {keys[-1]: new})
        elif new:
            if not isinstance(present, list):
                raise ConfigError(f'{self.path}: {".".join(keys)}: must be a list; write it as ["a", "b"]')
            expected = self._with(keys[:-1], {keys[-1]: present + new})
            self._commit(self._syntax.extend(self._text, keys, new), expected)
            self._edits.append(lambda fresh: fresh.extend(keys, new))
        return new

    def rebased(self) -> "EditedFile":
        """The same edits on what the file holds now. A running IDE may have saved it since it was read."""
        fresh = EditedFile.open(self.path, check=False)
        if fresh.original == self.original:
            return self
        for edit in self._edits:
            edit(fresh)
        return fresh

    def _with(self, keys: Keys, members: Json) -> Json:
        """A copy of the data with these members in the object at `keys`."""
        data = table = dict(self.data)
        for depth, key in enumerate(keys, 1):
            if not isinstance(inner := table.get(key, {}), dict):
                raise ConfigError(f"{self.path}: {'.'.join(keys[:depth])}: must be an object")
            table[key] = dict(inner)
            table = table[key]
        table |= members
        return data

    def _commit(self, text: str, expected: Json) -> None:
        data = decode_document(text, self.path)
        if _essence(data) != _essence(expected):
            raise ConfigError(
                f"{self.path}: is laid out in a way that cannot be edited safely, and was left alone"
            )
        self._text, self.data = text, data


def refuse_read_only(path: Path) -> None:
    """A file is replaced by way of its folder, which would get round its own mode."""
    target = path.resolve()
    if target.exists() and not (os.access(target, os.W_OK) and os.access(target.parent, os.W_OK)):
        raise ConfigError(f"{path}: is read-only, or its folder is")


def write_privately(path: Path, content: str, *, keep_mode: bool = False) -> None:
    """Replace a file in one step, following a link to it. Only its owner may read it, since it may hold tokens."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        refuse_read_only(path)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".toolbridge-") as folder:
            draft = Path(folder) / target.name
            draft.write_bytes(content.encode())
            draft.chmod(target.stat().st_mode if keep_mode and target.exists() else 0o600)
            draft.replace(target)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}") from None


def _essence(value: Any) -> Any:
    """`value` without its empty tables, which TOML leaves unwritten."""
    if not isinstance(value, dict):
        return value
    inner = {name: _essence(item) for name, item in value.items()}
    return {name: item for name, item in inner.items() if item not in ({}, None)}
