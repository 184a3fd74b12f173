"""Keeps the whole of a result that is too long for the model, and serves it to `read_result` and to scripts.

The model is shown an outline of JSON, and the head and the tail of any other text.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result, failure
from toolbridge.core.json import BYTES_PER_TOKEN, loads, to_text
from toolbridge.core.tools import CALL_TOOL, READ_RESULT
from toolbridge.execution.large_values import add_in_steps
from toolbridge.execution.outlines import outline, shape_of
from toolbridge.execution.results import parsed
from toolbridge.store import Entry, Store, StoreError

_NOTE_BYTES = 300
_SHAPE_BYTES = 400
_TAIL_SHARE = 8
_CONTEXT_CHARACTERS = 150
_MAX_MATCHES = 50
_MAX_SEARCH_CHARACTERS = 1000
# A result is stored, read and searched in parts, so that a huge one holds up no other request.
_PART_CHARACTERS = 2**16
_PARTS_PER_WRITE = 8


class _StoredText:
    """One long result in the store: whole in the field `text`, or in numbered parts with its `length`."""

    def __init__(self, store: Store, key: str, fields: dict[str, bytes]) -> None:
        self._store = store
        self._key = key
        self._whole = fields["text"].decode() if "text" in fields else None
        self.length = int(fields["length"]) if self._whole is None else len(self._whole)

    @staticmethod
    def entries(key: str, text: str, owner: str | None) -> Iterator[list[Entry]]:
        """What stores `text`, in steps."""
        if len(text) <= _PART_CHARACTERS:
            yield [Entry(key, "text", text.encode(), owner=owner)]
            return
        parts = (
            Entry(f"{key}:{number}", "part", text[at : at + _PART_CHARACTERS].encode(), owner=owner)
            for number, at in enumerate(range(0, len(text), _PART_CHARACTERS))
        )
        while step := list(islice(parts, _PARTS_PER_WRITE)):
            yield step
        yield [Entry(key, "length", str(len(text)).encode(), owner=owner)]

    async def slice(self, start: int, end: int) -> str:
        """Raises `KeyError` if the result has expired meanwhile."""
        if self._whole is not None:
            return self._whole[start:end]
        numbers = range(start // _PART_CHARACTERS, (min(end, self.length) - 1) // _PART_CHARACTERS + 1)
        parts = await self._store.read([f"{self._key}:{number}" for number in numbers])
        skipped = numbers.start * _PART_CHARACTERS
        return "".join(fields["part"].decode() for fields in parts)[start - skipped : end - skipped]

    async def find(self, search: str, start: int) -> AsyncIterator[int]:
        """Where `search` is from `start` on, in either case. Matches do not overlap."""
        search = _folded(search)
        while start < self.length:
            part = _folded(await self.slice(start, start + _PART_CHARACTERS + len(search) - 1))
            end = 0
            while (at := part.find(search, end)) >= 0:
                yield start + at
                end = at + len(search)
            start += max(end, _PART_CHARACTERS)
            await asyncio.sleep(0)


class KeptValue(NamedTuple):
    """A long result as a script gets it."""

    value: Any
    server: str
    """Where it came from. Empty if that is not one known server."""


class LongResults:
    """One caller's long results. Offsets count characters."""

    def __init__(self, store: Store, caller: Caller, max_tokens: int) -> None:
        self._store = store
        self._caller = caller
        self._max_bytes = max_tokens * BYTES_PER_TOKEN
        self._page_bytes = self._max_bytes - _NOTE_BYTES

    def fits(self, text: str) -> bool:
        return len(text) <= self._max_bytes and len(text.encode()) <= self._max_bytes

    async def shorten(self, result: Result, kept: KeptValue, *, for_scripts: bool) -> Result:
        """What is shown of a result that does not fit. `for_scripts` says that the model can run them."""
        text, value = result.text, kept.value
        result_id = await self._keep(text, kept)
        prose, data = _split(text, value)
        use = ""
        if result_id and for_scripts:
            use = f' In a script, result("{result_id}") is {_kind_of(value, data, self._page_bytes)}.'
        room = max(self._page_bytes - len(use.encode()) - _NOTE_BYTES // 4, self._page_bytes // 2)
        if data is None:
            head, tail = (
                _first_bytes(text, room - room // _TAIL_SHARE),
                _last_bytes(text, room // _TAIL_SHARE),
            )
            note = _cut_note(len(head), len(text), result_id)
            return replace(result, text=f"{head}\n[{note}{use} It ends:]\n{tail}")
        prose = _first_bytes(prose, room // 4)
        note = f"[This is an outline of {len(text)} characters of JSON. {_how_to_read(result_id, 0)}{use}]"
        return replace(result, text=f"{prose}{outline(data, room - len(prose.encode()))}\n{note}")

    async def stub(self, text: str) -> str:
        """A line that stands in for a whole result."""
        return f"[This result was removed to save space. {_how_to_read(await self._keep(text), 0)}]"

    async def read(self, result_id: str, offset: int, search: str) -> Result:
        offset = int(offset)
        try:
            text = await self._find(result_id)
            if offset >= text.length:
                return failure(f"the result has only {text.length} characters.")
            if search:
                return Result(await self._matches(text, offset, search[:_MAX_SEARCH_CHARACTERS]))
            rest = await text.slice(offset, offset + self._page_bytes)
            return Result(self._page(rest, offset, text.length, result_id))
        except (KeyError, StoreError) as error:
            return failure(why_unreadable(error))

    async def whole(self, result_id: str) -> KeptValue:
        """Raises `KeyError` if there is no such result, and `StoreError`."""
        text = await self._find(result_id)
        key = _key(self._caller, result_id)
        about, apart = await self._store.read([f"{key}:about", f"{key}:value"])
        if apart:
            text = _StoredText(self._store, f"{key}:value", apart)
        whole = await text.slice(0, text.length)
        is_json = bool(apart) or "is_json" in about
        return KeptValue(loads(whole.encode()) if is_json else whole, about.get("server", b"").decode())

    async def _keep(self, text: str, kept: KeptValue | None = None) -> str | None:
        result_id = f"res_{secrets.token_hex(8)}"
        key, owner = _key(self._caller, result_id), self._caller.identity.user
        try:
            await add_in_steps(self._store, _StoredText.entries(key, text, owner))
            if kept:
                about = {"server": kept.server.encode()}
                if kept.value != text:
                    if (spelled := to_text(kept.value)) == text:
                        about["is_json"] = b""
                    else:
                        await add_in_steps(self._store, _StoredText.entries(f"{key}:value", spelled, owner))
                await self._store.add([Entry(f"{key}:about", *field, owner=owner) for field in about.items()])
        except StoreError:
            return None
        return result_id

    async def _find(self, result_id: str) -> _StoredText:
        keys = [_key(caller, result_id) for caller in (self._caller, self._caller.former) if caller]
        for key, fields in zip(keys, await self._store.read(keys), strict=True):
            if fields:
                return _StoredText(self._store, key, fields)
        raise KeyError(result_id)

    def _page(self, rest: str, offset: int, length: int, result_id: str | None) -> str:
        page = _first_bytes(rest, self._page_bytes)
        end = offset + len(page)
        return page if end == length else f"{page}\n[{_cut_note(end, length, result_id)}]"

    async def _matches(self, text: _StoredText, offset: int, search: str) -> str:
        excerpts: list[str] = []
        room, shown_to = self._page_bytes, 0
        async for at in text.find(search, offset):
            if at + len(search) <= shown_to:
                continue
            if len(excerpts) == _MAX_MATCHES or room <= 0:
                excerpts.append(f"[More matches follow: search again with offset {at}.]")
                break
            start, shown_to = max(at - _CONTEXT_CHARACTERS, 0), at + len(search) + _CONTEXT_CHARACTERS
            excerpts.append(f"[offset {start}] {await text.slice(start, shown_to)}")
            room -= len(excerpts[-1].encode())
        return "\n".join(excerpts) or f"The result does not contain {to_text(search[:100])}."


def why_unreadable(error: KeyError | StoreError) -> str:
    if isinstance(error, StoreError):
        return "stored results cannot be read just now."
    return "there is no result with that id, or it has expired."


def _split(text: str, value: Any) -> tuple[str, Any]:
    """The prose that a result opens with, and the JSON object or list that follows, if one does."""
    if isinstance(value, dict | list) and text.endswith(spelled := to_text(value)):
        return text.removesuffix(spelled), value
    data = parsed(text)
    return "", data if isinstance(data, dict | list) else None


def _kind_of(value: Any, outlined: Any, room: int) -> str:
    if isinstance(value, str):
        return "the whole text" if outlined is None else "the whole text, for json.loads"
    return "the whole value" if value is outlined else shape_of(value, min(_SHAPE_BYTES, room // 8))


def _folded(text: str) -> str:
    """In one case, with every character in its place. `lower` alone makes two of "İ", and has two forms of sigma."""
    return text.replace("İ", "i").lower().replace("ς", "σ").replace("ı", "i")


def _key(caller: Caller, result_id: str) -> str:
    return f"result:{caller.scope}:{result_id[:40]}"


def _first_bytes(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")


def _last_bytes(text: str, size: int) -> str:
    return text[-size:].encode()[-size:].decode(errors="ignore")


def _cut_note(end: int, length: int, result_id: str | None) -> str:
    return f"Cut here: {length - end} of {length} characters follow. {_how_to_read(result_id, end)}"


def _how_to_read(result_id: str | None, offset: int) -> str:
    if result_id is None:
        return "The rest could not be stored; ask the tool for less."
    arguments = to_text({"id": result_id, "offset": offset})
    return (
        f'To read on, call {READ_RESULT} with {arguments}, or add "search" to find text in it. '
        f"If {READ_RESULT} is not among your functions, go through {CALL_TOOL}."
    )
