"""One connection to a server, from the handshake until it is lost."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import anyio
from mcp import Client, MCPError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp_types import METHOD_NOT_FOUND, Implementation, ToolListChangedNotification

from toolbridge.config import ServerEntry
from toolbridge.policy import matcher
from toolbridge.servers import raw
from toolbridge.servers.link import Link
from toolbridge.servers.remote import http_transport, sse_transport
from toolbridge.servers.stdio import stdio_transport
from toolbridge.wire import Json

log = logging.getLogger(__name__)

_CLIENT_INFO = Implementation(name="toolbridge", version=version("toolbridge"))
_LISTEN_AGAIN_S = 2
# Calls in flight on a session that the server has forgotten each get their own refusal within this time.
_LAST_REPLIES_S = 2


class Approach(NamedTuple):
    transport: Literal["stdio", "http", "sse"]
    mode: Literal["auto", "legacy"]


def approaches(entry: ServerEntry) -> list[Approach]:
    """The ways to connect, in the order to try. The new revision's probe makes some old servers exit."""
    if entry.command:
        return [Approach("stdio", "auto"), Approach("stdio", "legacy")]
    ways = [Approach("http", "auto"), Approach("http", "legacy"), Approach("sse", "legacy")]
    return [way for way in ways if entry.type in (None, way.transport)]


class Connection:
    def __init__(
        self, name: str, entry: ServerEntry, approach: Approach, forwarded: Mapping[str, str], link: Link
    ) -> None:
        self.link = link
        self._name = name
        self._entry = entry
        self._calls = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self.list_is_fresh = asyncio.Event()
        headers = {header.lower(): value for header, value in entry.headers.items()} | dict(forwarded)
        if entry.url is None:
            transport = stdio_transport(name, entry, link)
        else:
            transport = (http_transport if approach.transport == "http" else sse_transport)(
                entry.url, headers, link
            )
        self.client = Client(
            transport,
            mode=approach.mode,
            client_info=_CLIENT_INFO,
            message_handler=self._on_message,
            middleware=[raw.keep_originals],
            validate_tool_results=False,
            cache=None,
        )

    async def run(self, on_tools: Callable[[list[Json]], None]) -> None:
        """Connect, and report the tools at first and on each change, until the connection is lost.

        The SDK needs the task that enters a client to be the one that leaves it, so this is the owner's alone.
        """
        with anyio.fail_after(self._entry.start_timeout_s) as starting:
            async with self.client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._listen_for_changes)
                on_tools(await self._list_tools())
                starting.deadline = float("inf")
                await self._follow_changes(on_tools)
                await self.drain(_LAST_REPLIES_S)
                tasks.cancel_scope.cancel()

    @contextmanager
    def in_use(self) -> Iterator[Client]:
        self._calls += 1
        self._idle.clear()
        try:
            yield self.client
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle.set()

    async def drain(self, timeout_s: float) -> None:
        with anyio.move_on_after(timeout_s):
            await self._idle.wait()

    async def _follow_changes(self, on_tools: Callable[[list[Json]], None]) -> None:
        while True:
            if not self.link.attention.is_set():
                self.list_is_fresh.set()
            await self.link.attention.wait()
            if self.link.lost:
                self.list_is_fresh.set()
                return
            self.link.attention.clear()
            try:
                with anyio.fail_after(self._entry.start_timeout_s):
                    on_tools(await self._list_tools())
            except (MCPError, TimeoutError) as error:
                log.warning("server %s did not list its tools again: %r", self._name, error)

    async def _list_tools(self) -> list[Json]:
        try:
            listed = await raw.list_tools(self.client)
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND and self.client.server_capabilities.tools is None:
                return []
            raise
        included, excluded = matcher(self._entry.include_tools), matcher(self._entry.exclude_tools)
        reworded = self._entry.tool_descriptions
        return [
            tool | {"description": reworded[name]} if name in reworded else tool
            for tool in listed
            if included(name := str(tool.get("name"))) and not excluded(name)
        ]

    async def _listen_for_changes(self) -> None:
        """On the new revision a server says nothing of changes until it is asked to."""
        tools = self.client.server_capabilities.tools
        while tools is not None and tools.list_changed:
            try:
                with suppress(SubscriptionLost):
                    async with self.client.listen(tools_list_changed=True) as changes:
                        # The list may have changed while nobody was listening.
                        self._list_changed()
                        async for _ in changes:
                            self._list_changed()
            except ListenNotSupportedError:
                return
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND:
                    return
            await asyncio.sleep(_LISTEN_AGAIN_S)

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._list_changed()

    def _list_changed(self) -> None:
        self.list_is_fresh.clear()
        self.link.attention.set()
