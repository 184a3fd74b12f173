"""The one path of a tool call, whichever door it came through.

    resolve, validate   `planning.plan`: which tool is meant, and whether the arguments fit it
    policy              `Toolbox`: whether the caller may use the tool, and whether it needs approval
    approval            `ApprovalGate`, which asks the door's `Approver`, and an admin if need be: run it,
                        refuse it, or hold it until they answer
    check again         `Dispatcher.is_unchanged`: waiting takes time, in which the tool or the config may change
    journal             `Journal`: a write that has run before gives its stored result
    limits              `Allowance`: whether the caller has calls left
    dispatch            `Dispatcher.perform`: the request to the MCP server
    record              `CallSpan`: logs, metrics, traces and the history, which has a write before its dispatch
    show                `CallWatcher`: what the user is told as the call starts and ends

Calls run in the order given. Reads that follow each other run together, and anything else runs alone.
A script's inner calls come back here as batches of their own.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import anyio

from toolbridge.core.calls import Call, Outcome, Result, failure
from toolbridge.core.json import digest, to_text
from toolbridge.core.sign_in import SIGN_IN
from toolbridge.core.tools import SCRIPT_TOOLS, Effect
from toolbridge.execution.approvals import Grants, Verdict
from toolbridge.execution.attachments import Attachments
from toolbridge.execution.batch import Batch, Execution
from toolbridge.execution.dispatch import Dispatcher
from toolbridge.execution.gate import ApprovalGate
from toolbridge.execution.held_calls import HeldCalls
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.planning import (
    BuiltinCall,
    InvalidCall,
    PlannedCall,
    ScriptCall,
    SignInCall,
    ValidatedCall,
    plan,
    target_of,
)
from toolbridge.execution.scripts.capacity import ScriptCapacity
from toolbridge.execution.scripts.runner import ScriptOutcome, ScriptRunner
from toolbridge.execution.signing_in import SignInPrompter
from toolbridge.execution.toolbox import Toolbox
from toolbridge.execution.watching import CallWatcher
from toolbridge.selection import Selector
from toolbridge.servers.context import NO_CLIENT, RequestContext
from toolbridge.servers.protocol import NotDelivered
from toolbridge.servers.server import Server
from toolbridge.telemetry import CallSpan

_AFTER_REFUSED = failure("not run, because an earlier call of the same reply was refused.")
_MAYBE_DONE = failure("not run again: this very call may already have taken effect. Tell the user.")


class Executor:
    """Runs the calls of one request, for one caller."""

    def __init__(
        self,
        toolbox: Toolbox,
        selector: Selector,
        long_results: LongResults,
        scripts: ScriptCapacity,
        held_calls: HeldCalls,
        attachments: Attachments,
        *,
        watcher: CallWatcher | None = None,
        grants: Grants | None = None,
        context: RequestContext = NO_CLIENT,
        whole_results: bool = False,
    ) -> None:
        """`context` is the way back to an MCP client. With `whole_results`, a tool called by name is never cut."""
        self.writes: list[str] = []
        """The names of the writes that have run, or may have."""
        self.succeeded: set[str] = set()
        """The names of the servers' tools that have answered without an error, in scripts too."""
        self.sign_in = SignInPrompter(toolbox, context)
        self._toolbox = toolbox
        self._gate = ApprovalGate(toolbox, held_calls, grants or Grants())
        self._dispatcher = Dispatcher(
            toolbox, selector, long_results, attachments, self.sign_in, context, whole_results=whole_results
        )
        self._long_results = long_results
        self._script_capacity = scripts
        self._watcher = watcher or CallWatcher()
        self._context = context
        self._unanswered_writes: set[str] = set()

    async def run(self, batch: Batch) -> Execution:
        """Run the calls until they are done, or one has to wait for the user or for the client."""
        execution = Execution(self._over_the_limit(batch))
        waiting = [
            call for call in batch.calls if call.id not in batch.done and call.id not in execution.outcomes
        ]
        ours = list(takewhile(lambda call: call.name not in self._toolbox.client_tools, waiting))
        await self._toolbox.wait_for([target_of(call) for call in ours])
        replanned: set[str] = set()
        while pending := [call for call in ours if call.id not in execution.outcomes]:
            group = self._next_group(pending, batch)
            if isinstance(script := group[0], ScriptCall):
                if await self._stops_at_script(script, waiting, batch, execution):
                    return execution
                continue
            if to_approve := self._gate.to_approve(group[0], batch):
                verdict = await self._gate.verdict_on(to_approve, batch)
                if verdict.decision == "held":
                    later = waiting[waiting.index(to_approve.call) + 1 :]
                    return replace(execution, held=await self._hold([to_approve], later, batch))
                if verdict.decision == "refused":
                    rest = replace(batch, done={*batch.done, *execution.outcomes})
                    return Execution(execution.outcomes | (await self.refuse(rest, verdict)).outcomes)
            outcomes = await self._run_together(group, batch, is_approved=to_approve is not None)
            for planned in group:
                call = planned.call
                if call.id in outcomes:
                    execution.outcomes[call.id] = outcomes[call.id]
                elif call.id in replanned:
                    problem = f"{target_of(call)} was not run: its server keeps changing it."
                    execution.outcomes[call.id] = await self._journaled(InvalidCall(call, problem), batch)
                replanned.add(call.id)
        return replace(execution, for_client=self._for_client(waiting[len(ours) :], batch))

    async def refuse(self, batch: Batch, verdict: Verdict) -> Execution:
        """Answer the first call that waits as refused, and so too those after it, which may depend on it.

        The refusal goes through the journal. So the call cannot be approved afterwards, and one that was
        approved before is reported as it really went.
        """

        waiting = [call for call in batch.calls if call.id not in batch.done]
        execution = Execution()
        for call in waiting:
            slot, result = batch.slot(call), _AFTER_REFUSED
            if call is waiting[0] or call.id in batch.must_ask:
                result = failure(verdict.reason)
                if not batch.journal.has_begun(slot):
                    await self._record_refusal(call, batch, verdict)
            result = await self._in_place_of(call, batch, result)
            outcome = execution.outcomes[call.id] = await batch.journal.once(slot, partial(_answer, result))
            ending = outcome.result.ending if outcome.result.ran and outcome.result != result else "refused"
            self._watcher.ended(_place(call, batch), self._plan(call, batch), ending, outcome.result)
        return execution

    @property
    def _scripts(self) -> ScriptRunner:
        return ScriptRunner(self._script_capacity, self._toolbox, self._long_results, self.run)

    async def _stops_at_script(
        self, script: ScriptCall, waiting: Sequence[Call], batch: Batch, execution: Execution
    ) -> bool:
        """Run a script and add to `execution`. Says whether it was held or refused, which stops the batch."""
        call, slot = script.call, batch.slot(script.call)
        later = waiting[waiting.index(call) + 1 :]
        if batch.journal.has_begun(slot) and not batch.journal.linked(slot):
            outcome = execution.outcomes[call.id] = await batch.journal.outcome_of(slot)
            self._watcher.ended(_place(call, batch), script, outcome.result.ending, outcome.result)
            return False
        ended = await self._run_script(script, batch)
        if ended.held:
            execution.held = ended.held + await self._hold([], later, batch)
            execution.scripts_so_far[call.id] = ended.result.text
            return True
        execution.outcomes[call.id] = await batch.journal.read(slot, partial(_answer, ended.result))
        for each in later if ended.refused else ():
            outcome = await batch.journal.once(batch.slot(each), partial(_answer, _AFTER_REFUSED))
            execution.outcomes[each.id] = outcome
        return ended.refused is not None

    async def _run_script(self, script: ScriptCall, batch: Batch) -> ScriptOutcome:
        place = _place(script.call, batch)
        with _span(script) as span:
            self._watcher.started(place, script, self._context)
            ended = await self._scripts.run(script, batch)
            self.writes += ended.earlier_writes
            span.answered(ended.result)
            if ended.refused:
                for each in ended.refused.calls:
                    _span(each).not_run("refused", self._gate.who_gave(ended.refused.verdict))
            ending = ended.result.ending
            if ended.held or ended.refused:
                ending = "held" if ended.held else "refused"
                span.stopped(ending)
            self._watcher.ended(place, script, ending, ended.result)
            return ended

    async def _record_refusal(self, call: Call, batch: Batch, verdict: Verdict) -> None:
        """What a user refuses of a script is the calls at which it waits."""
        planned, who = self._plan(call, batch), self._gate.who_gave(verdict)
        is_script = batch.place and isinstance(planned, ScriptCall)
        if not (held := await self._scripts.held_calls(call, batch) if is_script else None):
            _span(planned).not_run("refused", who)
            return
        with _span(planned) as span:
            span.stopped("refused")
            for call_id, asked in held.items():
                tool = self._toolbox.tools.get(asked.tool)
                is_write = tool is None or tool.effect is not Effect.READ
                inner = CallSpan(call_id, asked.tool, asked.arguments, server=asked.server, is_write=is_write)
                inner.not_run("refused", who)

    async def _in_place_of(self, call: Call, batch: Batch, result: Result) -> Result:
        """The `result` of a call that is not run. A script that was held has done things, which are told too."""
        if batch.place and target_of(call) in SCRIPT_TOOLS:
            return await self._scripts.abandon(call, batch, result)
        return result

    async def _hold(
        self, first: list[ValidatedCall], later: Sequence[Call], batch: Batch
    ) -> list[ValidatedCall]:
        """One answer covers a whole reply, so the later calls that need approval are held with the `first`."""
        ours = [call for call in later if call.name not in self._toolbox.client_tools]
        await self._toolbox.wait_for([target_of(call) for call in ours])
        held = [
            *first,
            *filter(None, (self._gate.to_approve(self._plan(call, batch), batch) for call in ours)),
        ]
        for each in held:
            _span(each).not_run("held")
        await batch.journal.keep()
        return [await self._gate.as_held(each) for each in held]

    def _over_the_limit(self, batch: Batch) -> dict[str, Outcome]:
        limit = self._toolbox.config.loop.max_calls_per_reply
        return {
            call.id: Outcome(failure(f"not run: a reply may make at most {limit} calls."))
            for call in batch.calls[limit:]
            if call.name not in self._toolbox.client_tools and not batch.is_inner
        }

    def _plan(self, call: Call, batch: Batch) -> PlannedCall:
        name = target_of(call)
        reason = None if call.name in self._toolbox.client_tools else batch.veto(name)
        return InvalidCall(call, reason) if reason else plan(call, self._toolbox, batch.deferred)

    def _next_group(self, pending: Sequence[Call], batch: Batch) -> list[PlannedCall]:
        """The calls to run now. They are planned this late because an earlier call may change the tools."""
        group: list[PlannedCall] = []
        for call in pending:
            planned = self._plan(call, batch)
            if (
                (isinstance(planned, ValidatedCall) and planned.is_write)
                or isinstance(planned, ScriptCall)
                or self._gate.to_approve(planned, batch)
                or not batch.parallel
            ):
                return group or [planned]
            group.append(planned)
        return group

    def _for_client(self, rest: Sequence[Call], batch: Batch) -> list[Call]:
        """The client's calls, up to one of ours that will be held."""
        calls = []
        for call in rest:
            if call.name in self._toolbox.client_tools:
                calls.append(call)
            elif self._gate.to_approve(self._plan(call, batch), batch):
                break
        return calls

    async def _run_together(
        self, group: Sequence[PlannedCall], batch: Batch, *, is_approved: bool
    ) -> dict[str, Outcome]:
        """A call that has changed since it was planned gets no outcome, and has to be planned again."""
        outcomes: dict[str, Outcome] = {}

        async def run_one(planned: PlannedCall) -> None:
            server = None
            if isinstance(planned, ValidatedCall) and not batch.journal.has_begun(batch.slot(planned.call)):
                server = await self._dispatcher.connect(planned)
                if not self._dispatcher.is_unchanged(planned) or (
                    self._gate.to_approve(planned, batch) and not is_approved
                ):
                    return
            elif isinstance(planned, SignInCall) and not batch.journal.has_begun(batch.slot(planned.call)):
                server = await self.sign_in.connect(planned.server)
                if planned.wants_tool and server is None:
                    return
            outcomes[planned.call.id] = await self._journaled(planned, batch, server)

        if len(group) == 1:
            await run_one(group[0])
            return outcomes
        async with anyio.create_task_group() as tasks:
            for planned in group:
                tasks.start_soon(run_one, planned)
        return outcomes

    async def _journaled(
        self, planned: PlannedCall, batch: Batch, server: Server | NotDelivered | None = None
    ) -> Outcome:
        place, is_news = _place(planned.call, batch), not batch.is_inner

        async def perform() -> Outcome:
            nonlocal is_news
            is_news = True
            with _span(planned) as span:
                await span.about_to_run(self._gate.take_approval(planned))
                context = self._watcher.started(place, planned, self._context)
                if isinstance(planned, InvalidCall):
                    outcome = Outcome(await self._in_place_of(planned.call, batch, failure(planned.problem)))
                else:
                    assert not isinstance(planned, ScriptCall)
                    outcome = await self._dispatcher.perform(planned, batch, server, context)
                outcome = await self._dispatcher.cut_to_size(outcome, planned, batch)
                span.answered(outcome.result)
                return outcome

        outcome = await self._at_most_once(planned, batch, perform)
        if isinstance(planned, ValidatedCall) and not outcome.result.is_error:
            self.succeeded.add(planned.tool.name)
        # A script that goes on after a hold comes to its earlier calls again, which the user has seen.
        if is_news:
            ending = "invalid" if isinstance(planned, InvalidCall) else outcome.result.ending
            self._watcher.ended(place, planned, ending, outcome.result)
        return outcome

    async def _at_most_once(
        self, planned: PlannedCall, batch: Batch, perform: Callable[[], Awaitable[Outcome]]
    ) -> Outcome:
        slot = batch.slot(planned.call)
        if not (isinstance(planned, ValidatedCall) and planned.is_write):
            return await batch.journal.read(slot, perform)
        write = digest(planned.tool.name, planned.arguments)
        if write in self._unanswered_writes and not batch.journal.has_begun(slot):
            return Outcome(_MAYBE_DONE)
        outcome = await batch.journal.once(slot, perform)
        if outcome.result.ran:
            self.writes.append(planned.tool.name)
        if outcome.result.outcome_unknown:
            self._unanswered_writes.add(write)
        return outcome


async def _answer(result: Result) -> Outcome:
    return Outcome(result)


def _place(call: Call, batch: Batch) -> str:
    return f"{batch.journal.name} {batch.slot(call)}"


def _span(planned: PlannedCall) -> CallSpan:
    call = planned.call
    match planned:
        case ValidatedCall(tool=tool):
            return CallSpan(
                call.id, tool.name, to_text(planned.arguments), server=tool.server, is_write=planned.is_write
            )
        case SignInCall():
            return CallSpan(call.id, f"{planned.server}__{SIGN_IN}", "{}", server=planned.server)
        case BuiltinCall(tool=builtin) | ScriptCall(tool=builtin):
            return CallSpan(call.id, builtin.name, call.arguments)
    return CallSpan(call.id, target_of(call), call.arguments, is_valid=False)
