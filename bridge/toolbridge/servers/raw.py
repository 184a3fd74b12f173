"""Tool lists and results as the server sent them.

The SDK validates both strictly: one odd tool would lose the whole list, and one odd block a result whose
tool has already run. This middleware keeps the original and gives the SDK a harmless stand-in.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from mcp import Client

from toolbridge.wire import Json, dumps

_MAX_PAGES = 10_000

_originals: ContextVar[list[Json]] = ContextVar("originals")


async def keep_originals(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    result = await call_next(message)
    if message.method not in ("tools/list", "tools/call") or result.get("resultType") == "input_required":
        return result
    _originals.get([]).append(result)
    if message.method == "tools/call":
        return {"resultType": "complete", "content": []}
    # From a list the SDK needs only to learn which arguments are also sent as headers.
    with_headers = [
        {"name": tool["name"], "inputSchema": tool["inputSchema"]}
        for tool in _tools_of(result)
        if "name" in tool and b'"x-mcp-header"' in dumps(tool.get("inputSchema"))
    ]
    cursor = result.get("nextCursor")
    more = {"nextCursor": cursor} if cursor and isinstance(cursor, str) else {}
    return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": with_headers, **more}


async def list_tools(client: Client) -> list[Json]:
    """Every page of the server's tools."""
    tools: list[Json] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors and len(cursors) < _MAX_PAGES:
        cursors.add(cursor)
        page = await _original(client.list_tools(cursor=cursor))
        tools += _tools_of(page)
        cursor = page["nextCursor"] or None if isinstance(page.get("nextCursor"), str) else None
    return tools


async def call_tool(client: Client, name: str, arguments: Json) -> Json:
    return await _original(client.call_tool(name, arguments))


async def _original(request: Awaitable[object]) -> Json:
    kept: list[Json] = []
    token = _originals.set(kept)
    try:
        await request
    finally:
        _originals.reset(token)
    return kept[-1]


def _tools_of(page: Json) -> list[Json]:
    tools = page.get("tools")
    return [tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
