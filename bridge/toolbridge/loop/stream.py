"""The way of a reply to the client: a `StreamRelay` turns it into the client's events, and an `Output` takes them."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from toolbridge.core.errors import UpstreamError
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


class AnswerWatch:
    """Tells when a reply that must be JSON is the answer, and not a remark before a call, which must stay hidden.

    A provider may force a remark into JSON too. But a remark is short and soon over.
    """

    _LONGEST_REMARK = 200
    _LONGEST_REMARK_S = 0.5

    def __init__(self) -> None:
        self._text = ""
        self._began = 0.0

    def add(self, text: str) -> None:
        if not self._text:
            self._began = time.monotonic()
        self._text = (self._text + text).lstrip()[: self._LONGEST_REMARK]

    @property
    def is_answer(self) -> bool:
        return self._text.startswith(("{", "[")) and (
            len(self._text) == self._LONGEST_REMARK or time.monotonic() - self._began > self._LONGEST_REMARK_S
        )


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
        watch: AnswerWatch | None = None,
    ) -> None:
        """Unless it is `live`, nothing goes out before `show`, or before `watch` finds that it is the answer."""
        self._watch = watch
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
        if self._watch and not self._is_live and (text := self._text_in(events)):
            self._watch.add(text)
            self._is_live = self._watch.is_answer
        self._waiting += events
        if self._is_live:
            events, self._waiting = self._waiting, []
            await self._pass_on(events)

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
        if hidden and self.has_begun:
            message = (
                "The model called a tool after it had begun its formatted answer. Send the request again."
            )
            raise UpstreamError(
                f"{message} A request that is not streamed cannot fail in this way.", status=502
            )
        shown = self._translation.reply(reply)
        if not hidden and not self._was_streamed:
            await self._send(self._writer.show(shown))
        elif not hidden:
            if not reply.calls:
                self._waiting += self._translation.attachments(reply)
            await self._pass_on(self._waiting)
        self._writer.end_round(shown)

    def _text_in(self, events: list[Json]) -> str:
        deltas = map(self._translation.upstream.converter.delta_of, events) if self._is_verbatim else events
        return "".join(text_of(delta["content"]) for delta in deltas if delta and delta.get("content"))

    def _without_calls(self, delta: Json) -> Json:
        if self._reader is None or not delta.get("content"):
            return delta
        text = self._reader.feed(text_of(delta["content"]))
        return delta | {"content": text} if text else without(delta, "content")

    async def _pass_on(self, events: list[Json]) -> None:
        if sent := self._writer.relay(events) if self._is_verbatim else self._writer.write(events):
            self.has_begun = True
            await self._send(sent)
