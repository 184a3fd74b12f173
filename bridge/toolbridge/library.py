"""The bridge inside a Python program."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import anyio
from openai import AsyncOpenAI, NotGiven, Omit
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel
from pydantic_core import to_json

from toolbridge.config import ConfigSource, load_config
from toolbridge.core.caller import Caller, Credentials, Identity, RequestOptions, read_show
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, dumps, loads
from toolbridge.core.tools import Tool
from toolbridge.dialects.chat import CHAT
from toolbridge.engine import Engine
from toolbridge.execution.approvals import ONCE, REFUSED, Approver, Verdict
from toolbridge.execution.planning import ValidatedCall
from toolbridge.loop.own_loop import Selection
from toolbridge.loop.stream import Output
from toolbridge.loop.turn import Turn

Message = Mapping[str, Any] | BaseModel
Approve = Callable[[Tool, Json], bool | Awaitable[bool]]

_OUR_HEADERS = ("x-toolbridge-", "idempotency-key")


class Bridge:
    """The tools of one config. Get one with `async with Bridge.open(config) as bridge`."""

    def __init__(self, engine: Engine, approve: Approve | None) -> None:
        self._engine = engine
        self._approver = _approver(approve) if approve else None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, config: ConfigSource = None, *, approve: Approve | None = None, wait: bool = True
    ) -> AsyncIterator["Bridge"]:
        """Start the servers of `config`, which is a path or a mapping, and stop them on the way out.

        `approve(tool, arguments)` decides each call that needs approval; without it such a call is held.
        With `wait`, every server has come up or been given up on by the time that the block is entered.
        """
        async with Engine.running(load_config(config)) as engine:
            if wait:
                await engine.wait_for_servers()
            yield cls(engine, approve)

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Every permitted tool, by public name."""
        return self._engine.toolbox(Caller()).tools

    async def wait_ready(self) -> None:
        """Wait for the servers and for the ranking model. Until that has loaded, ranking goes by words alone."""
        await self._engine.wait_ready()

    async def select(
        self, messages: Iterable[Message], *, limit: int = 20, tools: str | None = None
    ) -> Selection:
        """The function definitions for a conversation, and the best `limit` tools for its latest turn."""
        caller = Caller().with_options(tools=tools)
        selection = await self._engine.select_tools(caller, _plain(list(messages)), limit)
        # The bridge shares its definitions between requests, and a program may well edit the ones that it gets.
        return replace(selection, tools=loads(dumps(selection.tools)))

    async def call(self, tool_calls: Iterable[Message] | None, *, tools: str | None = None) -> list[Any]:
        """Run a reply's `tool_calls`, and give the messages to append after it."""
        calls = _plain(list(tool_calls or ()))
        return (
            await self._engine.call_tools(Caller().with_options(tools=tools), calls, self._approver)
        ).messages

    async def chat(
        self, client: AsyncOpenAI, *, conversation: str | None = None, **request: Any
    ) -> ChatCompletion:
        """Like `client.chat.completions.create(**request)`, with the tool loop run to its end."""
        if request.get("stream"):
            raise RequestError("stream", "is not for `chat`; use `bridge.stream`")
        turn = await self._open_turn(client, conversation, request | {"stream": None}, Output())
        await turn.run()
        return ChatCompletion.construct(**turn.body())

    async def stream(
        self, client: AsyncOpenAI, *, conversation: str | None = None, **request: Any
    ) -> AsyncIterator[ChatCompletionChunk]:
        """`chat`, a chunk at a time. Leaving the loop early cancels the work."""
        output, scope = _QueuedOutput(), anyio.CancelScope()

        async def produce() -> None:
            with scope, output.sender:
                turn = await self._open_turn(client, conversation, request | {"stream": True}, output)
                await output.send(await turn.run())

        producer = asyncio.create_task(produce())
        try:
            async for events in output.receiver:
                for event in events:
                    yield ChatCompletionChunk.construct(**event)
        finally:
            scope.cancel()
            await producer
            output.receiver.close()

    async def read_file(self, url: str) -> bytes:
        """The content of a file that a tool made, by its `url` in a reply's `toolbridge` object."""
        artifact = await self._engine.artifacts.open(url.rpartition("/")[2])
        return b"".join([part async for part in artifact.parts])

    async def _open_turn(
        self, client: AsyncOpenAI, conversation: str | None, fields: Json, output: Output
    ) -> Turn:
        if not isinstance(client, AsyncOpenAI):
            raise TypeError(f"the client must be an `openai.AsyncOpenAI`, not {type(client).__name__}")
        fields = {name: value for name, value in fields.items() if not isinstance(value, NotGiven | Omit)}
        fields |= fields.pop("extra_body", None) or {}
        headers = dict(fields.pop("extra_headers", None) or {})
        ours = {
            name.lower(): headers.pop(name) for name in list(headers) if name.lower().startswith(_OUR_HEADERS)
        }
        if "timeout" in fields:
            client = client.with_options(timeout=fields.pop("timeout"))
        if query := fields.pop("extra_query", None):
            client = client.with_options(default_query=query)
        request = CHAT.read_request(
            _plain({name: value for name, value in fields.items() if value is not None})
        )
        options = RequestOptions(
            conversation=ours.get("x-toolbridge-conversation", conversation),
            tools=ours.get("x-toolbridge-tools"),
            idempotency_key=ours.get("idempotency-key"),
            show=read_show(show) if (show := ours.get("x-toolbridge-show")) else None,
        )
        caller = Caller(Identity(user=ours.get("x-toolbridge-user")), Credentials(client.api_key), options)
        upstream = await self._engine.upstreams.for_client(client, request.model, headers)
        return await self._engine.open_turn(request, caller, output, self._approver, upstream=upstream)


class _QueuedOutput(Output):
    def __init__(self) -> None:
        super().__init__()
        self.sender, self.receiver = anyio.create_memory_object_stream[Sequence[Json]]()

    async def send(self, events: Sequence[Json]) -> None:
        await self.sender.send(events)


def _approver(approve: Approve) -> Approver:
    async def decide(asked: ValidatedCall) -> Verdict:
        answer = approve(asked.tool, asked.arguments)
        return ONCE if (await answer if inspect.isawaitable(answer) else answer) is True else REFUSED

    return decide


def _plain(value: object) -> Any:
    """`value` as JSON would carry it. Programs put the SDK's own message objects into their histories."""
    return loads(to_json(value, by_alias=True, exclude_none=True))
