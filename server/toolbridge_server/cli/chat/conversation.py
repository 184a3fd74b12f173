"""The messages so far, and one turn after another."""

import asyncio
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import anyio

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.engine import Engine
from toolbridge.execution.approvals import ONCE, REFUSED, Grants, Verdict
from toolbridge.execution.planning import ValidatedCall
from toolbridge.policy.access import is_asked_for
from toolbridge_server.cli.asking import ask
from toolbridge_server.cli.chat.screen import Screen

if TYPE_CHECKING:
    from toolbridge_server.cli.chat.keyboard import Keyboard

FAILED = 1
INTERRUPTED = 130


class Conversation:
    """One chat in the terminal."""

    def __init__(
        self,
        engine: Engine,
        screen: Screen,
        keyboard: "Keyboard | None",
        *,
        model: str,
        system: str | None,
        tools: str | None,
        approves_all: bool,
    ) -> None:
        self.model = model
        self._engine = engine
        self._screen = screen
        self._keyboard = keyboard
        self._opening: list[Json] = [{"role": "system", "content": system}] if system else []
        self._tools = tools
        self._approves_all = approves_all
        self._turn = anyio.CancelScope()
        self._status = 0
        self.start_afresh()

    def start_afresh(self) -> None:
        self.caller = Caller().with_options(conversation=secrets.token_hex(16), tools=self._tools)
        self._messages = list(self._opening)
        self._grants = Grants()

    async def say(self, text: str) -> int:
        """Run one turn, which Ctrl-C stops. Gives an exit code."""
        asked = [*self._messages, {"role": "user", "content": text}]
        body = {
            "model": self.model,
            "messages": asked,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        self._screen.request, self._status = None, 0
        try:
            with _until_interrupted() as self._turn:
                with self._engine.telemetry.request("cli", self.caller):
                    choice = await ask(
                        self._engine, body, self.caller, self._screen, self._approve, self._grants
                    )
                self._messages = [*asked, choice["message"]]
                if choice["finish_reason"] == "length":
                    self._screen.note("The reply was cut off at the model's token limit.", "yellow")
                self._screen.show_cost()
                return self._status
            self._screen.note("Stopped.", "yellow")
            self._status = INTERRUPTED
        except BridgeError as error:
            self._screen.note(f"toolbridge: {error}", "red")
            self._status = FAILED
        # The engine puts back whatever the turn wrote, as it does for any client that keeps a part of a reply.
        said = "".join(self._screen.text)
        self._messages = [*asked, {"role": "assistant", "content": said}] if said else self._messages
        return self._status

    async def _approve(self, asked: ValidatedCall) -> Verdict:
        if self._approves_all:
            return ONCE
        if self._keyboard is None:
            is_asked = is_asked_for(self._engine.config.policy, asked.tool)
            remedy = "take the tool out of `policy.ask`" if is_asked else "put the tool in `policy.allow`"
            self._screen.note(
                f"{asked.tool.name} needs your approval, and there is no terminal to ask at. "
                f"Add --yes, or {remedy}.",
                "yellow",
            )
            self._status = FAILED
            return REFUSED
        self._screen.settle()
        verdict = await self._keyboard.verdict(asked)
        if verdict is None:
            self._turn.cancel()
            await anyio.sleep_forever()
        assert verdict
        return verdict


@contextmanager
def _until_interrupted() -> Iterator[anyio.CancelScope]:
    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope:
        before = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(scope.cancel))
        try:
            yield scope
        finally:
            signal.signal(signal.SIGINT, before)
