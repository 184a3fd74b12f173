"""The `fetch` tool: a web page as Markdown, a part at a time."""

from collections.abc import Sequence
from typing import Annotated

import anyio
import anyio.to_process
from cachetools import TTLCache
from pydantic import Field

from toolbridge_tools import ToolError, read_only
from toolbridge_tools.addresses import AddressGuard
from toolbridge_tools.fetch.download import download
from toolbridge_tools.fetch.markdown import html_to_markdown
from toolbridge_tools.tool import Tool

_KEPT_CHARS = 20_000_000
_KEPT_S = 600
PART_CHARS = 20_000


def fetch_tools(allowed_networks: Sequence[str], timeout_s: float) -> list[Tool]:
    guard = AddressGuard(allowed_networks)
    # Later parts come from the same copy as the first, even if the page has changed since.
    pages: TTLCache[str, list[str]] = TTLCache(
        _KEPT_CHARS, _KEPT_S, getsizeof=lambda parts: sum(map(len, parts))
    )

    @read_only
    async def fetch(url: str, part: Annotated[int, Field(ge=1)] = 1) -> str:
        """Get a web page as Markdown, or a text or JSON document as it is.

        Args:
            part: Which part of a long page to get.
        """
        parts = pages.get(url) if part > 1 else None
        if parts is None:
            parts = split_into_parts(await _page_text(url, guard, timeout_s))
            if len(parts) > 1 and sum(map(len, parts)) <= _KEPT_CHARS:
                pages[url] = parts
            else:
                pages.pop(url, None)
        if part > len(parts):
            raise ToolError(f"There is no part {part}: the last is part {len(parts)}.")
        if len(parts) == 1:
            return parts[0] or "[The page has no text. It may need JavaScript, which is not run.]"
        advice = f" Continue with part={part + 1}." if part < len(parts) else ""
        return f"{parts[part - 1]}\n[Part {part} of {len(parts)}.{advice}]"

    return [Tool(fetch, open_world=True)]


async def _page_text(url: str, guard: AddressGuard, timeout_s: float) -> str:
    with anyio.move_on_after(timeout_s):
        page = await download(url, guard)
        if not page.is_html:
            return page.text()
        # In a process, because a thread cannot be stopped when a page takes too long to convert.
        return await anyio.to_process.run_sync(html_to_markdown, page.text(), page.url, cancellable=True)
    raise ToolError(f"The page took longer than {timeout_s:g} s. Try again later, or try another address.")


def split_into_parts(text: str, size: int = PART_CHARS) -> list[str]:
    """Cut after a paragraph, a line or a word, whichever is the best on offer in a part's second half."""
    parts, start = [], 0
    while len(text) - start > size:
        breaks = (text.rfind(mark, start + size // 2, start + size) for mark in ("\n\n", "\n", " "))
        end = next((found + 1 for found in breaks if found >= 0), start + size)
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
