"""One turn: from a client's request, through any number of rounds, to one reply."""

import time
from copy import deepcopy
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Result
from toolbridge.core.errors import BridgeError, RequestError
from toolbridge.core.json import Json, digest
from toolbridge.dialects.base import Reply, Request, Writer
from toolbridge.dialects.translation import Translation
from toolbridge.engine import Engine
from toolbridge.execution import approvals
from toolbridge.execution.approvals import Hold
from toolbridge.execution.executor import Approver, ForClient, Held, Runner, refuse
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.planning import ValidatedCall, plan
from toolbridge.loop.model_client import ModelClient
from toolbridge.loop.offered_tools import OfferedTools, keep_within
from toolbridge.loop.stream import SELECTION_HEADER, Output
from toolbridge.loop.tool_choice import relaxed, veto
from toolbridge.memory.conversation import Conversation
from toolbridge.memory.records import Record, Round, SuspendedRound
from toolbridge.policy.access import is_switched_off
from toolbridge.profiles.clients import is_background_prompt
from toolbridge.selection import Offer
from toolbridge.telemetry import CallSpan, SelectionSpan
from toolbridge.upstreams import Upstream
from toolbridge.upstreams.upstream import count_input

_REPLY = TypeAdapter(Reply)


class Turn:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        caller: Caller,
        upstream: Upstream,
        output: Output,
        approver: Approver | None = None,
    ) -> None:
        self._request = request
        self._activity = engine.activity
        caller = caller.named(request.user)
        if request.tools_off:
            caller = caller.with_options(tools="none")
        elif _is_background(request):
            caller = caller.with_options(tools="none", conversation=None)
        # Some tools that a provider defines, such as a shell, are the client's to run.
        self._toolbox = toolbox = engine.toolbox(caller, request.client_tools | request.hosted_tools)
        self._upstream = upstream
        self._output = output
        self._choice = request.choice
        self._translation = translation = Translation(request, upstream.dialect)
        self.writer = request.dialect.writer(request)
        self._conversation = Conversation(
            engine.archive, translation, upstream.known.identity, toolbox.caller
        )
        self._asker = ModelClient(translation, upstream, self._conversation, toolbox, self.writer, output)
        self._transcript = self._conversation.transcript
        self._offers = OfferedTools(toolbox)
        self._runner = Runner(
            toolbox,
            approver,
            self._conversation.granted,
            request.parallel,
            self._offers.offered,
            # A closure over `self` would keep the whole request alive until the next garbage collection.
            veto=partial(veto, self._choice),
        )
        self._journal = Journal(toolbox.store)
        self._rounds: list[Round] = []
        self._resumed: dict[str, Result] | None = None

    async def run(self) -> Writer:
        """Answer the request. The turn is on record by the time that this returns the reply's ending."""
        try:
            with self._activity.request("library", self._toolbox.caller) as watched:
                await self._select()
                if self._transcript.pause is None and (outcome := self._conversation.spent_outcome()):
                    # A model that read a second approval would make the call again.
                    await self._asker.send(self.writer.say(approvals.already_answered(outcome.text)))
                    await self._record()
                elif self._transcript.pause is None or await self._resume(self._transcript.pause):
                    await self._go_round()
                watched.saving = self._offers.saving(self._rounds)
        except BaseException as error:
            if isinstance(error, BridgeError):
                error.after_writes(self._runner.writes)
            if self._toolbox.caller.options.retry_count is not None and not isinstance(error, RequestError):
                await self._journal.supersede()
            raise
        return self.writer

    @property
    def writes(self) -> list[str]:
        return self._runner.writes

    async def count(self) -> Json:
        """The input tokens of the first request that `run` would send."""
        await self._select()
        return await count_input(
            self._upstream, self._asker.draft(self._offers.sendable(), self._choice).body
        )

    async def _select(self) -> None:
        toolbox, conversation = self._toolbox, self._conversation
        has_tools = not is_switched_off(toolbox.caller.options.tools)
        await conversation.recall(splice=has_tools)
        current = conversation.history.current
        if has_tools:
            await toolbox.wait_for(self._choice.names)
            with SelectionSpan() as span:
                offers = self._offers
                await offers.select(conversation)
                offers.admit(self._choice)
                await keep_within(self._asker.profile.max_tools, self._request, offers, toolbox, conversation)
                span.chose(
                    toolbox.tools, offers.block, offers.added.described, offers.offered, current.own_texts
                )
            self._journal = await Journal.for_request(toolbox.store, toolbox.caller, self._request.body)
        else:
            self._offers.admit(self._choice)
        if self._request.several_replies and self._offers.sendable():
            raise RequestError(
                "n",
                "above 1 needs the tools off: send X-Toolbridge-Tools: none, or end the model's name with :notools",
            )
        self._transcript.add_inputs(current.inputs, self._offers.added.text if current.inputs else "")
        self._output.headers[SELECTION_HEADER] = self._offers.summary()

    async def _resume(self, pause: SuspendedRound) -> bool:
        """Go on with the calls that an earlier reply left waiting. Says whether the model is next."""
        paused, store = self._transcript.last_round, self._toolbox.store
        assert paused is not None
        if pause.hold is None and not any(
            said.role == "tool" for said in self._conversation.history.current.asked
        ):
            # The client has dropped its own calls, on which the rest may depend.
            return True
        self._output.accepted()
        # However often the client sends this answer, and to whichever replica, these calls run once.
        journal = await Journal.resume(store, pause.journal)
        journal.covers_reads = True
        verdict = await self._read_verdict(pause, paused, journal)
        self._resumed = paused.results
        approver = self._runner.approver
        if pause.hold and verdict != "refused":
            held = pause.hold
            self._journal = await Journal.resume(
                store, digest(pause.journal, self._conversation.history.current.prompt)
            )

            async def approve_held(call: Call, run: ValidatedCall) -> bool | None:
                if call.id != held.call_id:
                    return await approver(call, run) if approver else None
                if time.time() > held.expires and not journal.recall(f"claim {call.id}"):
                    return None
                if verdict == "always":
                    self._conversation.granted.add(run.tool.name)
                return True

            self._runner.approver = approve_held
        stop = await self._runner.run(paused.calls, paused.results, journal, with_client=pause.with_client)
        self._runner.approver = approver
        return await self._after_calls(paused, stop, SuspendedRound(pause.journal, pause.with_client))

    async def _read_verdict(
        self, pause: SuspendedRound, paused: Round, journal: Journal
    ) -> approvals.Verdict | None:
        if pause.hold is None:
            return None
        texts = [text for text in self._conversation.history.current.own_texts if text]
        said = approvals.read_verdict(texts, pause.hold.code)
        verdict = await approvals.settle(self._toolbox.store, pause.hold, said)
        if verdict == "refused":
            waiting = [call for call in paused.calls if call.id not in pause.with_client]
            held = next(call for call in waiting if call.id == pause.hold.call_id)
            CallSpan(held, plan(held, self._toolbox.tools)).not_run("refused")
            await refuse(pause.hold.call_id, waiting, paused.results, journal)
        return verdict

    async def _go_round(self) -> None:
        max_rounds = self._toolbox.config.loop.max_rounds
        was_cut_off = False
        for number in range(max_rounds):
            reply = await self._reply(number)
            current = Round(reply.items, reply.calls)
            self._rounds.append(current)
            self._transcript.add_round(current)
            if not reply.calls:
                await self._record()
                return
            self._output.accepted()
            stop = await self._runner.run(reply.calls, current.results, self._journal, place=f"{number} ")
            if not await self._after_calls(current, stop, SuspendedRound(digest(self._journal.name, number))):
                return
            if was_cut_off and reply.cut_off:
                # Being told has not helped, so the client hears that its token limit is too low.
                await self._record()
                return
            was_cut_off = reply.cut_off
        notice = f"I stopped at the limit of {max_rounds} tool rounds (loop.max_rounds). Ask me to continue if need be."
        self._rounds.append(Round([self._upstream.dialect.assistant_item(notice)]))
        await self._asker.send(self.writer.say(notice))
        await self._record()

    async def _reply(self, number: int) -> Reply:
        field = f"round {number}"
        if stored := self._journal.recall(field):
            await self._asker.repeat(reply := _REPLY.validate_json(stored))
            return reply
        reply = await self._asker.ask(self._offers.sendable(), self._choice)
        if reply.calls:
            self._journal.note(field, _REPLY.dump_json(reply))
        return reply

    async def _after_calls(
        self, current: Round, stop: Held | ForClient | None, pause: SuspendedRound
    ) -> bool:
        """Deal with how a round's calls ended. Says whether the model is next."""
        if isinstance(stop, Held):
            await self._hold(stop, pause)
            return False
        if isinstance(stop, ForClient):
            self.writer.hand_over(self._translation.reply_items(current.items), stop.calls)
            with_client = [*pause.with_client, *(call.id for call in stop.calls)]
            is_all_theirs = len(with_client) == len(current.calls)
            await self._record(None if is_all_theirs else replace(pause, with_client=with_client))
            return False
        if last := next((call.id for call in reversed(current.calls) if call.id in current.results), None):
            current.results[last] = self._offers.with_news(current.results[last])
        for result in current.results.values():
            self._offers.offered.update(result.described)
        self._choice = relaxed(self._choice, current, self._request.client_tools)
        self._runner.veto = partial(veto, self._choice)
        return True

    async def _hold(self, held: Held, pause: SuspendedRound) -> None:
        config = self._toolbox.config
        hold = Hold(held.call.id, approvals.new_code(), time.time() + config.policy.approval_timeout_s)
        # The code is shown only once it is on record, or nothing could come of approving it.
        unasked = deepcopy(self.writer, {id(self._request): self._request})
        events = self.writer.say(approvals.ask_for_approval(held.run, hold.code, config))
        if await self._record(replace(pause, hold=hold)):
            await approvals.announce(self._toolbox.store, hold, held.run)
        else:
            self.writer = unasked
            events = unasked.say(
                f"This call was not run:\n\n{approvals.show_call(held.run)}\n\n"
                "It needs your approval, which cannot be taken while the bridge's store is down."
            )
        await self._asker.send(events)

    async def _record(self, pause: SuspendedRound | None = None) -> bool:
        has_hidden_part = (
            pause or self._resumed is not None or any(map(self._says_more_than_its_copy, self._rounds))
        )
        added = self._offers.added if self._conversation.history.current.inputs else Offer()
        turn = Record(
            narrowing=self._toolbox.caller.options.tools,
            described=tuple(added.described),
            resumed=self._resumed,
            rounds=self._rounds if has_hidden_part else [],
            pause=pause,
        )
        return await self._conversation.record(self.writer.seen(), turn, self._offers.block)

    def _says_more_than_its_copy(self, done: Round) -> bool:
        return bool(done.results) or self._upstream.dialect.is_signed(done.items)


def _is_background(request: Request) -> bool:
    ends = map(request.dialect.summarize, request.items[:1] + request.items[-1:])
    return any(
        said.role == role and is_background_prompt(said.text)
        for said, role in zip(ends, ("system", "user"), strict=False)
    )
