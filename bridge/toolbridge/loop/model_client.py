"""Gets one reply from the model, changing the request or sending it again where an upstream's error allows that."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from toolbridge.core.calls import Call
from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.dialects.added_tools import form_for
from toolbridge.dialects.base import Renamer, Reply, ToolChoice, Writer
from toolbridge.dialects.prompted import CallReader
from toolbridge.dialects.translation import Translation
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.planning import as_clients_call
from toolbridge.execution.toolbox import Toolbox
from toolbridge.loop.mending import Mender
from toolbridge.loop.metering import ask_metered
from toolbridge.loop.refused_images import drop_latest_images, refuses_an_image
from toolbridge.loop.request_builder import BuiltRequest, RequestBuilder
from toolbridge.loop.stream import LEFT_OUT_HEADER, AnswerWatch, Output, StreamRelay
from toolbridge.loop.tool_choice import veto
from toolbridge.memory.block import Block
from toolbridge.memory.conversation import Conversation
from toolbridge.profiles.fitting import CallIds
from toolbridge.profiles.providers import Profile
from toolbridge.telemetry import RoundSpan
from toolbridge.upstreams import Upstream, errors
from toolbridge.upstreams.upstream import count_input

log = logging.getLogger(__name__)


class ModelClient:
    """Asks the model for each reply of one turn, and relays to the client what it may see of them."""

    def __init__(
        self,
        translation: Translation,
        upstream: Upstream,
        conversation: Conversation,
        toolbox: Toolbox,
        deferred: Catalogue,
        long_results: LongResults,
        writer: Writer,
        output: Output,
    ) -> None:
        self._translation = translation
        self._request = translation.request
        self._upstream = upstream
        self._conversation = conversation
        self._toolbox = toolbox
        self._deferred = deferred
        self._long_results = long_results
        self._writer = writer
        self._output = output
        self._builder = RequestBuilder(
            translation, conversation.transcript, deferred, partial(_is_revoked, toolbox)
        )
        self._mender = Mender(translation, upstream)
        self._previous: Reply | None = None
        self.has_spoken = False
        """Some of a reply has reached the client."""

    @property
    def profile(self) -> Profile:
        return self._mender.profile

    @property
    def takes_inline_tools(self) -> bool:
        return form_for(self._upstream.dialect, self.profile) == "inline"

    async def count(self, block: Block, choice: ToolChoice) -> Json:
        """The next request's input tokens. Added tools count as text, since no refusal of a count is mended."""
        built = self._draft(block, choice, self.profile.changed({"added_tools": "text"}))
        return await count_input(self._upstream, built.body)

    def _draft(self, block: Block, choice: ToolChoice, profile: Profile) -> BuiltRequest:
        """The next request. If the provider cannot enforce `choice`, it is first added to the transcript in words."""
        if instruction := self._builder.instruction(block, choice, profile):
            self._conversation.transcript.add_note(instruction)
        return self._builder.build(block, choice, profile, self._previous)

    async def ask(self, block: Block, choice: ToolChoice) -> Reply:
        """The model's next reply, with what the client may see of it sent on."""
        built, reply, relay = await self._until_answered(block, choice, toolless=False)
        if built.lacks_format and not reply.calls:
            await relay.show(reply, hidden=True)
            built, reply, relay = await self._until_answered(block, choice, toolless=True)
        self._mender.accepted()
        await relay.show(reply, hidden=self._is_hidden(reply))
        self._previous = reply
        return reply

    async def repeat(self, reply: Reply) -> None:
        """Relay a stored reply, which an earlier attempt at the same request got."""
        relay = StreamRelay(self._translation, self._writer, self.send, live=False)
        self._previous = reply
        await relay.show(reply, hidden=self._is_hidden(reply))

    async def send(self, events: Sequence[Json]) -> None:
        if events and self._request.stream:
            self.has_spoken = True
            await self._output.send(events)

    def _is_hidden(self, reply: Reply) -> bool:
        # Text that must follow a format is shown only if it is the last.
        return self._request.structured and any(
            call.name not in self._toolbox.client_tools for call in reply.calls
        )

    async def _until_answered(
        self, block: Block, choice: ToolChoice, *, toolless: bool
    ) -> tuple[BuiltRequest, Reply, StreamRelay]:
        def build(profile: Profile) -> BuiltRequest:
            return self._builder.build(block, choice, profile, self._previous, toolless=toolless)

        retries, has_made_room = 0, False
        while True:
            built = build(self.profile) if toolless else self._draft(block, choice, self.profile)
            may_be_hidden = built.lacks_format or (self._request.structured and bool(block) and not toolless)
            live = self._request.stream and not may_be_hidden
            watch = (
                AnswerWatch() if self._request.stream and may_be_hidden and not built.lacks_format else None
            )
            relay = StreamRelay(
                self._translation, self._writer, self.send, live=live, reader=self._reader(built), watch=watch
            )
            try:
                return built, await self._attempt(built, relay), relay
            except UpstreamError as error:
                if relay.has_begun:
                    raise
                if errors.is_overflow(error):
                    if has_made_room or not await self._conversation.make_room(self._long_results):
                        raise self._in_clients_terms(error) from None
                    has_made_room = True
                elif refuses_an_image(error) and drop_latest_images(
                    self._conversation.transcript.rounds_to_edit()
                ):
                    continue
                elif not self._mender.mend(error, built, build) and not self._drop_reasoning_for(error):
                    wait = errors.wait_before_retry(error, retries)
                    if wait is None or retries >= self._upstream.transport.max_retries:
                        raise
                    retries += 1
                    await asyncio.sleep(wait)

    async def _attempt(self, built: BuiltRequest, relay: StreamRelay) -> Reply:
        def on_headers(headers: dict[str, str]) -> None:
            self._output.headers.update(headers)
            self._output.accepted()

        self._output.headers.pop(LEFT_OUT_HEADER, None)
        if left_out := self._translation.left_out | built.left_out:
            self._output.headers[LEFT_OUT_HEADER] = ", ".join(map(quote, sorted(left_out)))[:2000]
        with RoundSpan(self._request.model, self._upstream.dialect.name) as span:
            reply, streamed = await ask_metered(
                self._upstream.with_betas(built.betas),
                self._toolbox.allowance,
                built.body,
                on_headers,
                relay.take,
            )
            reply = relay.conclude(reply, streamed=streamed)
            if reply.calls:
                reply = replace(reply, calls=[self._as_meant(call, built) for call in reply.calls])
                reply = self._with_fit_ids(reply)
            elif not built.reads_text and built.own_names:
                _hint_at_calls_in_text(reply.text)
            span.replied(reply.text, reply.calls, reply.usage, reply.envelope, cut_off=reply.cut_off)
        return reply

    def _with_fit_ids(self, reply: Reply) -> Reply:
        """Clients rewrite an id that the model's provider would refuse, and the turn is then not found again."""
        fit = CallIds(self.profile).of_call
        changed = {call.id: new for call in reply.calls if (new := fit(call.id)) != call.id}
        if not changed:
            return reply

        def new_id(given: str) -> str:
            return changed.get(given, given)

        items = self._upstream.dialect.renamed(reply.items, Renamer(lambda name: name, new_id, new_id))
        return replace(reply, items=items, calls=[replace(call, id=new_id(call.id)) for call in reply.calls])

    def _as_meant(self, call: Call, built: BuiltRequest) -> Call:
        """The reply's items keep the model's own form of a call, which is what it is sent back."""
        call = replace(call, name=built.own_names.get(call.name, call.name))
        theirs = as_clients_call(call, self._deferred)
        return call if veto(self._request.choice, theirs.name) else theirs

    def _reader(self, built: BuiltRequest) -> CallReader | None:
        def is_tool(name: str) -> bool:
            return (
                name in built.own_names or name in self._request.client_tools or name in self._toolbox.tools
            )

        return CallReader(is_tool, trusts_tags=not self.profile.native_tools) if built.reads_text else None

    def _drop_reasoning_for(self, error: UpstreamError) -> bool:
        return errors.refuses_reasoning(error) and self._conversation.transcript.drop_reasoning()

    def _in_clients_terms(self, error: UpstreamError) -> UpstreamError:
        """Agents compact their history on this error, and know it by their own provider's code or words."""
        if self._translation.is_needed:
            error.detail["code"] = "context_length_exceeded"
            if "prompt is too long" not in error.message:
                error.message = f"prompt is too long: {error.message}"
        return error


def _is_revoked(toolbox: Toolbox, name: str) -> bool:
    return name not in toolbox.tools and name not in toolbox.client_tools and toolbox.is_revoked(name)


def _hint_at_calls_in_text(text: str) -> None:
    if "<tool_call>" in text or (text.lstrip().startswith('{"name"') and '"arguments"' in text):
        log.warning(
            "the model wrote a tool call as text; check the upstream's tool-call parser or chat template, "
            "or set calls_in_text in its profile"
        )
