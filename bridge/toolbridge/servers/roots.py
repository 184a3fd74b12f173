"""The roots of a server that asks for them outside any call, and keeps the answer. The filesystem server does."""

import asyncio
from collections.abc import Sequence

import anyio

from toolbridge.core.json import Json
from toolbridge.servers.context import NO_CLIENT, RequestContext

# MCP has no word for "I have taken up the roots", so a server gets this long after the answer.
_TAKE_UP_S = 0.25
# A server need not ask again when it is told of a change.
_WAIT_S = 2


class KeptRoots:
    def __init__(self, host: RequestContext | None, given: Sequence[Json] | None = None) -> None:
        self.given = given
        """What the server is told. With `None`, the host is asked each time."""
        self.are_wanted = False
        """Whether the server has shown itself to be of this kind."""
        self._host = host or NO_CLIENT
        self._taken_up: asyncio.Event | None = None

    def covers(self, *, in_call: bool) -> bool:
        """Whether a request for roots is answered here, and not by the client of a call that happens to be running."""
        is_hosts = self.are_wanted and self._host.can_answer("roots/list", {})
        return not in_call or is_hosts or self.given is not None

    async def answer(self) -> Json:
        self.are_wanted = True
        taken_up = self.expect_question()
        try:
            if self.given is None:
                return await self._host.answer("roots/list", {})
            return {"roots": self.given}
        finally:
            asyncio.get_running_loop().call_later(_TAKE_UP_S, taken_up.set)

    def expect_question(self) -> asyncio.Event:
        if self._taken_up is None or self._taken_up.is_set():
            self._taken_up = asyncio.Event()
        return self._taken_up

    async def wait_taken_up(self) -> None:
        """A call that went ahead of the roots would be judged by the folders that the server had before."""
        if (taken_up := self._taken_up) and not taken_up.is_set():
            with anyio.move_on_after(_WAIT_S):
                await taken_up.wait()
            taken_up.set()
