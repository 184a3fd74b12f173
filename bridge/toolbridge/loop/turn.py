"""One turn: from a client's request, through any number of rounds, to one reply."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from toolbridge.core.calls import Result
from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.json import Json, digest
from toolbridge.dialects.base import Reply, Request, ToolChoice
from toolbridge.dialects.shown import as_never_shown
from toolbridge.dialects.translation import Translation
from toolbridge.execution import approvals
from toolbridge.execution.approvals import Approver, Grants, Hold
from toolbridge.execution.attachments import Attachments
from toolbridge.execution.batch import Batch, Execution
from toolbridge.execution.executor import Executor
from toolbridge.execution.held_calls import HeldCalls
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.planning import ValidatedCall
from toolbridge.execution.scripts.capacity import ScriptCapacity
from toolbridge.execution.signing_in import ask_to_sign_in
from toolbridge.execution.toolbox import Toolbox
from toolbridge.loop import holding
from toolbridge.loop.deferred_tools import WithDeferredTools, deferred_tools
from toolbridge.loop.model_client import ModelClient
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.loop.rerouting import Rerouter
from toolbridge.loop.showing import Work
from toolbridge.loop.stream import SELECTION_HEADER, Output
from toolbridge.loop.tool_choice import awaits_own_call, relaxed, veto
from toolbridge.memory.archive import Archive
from toolbridge.memory.conversation import Conversation
from toolbridge.memory.records import Record, Round, SuspendedRound
from toolbridge.memory.responses import StoredResponses
from toolbridge.memory.unfinished import REPLY, call_slot, round_field
from toolbridge.policy.access import is_switched_off
from toolbridge.profiles.clients import is_aside
from toolbridge.selection import Selector, ToolSelection
from toolbridge.selection.client_tools import joined
from toolbridge.store import Entry, Store
from toolbridge.telemetry import SelectionSpan, Telemetry
from toolbridge.upstreams import Upstream

_MEMORY_HEADER = "x-toolbridge-memory"


@dataclass(frozen=True)
class Services:
    """The parts of the engine that a turn uses."""

    store: Store
    archive: Archive
    selector: Selector
    telemetry: Telemetry
    scripts: ScriptCapacity


class Turn:
    """Answers one chat request. Get one from `Engine.open_turn`."""

    def __init__(
        self,
        services: Services,
        toolbox: Toolbox,
        request: Request,
        upstream: Upstream,
        output: Output,
        approver: Approver | None,
        responses: StoredResponses | None,
        grants: Grants,
    ) -> None:
        self._services = services
        self._store = store = services.store
        self._telemetry = services.telemetry
        self._toolbox = toolbox
        self._caller = caller = toolbox.caller
        self._request = request
        self._output = output
        self._approver = approver
        self._responses = responses
        self._grants = grants
        self._writer = request.dialect.writer(request)
        self._long_results = LongResults(store, caller, toolbox.config.loop.max_result_tokens)
        self._work = Work(toolbox, request, self._writer, output)
        self._executor = Executor(
            toolbox,
            services.selector,
            self._long_results,
            services.scripts,
            HeldCalls(store),
            Attachments(store, toolbox),
            watcher=self._work,
            grants=grants,
        )
        self._rerouter = Rerouter(request, upstream)
        self._begin(upstream)

    def _begin(self, upstream: Upstream) -> None:
        """Set up all that depends on the upstream, which may change until the model has first replied."""
        services, toolbox = self._services, self._toolbox
        self._upstream = upstream
        self._choice = self._request.choice
        self._translation = translation = Translation(self._request, upstream.dialect)
        self._conversation = conversation = Conversation(
            services.archive, translation, upstream.capabilities.identity, self._caller, self._grants
        )
        self._transcript = conversation.transcript
        self._deferred = deferred = deferred_tools(translation, self._caller, services.selector)
        self._model = ModelClient(
            translation,
            upstream,
            conversation,
            toolbox,
            deferred,
            self._long_results,
            self._writer,
            self._output,
        )
        self._offered = OfferedTools(
            WithDeferredTools(toolbox, deferred) if deferred else toolbox,
            services.selector,
            self._model.profile,
            is_inline=self._model.takes_inline_tools,
        )
        self._journal = Journal(self._store)
        self._rounds: list[Round] = []
        self._resumed: dict[str, Result] | None = None
        self._resumed_journal: str | None = None

    async def run(self) -> list[Json]:
        """Answer the request, and give a stream's last events. The turn is on record before the client has those."""
        try:
            with self._telemetry.request("library", self._caller) as span:
                while not await self._answer():
                    self._begin(self._rerouter.upstream)
                self._rerouter.accepted()
                self._offered.note_successes(self._conversation, self._executor.succeeded)
                span.missed(self._conversation.missing)
                span.saved(self._offered.saving(self._rounds, self._transcript.items))
        except BaseException as error:
            if isinstance(error, BridgeError):
                error.after_writes(self.writes)
            if not isinstance(error, RequestError) or self._conversation.has_written:
                with anyio.CancelScope(shield=True):
                    await self._record_failure()
            raise
        finally:
            # While the journal refers back to this turn, only the garbage collector could free the history.
            self._journal.before_writing(lambda: ())
        await self._journal.mark_answered()
        closing = self._work.conclude()
        last_events = closing + self._writer.last_events() if self._request.stream else []
        if self._responses and self._request.reply_id:
            await self._responses.save(self.body(), self._conversation.keys_with_rounds)
        return last_events

    async def _record_failure(self) -> None:
        """Writes are on record before they run. This only helps a later request to find the right ones."""
        has_written = self._conversation.has_written
        if has_written or self._caller.options.retry_count is not None:
            await self._journal.mark_failed()
        if not has_written:
            await self._conversation.record_idle(self._journal.name)
        elif self._responses and self._request.reply_id:
            # A stream's first event gave the client this id to go on from.
            await self._responses.save(self.body() | {"status": "incomplete"})

    def body(self) -> Json:
        """The whole reply, once the turn has run."""
        return self._writer.body()

    def failure(self, error: BridgeError) -> list[Json]:
        """The last events of a stream that has gone wrong."""
        return self._writer.failure(error)

    @property
    def writes(self) -> list[str]:
        """The writes that have run so far."""
        return self._executor.writes

    async def count(self) -> Json:
        """The input tokens of the first request that `run` would send."""
        await self._select()
        return await self._model.count(self._offered.sendable(), self._choice)

    async def _answer(self) -> bool:
        """Says false if the turn has to start again. Calls that it has resumed are in their journal by then."""
        try:
            await self._select()
            suspended = self._transcript.pause
            if suspended is None and (outcome := self._conversation.spent_outcome()):
                # A model that read a second approval would make the call again.
                await self._say(approvals.already_answered(outcome.text))
                await self._record()
            elif suspended is None or await self._resume(suspended):
                await self._run_rounds()
        except BridgeError as error:
            if self._rounds or self._model.has_spoken or not self._rerouter.reroute(error):
                raise
        return self._rerouter.upstream is self._upstream

    async def _select(self) -> None:
        toolbox, conversation, offered = self._toolbox, self._conversation, self._offered
        narrowing = self._caller.options.tools
        has_tools = not is_switched_off(narrowing)
        await conversation.recall(splice=has_tools)
        current = conversation.history.current
        if has_tools:
            await conversation.keep_within_bounds(self._long_results)
            await toolbox.wait_for(self._choice.names)
            with SelectionSpan() as span:
                await offered.select(conversation, narrowing)
                offered.admit(self._choice)
                theirs = len(toolbox.client_tools.difference(self._request.deferred_tools, self._deferred))
                await offered.keep_within(self._model.profile, theirs, self._choice, conversation)
                span.chose(
                    joined(toolbox.tools, self._deferred),
                    offered.block.by_name,
                    offered.added.listed_names,
                    offered.names,
                    current.own_texts,
                )
            self._journal = await Journal.for_request(self._store, self._caller, self._request.body)
            self._journal.before_writing(self._before_write)
        else:
            offered.admit(self._choice)
        if self._request.several_replies and offered.sendable():
            raise RequestError(
                "n",
                "above 1 needs the tools off: send X-Toolbridge-Tools: none, or end the model's name with :notools",
            )
        self._transcript.add_inputs(conversation.inputs, offered.tail if current.inputs else "")
        self._output.headers[SELECTION_HEADER] = offered.summary()
        if conversation.missing:
            self._output.headers[_MEMORY_HEADER] = f"missing={conversation.missing}"

    async def _run_rounds(self) -> None:
        max_rounds = self._toolbox.config.loop.max_rounds
        was_cut_off = False
        # The replies in a journal are in the API that gave them.
        if (api := self._journal.recall("api")) and self._rerouter.follow(api.decode()):
            return
        for number in range(max_rounds):
            reply = await self._reply(number)
            current = Round(reply.items, reply.calls)
            self._rounds.append(current)
            self._transcript.add_round(current)
            if not reply.calls:
                await self._record()
                return
            self._output.accepted()
            suspended = SuspendedRound(digest(self._journal.name, number))
            batch = self._batch(current, self._journal, suspended, slot=partial(call_slot, number))
            if not await self._after_calls(current, await self._execute(batch), suspended):
                return
            if was_cut_off and reply.cut_off:
                # Being told has not helped, so the client hears that its token limit is too low.
                await self._record()
                return
            was_cut_off = reply.cut_off
        notice = f"I stopped at the limit of {max_rounds} tool rounds (loop.max_rounds). Ask me to continue if need be."
        await self._end_with(notice, for_model=notice)

    async def _reply(self, number: int) -> Reply:
        field = round_field(number)
        if stored := self._journal.recall(field):
            await self._model.repeat(reply := REPLY.validate_json(stored))
            return reply
        reply = await self._model.ask(self._offered.sendable(), self._choice)
        if reply.calls:
            self._journal.note("api", self._upstream.dialect.name.encode())
            self._journal.note(field, REPLY.dump_json(reply))
        return reply

    async def _resume(self, suspended: SuspendedRound) -> bool:
        """Go on with the calls that an earlier reply left waiting. Says whether the model is next."""
        current, exchange, hold = (
            self._transcript.last_round,
            self._conversation.history.current,
            suspended.hold,
        )
        assert current is not None
        if self._is_aside:
            # The calls go on waiting in the conversation itself.
            return True
        is_with_client = hold is None or hold.verdict is not None
        if is_with_client and not any(item.role == "tool" for item in exchange.asked):
            # The client has dropped its own calls, on which the rest may depend.
            return True
        self._output.accepted()
        # However often the client sends this answer, and to whichever replica, these calls run once.
        journal = await Journal.resume(self._store, suspended.journal, covers_reads=True)
        journal.owned_by(self._caller).before_writing(self._before_write)
        self._resumed_journal = journal.name
        batch = self._batch(current, journal, suspended, done={*current.results, *suspended.with_client})
        self._resumed = current.results
        if hold is None:
            return await self._after_calls(current, await self._execute(batch), suspended)
        hold = await holding.answered(hold, self._conversation.history, self._request, HeldCalls(self._store))
        execution = await self._run_answered(hold, batch)
        return await self._after_calls(current, execution, replace(suspended, hold=hold))

    @property
    def _is_aside(self) -> bool:
        asked = self._conversation.history.current.asked
        return any(is_aside(said.text) for said in asked if said.role == "user")

    async def _run_answered(self, hold: Hold, batch: Batch) -> Execution:
        batch = replace(batch, approver=hold.approver(otherwise=self._approver), must_ask=hold.call_ids)
        self._work.answering(hold)
        if hold.verdict == approvals.DENIED and not self._request.structured:
            await self._model.send(self._writer.write([{"content": approvals.DENIAL_NOTICE}]))
        if hold.verdict and hold.verdict.decision == "refused":
            async with self._work.live():
                return await self._executor.refuse(batch, hold.verdict)
        # The rounds that follow an approval are repeated from a journal too, if the approval is sent again.
        prompt = self._conversation.history.current.prompt
        self._journal = await Journal.resume(self._store, digest(batch.journal.name, prompt))
        self._journal.owned_by(self._caller).before_writing(self._before_write)
        return await self._execute(batch)

    async def _execute(self, batch: Batch) -> Execution:
        async with self._work.live():
            return await self._executor.run(batch)

    def _batch(self, current: Round, journal: Journal, suspended: SuspendedRound, **terms: Any) -> Batch:
        return Batch(
            current.calls,
            journal,
            self._approver,
            parallel=self._request.parallel,
            offered=self._offered.names,
            deferred=self._deferred,
            veto=partial(veto, ToolChoice("none") if self._is_aside else self._choice),
            place=suspended.journal,
            **terms,
        )

    async def _after_calls(self, current: Round, execution: Execution, suspended: SuspendedRound) -> bool:
        """Deal with how a round's calls ended. Says whether the model is next."""
        self._transcript.add_results(execution.results)
        if execution.held:
            await self._hold(current, execution.held, suspended)
            return False
        if execution.for_client:
            if (links := self._executor.sign_in.links) and not self._request.structured:
                await self._model.send(self._writer.append(ask_to_sign_in(links)))
            self._writer.hand_over(self._translation.reply_items(current.items), execution.for_client)
            with_client = [*suspended.with_client, *(call.id for call in execution.for_client)]
            is_all_theirs = len(with_client) == len(current.calls)
            await self._record(None if is_all_theirs else replace(suspended, with_client=with_client))
            return False
        if last := next((call.id for call in reversed(current.calls) if call.id in current.results), None):
            self._transcript.add_results({last: self._offered.add_news(current.results[last])})
        self._offered.note_results(current.results.values())
        if links := self._executor.sign_in.links:
            # The record has no link: it is the user's alone.
            notice = f"Sign in to {', '.join(link.server for link in links)}, and then tell me to go on."
            await self._end_with(ask_to_sign_in(links), for_model=notice)
            return False
        self._choice = relaxed(self._choice, current, self._request.client_tools)
        return True

    async def _hold(self, current: Round, held: list[ValidatedCall], suspended: SuspendedRound) -> None:
        config = self._toolbox.config
        hold = Hold.of(held, config.policy.approval_timeout_s)
        text = approvals.ask_for_approval(held, hold.code, config)
        if links := self._executor.sign_in.links:
            text = f"{ask_to_sign_in(links)}\n\n{text}"
        # The code is shown only once it is on record, or nothing could come of approving it.
        if await self._record(replace(suspended, hold=hold), self._writer.seen_after(text)):
            done = {*current.results, *suspended.with_client}
            waiting = [call for call in current.calls if call.id not in done]
            history = self._conversation.history
            await holding.announce(hold, held, waiting, history, self._caller, HeldCalls(self._store))
            await self._work.hold(held, hold.code)
        else:
            text = approvals.cannot_ask(held)
        await self._say(text)

    async def _end_with(self, text: str, *, for_model: str) -> None:
        """Say `text` and store the turn. In later turns the model finds `for_model` as its own last words."""
        self._rounds.append(Round([self._upstream.dialect.assistant_item(for_model)]))
        await self._say(text)
        await self._record()

    async def _say(self, text: str) -> None:
        """End the reply with the bridge's own words. A client that would not read them gets them as an error."""
        if awaits_own_call(self._choice, self._request.client_tools):
            raise BridgeError(text, status=400, code="forced_call_not_made")
        await self._model.send(self._writer.say(text))

    async def _record(self, suspended: SuspendedRound | None = None, seen: list[Json] | None = None) -> bool:
        """Store this turn under the reply that the client has `seen`. Says whether that worked."""
        has_hidden_part = (
            suspended or self._resumed is not None or any(map(self._says_more_than_its_copy, self._rounds))
        )
        turn = self._new_record(
            resumed=self._resumed,
            rounds=self._rounds if has_hidden_part else [],
            wrote=tuple(sorted(set(self.writes))),
            pause=suspended,
        )
        seen = seen or self._writer.seen()
        return await self._conversation.record(
            as_never_shown(seen) if has_hidden_part else seen, turn, self._offered.block, self._journal.name
        )

    def _before_write(self) -> list[Entry]:
        return self._conversation.before_write(
            self._journal.name, self._resumed_journal, self._new_record(), self._offered.block
        )

    def _new_record(self, **work: Any) -> Record:
        """One with this turn's selection, and the fields in `work`."""
        added = self._offered.added if self._conversation.history.current.inputs else ToolSelection()
        return Record(
            narrowing=self._caller.options.tools,
            described=added.listed_names,
            detailed=added.detailed_names,
            **work,
        )

    def _says_more_than_its_copy(self, done: Round) -> bool:
        may_be_forwarded = any(call.name in self._deferred for call in done.calls)
        return bool(done.results) or may_be_forwarded or self._upstream.dialect.is_signed(done.items)
