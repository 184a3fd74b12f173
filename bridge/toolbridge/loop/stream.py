"""The way of a reply to the client: a `StreamRelay` turns it into the client's events, and an `Output` takes them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply, Writer
from toolbridge.dialects.chat.replies import call_entry, read_reply, text_of
from toolbridge.dialects.common import without
from toolbridge.dialects.prompted import CallReader
from toolbridge.dialects.translation import Translation

SELECTION_HEADER = "x-toolbridge-selection"
LEFT_OUT_HEADER = "x-toolbridge-left-out"

Send = Callable[[Sequence[Json]], Awaitable[None]]


class Output:
    """Where a turn puts its response headers and events. This one drops events; a door that streams subclasses it."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}

    def accepted(self) -> None:
        """The request has been accepted, so a door may start its response and send keep-alives."""

    async def send(self, events: Sequence[Json]) -> None:
        """Events of the reply, other than the last ones, which the turn returns."""


class StreamRelay:
    """Takes one reply of the model to the client: translated, and without the markup of calls written as text."""

    def __init__(
        self,
        translation: Translation,
        writer: Writer,
        send: Send,
        *,
        live: bool,
        reader: CallReader | None = None,
    ) -> None:
        """Unless it is `live`, nothing goes out before `show`."""
        self._translation = translation
        self._writer = writer
        self._send = send
        self._is_live = live
        self._reader = reader
        self._is_verbatim = not translation.is_needed and reader is None
        self._waiting: list[Json] = []
        self._was_streamed = False
        self.has_begun = False
        """Part of the reply has reached the client."""

    async def take(self, events: list[Json]) -> None:
        """Takes what an `Assembler` gave back."""
        if not self._is_verbatim:
            deltas = filter(None, map(self._translation.upstream.converter.delta_of, events))
            events = [delta for delta in map(self._without_calls, deltas) if any(delta.values())]
        if self._is_live:
            await self._pass_on(events)
        else:
            self._waiting += events

    def conclude(self, reply: Reply, *, streamed: bool) -> Reply:
        """`reply`, with the calls that its text held as calls."""
        self._was_streamed = streamed
        if self._reader is None:
            return reply
        if not streamed:
            self._reader.feed(reply.text)
        rest, written = self._reader.finish()
        if rest:
            self._waiting.append({"content": rest})
        if not written and self._reader.text == reply.text:
            return reply
        converter = self._translation.upstream.converter
        in_chat = converter.reply_to_chat(reply)
        message, choice = in_chat.items[0], in_chat.envelope["choices"][0]
        calls = [*message.get("tool_calls", ()), *(call_entry("", *call) for call in written)]
        choice = choice | {"message": message | {"content": self._reader.text, "tool_calls": calls}}
        with_calls = replace(read_reply(in_chat.envelope | {"choices": [choice]}), usage=in_chat.usage)
        return converter.reply_from_chat(with_calls, self._translation.request)

    async def show(self, reply: Reply, *, hidden: bool = False) -> None:
        """Send what has not gone out yet, and end the round. Of a `hidden` reply only the usage counts."""
        shown = self._translation.reply(reply)
        if not hidden and not self._was_streamed:
            await self._send(self._writer.show(shown))
        elif not hidden:
            if not reply.calls:
                self._waiting += self._translation.attachments(reply)
            await self._pass_on(self._waiting)
        self._writer.end_round(shown)

    def _without_calls(self, delta: Json) -> Json:
        if self._reader is None or not delta.get("content"):
            return delta
        text = self._reader.feed(text_of(delta["content"]))
        return delta | {"content": text} if text else without(delta, "content")

    async def _pass_on(self, events: list[Json]) -> None:
        if sent := self._writer.relay(events) if self._is_verbatim else self._writer.write(events):
            self.has_begun = True
            await self._send(sent)
