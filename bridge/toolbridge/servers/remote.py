"""MCP over Streamable HTTP and over SSE."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from toolbridge.config import ServerEntry
from toolbridge.servers.bodies import guard_body
from toolbridge.servers.protocol import MAX_MESSAGE_BYTES
from toolbridge.servers.transport import ConnectionState

# Each call has its own time-out, and a stream of notifications may be silent for days.
_TIMEOUT = httpx2.Timeout(10, read=None, pool=None)
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
# `guard_body` bounds each line, so only an event of many lines can reach this.
_MAX_EVENT_BYTES = 2 * MAX_MESSAGE_BYTES
# Loading the trusted certificates takes 30 ms and a megabyte, so all connections share them.
_tls = cache(httpx2.create_ssl_context)


@asynccontextmanager
async def http_transport(entry: ServerEntry, state: ConnectionState) -> AsyncIterator[tuple[Any, Any]]:
    async with (
        _http_client(entry, await state.login(entry), state) as http,
        streamable_http_client(
            entry.url or "",
            http_client=http,
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def sse_transport(entry: ServerEntry, state: ConnectionState) -> AsyncIterator[tuple[Any, Any]]:
    url, login = entry.url or "", await state.login(entry)

    def make_client(*_: object, **__: object) -> httpx2.AsyncClient:
        return _http_client(entry, login, state, sse_url=url)

    sender, messages = anyio.create_memory_object_stream[Any]()
    async with (
        sse_client(url, httpx_client_factory=make_client, max_sse_event_size=_MAX_EVENT_BYTES) as (
            read,
            write,
        ),
        anyio.create_task_group() as tasks,
    ):
        # The SDK does not say when the stream ends, and the next call should find a new one.
        async def pass_on() -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    await sender.send(message)
            state.lose()

        tasks.start_soon(pass_on)
        with messages:
            yield messages, write
        tasks.cancel_scope.cancel()


def _http_client(
    entry: ServerEntry, login: httpx2.Auth | None, state: ConnectionState, sse_url: str | None = None
) -> httpx2.AsyncClient:
    async def guard(response: httpx2.Response) -> None:
        guard_body(response, state, sse_url)

    async def note_status(response: httpx2.Response) -> None:
        status, request = response.status_code, response.request
        if status == 401 and entry.can_log_in and not login:
            state.report_missing_login()
            if request.method == "POST":
                # The next connection looks for a login again.
                state.lose()
        elif status in (401, 403):
            state.report_refused(status)
        elif request.method == "POST":
            state.report(f"it answered HTTP {status}" if status >= 400 else None)
            if status == 400 and MCP_SESSION_ID in request.headers:
                # Many servers answer a forgotten session so, not with the 404 that MCP prescribes.
                state.lose()
            elif status >= 400 and sse_url:
                # After one such answer the SDK sends nothing more, for any caller.
                state.lose()

    hooks = {"response": [note_status, guard]}
    return httpx2.AsyncClient(
        headers=entry.headers, auth=login, verify=_tls(), timeout=_TIMEOUT, limits=_LIMITS, event_hooks=hooks
    )
