"""Keeps the whole of a result that is too long for the model, and serves it through `read_result`."""

import re
import secrets
from dataclasses import replace

from toolbridge.core.calls import Result, failure
from toolbridge.core.json import BYTES_PER_TOKEN, to_text
from toolbridge.core.tools import CALL_TOOL, READ_RESULT
from toolbridge.store import Entry, Store, StoreError

_NOTE_BYTES = 300
_CONTEXT_CHARACTERS = 150
_MAX_MATCHES = 50


class LongResults:
    """One caller's long results. Offsets count characters."""

    def __init__(self, store: Store, scope: str, max_tokens: int) -> None:
        self._store = store
        self._scope = scope
        self._max_bytes = max_tokens * BYTES_PER_TOKEN
        self._page_bytes = self._max_bytes - _NOTE_BYTES

    async def shorten(self, result: Result) -> Result:
        if len(result.text.encode()) <= self._max_bytes:
            return result
        return replace(result, text=self._page(result.text, 0, await self._keep(result.text)))

    async def stub(self, text: str) -> str:
        """A line that stands in for a whole result."""
        return f"[This result was removed to save space. {_how_to_read(await self._keep(text), 0)}]"

    async def read(self, result_id: str, offset: int, search: str) -> Result:
        try:
            (fields,) = await self._store.read([self._key(result_id)])
        except StoreError:
            return failure("stored results cannot be read just now.")
        if not fields:
            return failure("there is no result with that id, or it has expired.")
        text, offset = fields["text"].decode(), int(offset)
        if offset >= len(text):
            return failure(f"the result has only {len(text)} characters.")
        return Result(self._matches(text, offset, search) if search else self._page(text, offset, result_id))

    async def _keep(self, text: str) -> str | None:
        result_id = f"res_{secrets.token_hex(8)}"
        try:
            await self._store.add([Entry(self._key(result_id), "text", text.encode())])
        except StoreError:
            return None
        return result_id

    def _key(self, result_id: str) -> str:
        return f"result:{self._scope}:{result_id[:40]}"

    def _page(self, text: str, offset: int, result_id: str | None) -> str:
        page = _first_bytes(text[offset : offset + self._page_bytes], self._page_bytes)
        end = offset + len(page)
        if end == len(text):
            return page
        return f"{page}\n[Cut here: {len(text) - end} of {len(text)} characters follow. {_how_to_read(result_id, end)}]"

    def _matches(self, text: str, offset: int, search: str) -> str:
        pattern = re.compile(re.escape(search[:1000]), re.IGNORECASE)
        excerpts: list[str] = []
        room, shown_to = self._page_bytes, offset
        while match := pattern.search(text, shown_to):
            if len(excerpts) == _MAX_MATCHES or room <= 0:
                excerpts.append(f"[More matches follow: search again with offset {match.start()}.]")
                break
            start = max(match.start() - _CONTEXT_CHARACTERS, 0)
            # The next search starts right after the last match that this excerpt shows whole.
            end = match.end() + _CONTEXT_CHARACTERS
            shown_to = max(found.end() for found in pattern.finditer(text, match.start(), end))
            excerpts.append(f"[offset {start}] {text[start:end]}")
            room -= len(excerpts[-1].encode())
        return "\n".join(excerpts) or f"The result does not contain {to_text(search[:100])}."


def _first_bytes(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _how_to_read(result_id: str | None, offset: int) -> str:
    if result_id is None:
        return "The rest could not be stored; ask the tool for less."
    arguments = to_text({"id": result_id, "offset": offset})
    return (
        f'To read on, call {READ_RESULT} with {arguments}, or add "search" to find text in it. '
        f"If {READ_RESULT} is not among your functions, go through {CALL_TOOL}."
    )
