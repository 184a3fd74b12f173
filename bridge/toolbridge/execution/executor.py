"""Runs the calls of one reply in order, until they are done or one has to wait for somebody."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

import anyio

from toolbridge.core.calls import Call, Result, failure
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.planning import Step, ValidatedCall, batches, is_write, plan, target_of
from toolbridge.execution.toolbox import Toolbox
from toolbridge.telemetry import CallSpan

# True runs the call, False refuses it, and None holds it.
Approver = Callable[[Call, ValidatedCall], Awaitable[bool | None]]

_REFUSED = failure("the user refused this call, so it was not run. Do not try it again unless they ask.")
_AFTER_REFUSED = failure("not run, because the user refused an earlier call of the same reply.")


@dataclass(frozen=True)
class Held:
    """The call waits for the user's approval."""

    call: Call
    run: ValidatedCall


@dataclass(frozen=True)
class ForClient:
    """These calls are the client's to run."""

    calls: list[Call]


@dataclass
class Runner:
    """Lives for one request."""

    toolbox: Toolbox
    approver: Approver | None = None
    granted: set[str] = field(default_factory=set)
    """Tools that the user has approved for the whole conversation."""
    parallel: bool = True
    offered: Collection[str] = ()
    veto: Callable[[str], str | None] = lambda name: None
    """Why the request does not admit a call to this tool."""
    writes: list[str] = field(default_factory=list)
    """The writes that have run, or may have."""
    _unanswered: set[str] = field(default_factory=set)

    async def run(
        self,
        calls: Sequence[Call],
        results: dict[str, Result],
        journal: Journal,
        *,
        place: str = "",
        with_client: Collection[str] = (),
    ) -> Held | ForClient | None:
        """Add to `results` what can be run of `calls`. `place` tells one reply from another in the journal."""
        client_tools, limit = self.toolbox.client_tools, self.toolbox.config.loop.max_calls_per_reply
        for call in calls[limit:]:
            if call.name not in client_tools:
                results.setdefault(call.id, failure(f"not run: a reply may make at most {limit} calls."))
        waiting = [call for call in calls if call.id not in results and call.id not in with_client]
        ours = list(takewhile(lambda call: call.name not in client_tools, waiting))
        await self.toolbox.wait_for([target_of(call) for call in ours])
        steps = [self._plan(call) for call in ours]
        for batch in batches(steps, parallel=self.parallel):
            ready = list(batch)
            for index in batch:
                call, step = ours[index], steps[index]
                if not isinstance(step, ValidatedCall) or not self._is_held(step):
                    continue
                # What comes before the call runs first, so that the user decides on the state that it will meet.
                await self._perform(
                    [(ours[i], steps[i]) for i in ready if i < index], results, journal, place
                )
                ready = [i for i in ready if i >= index]
                verdict = await self.approver(call, step) if self.approver else None
                if not verdict:
                    CallSpan(call, step).not_run("held" if verdict is None else "refused")
                if verdict is None:
                    await journal.keep()
                    return Held(call, step)
                if not verdict:
                    await refuse(call.id, waiting, results, journal, place)
                    return None
            await self._perform([(ours[i], steps[i]) for i in ready], results, journal, place)
        return self._for_client(waiting[len(ours) :])

    def _for_client(self, rest: list[Call]) -> ForClient | None:
        """The client's calls, up to one of ours that will be held."""
        calls = []
        for call in rest:
            if call.name in self.toolbox.client_tools:
                calls.append(call)
            elif self._is_held(self._plan(call)):
                break
        return ForClient(calls) if calls else None

    def _plan(self, call: Call) -> Step:
        name = target_of(call)
        if name in self.toolbox.client_tools:
            return failure(f"call {name} directly, as a function.")
        if reason := self.veto(name):
            return failure(reason)
        if name not in self.toolbox.tools and self._has_absent_server(name):
            return failure(
                f"{name[:200]} was not run: its server is not up. Tell the user, or try again later."
            )
        return plan(call, self.toolbox.tools)

    def _has_absent_server(self, name: str) -> bool:
        servers = self.toolbox.pool.may_yet_list(name, self.toolbox.caller)
        return any(server.entry.prefix for server in servers) and self.toolbox.access.could_permit(name)

    def _is_held(self, step: Step) -> bool:
        return (
            isinstance(step, ValidatedCall)
            and step.tool.name not in self.granted
            and self.toolbox.needs_approval(step)
        )

    async def _perform(
        self, batch: list[tuple[Call, Step]], results: dict[str, Result], journal: Journal, place: str
    ) -> None:
        async def perform(call: Call, step: Step) -> None:
            results[call.id] = await self._perform_one(call, step, journal, place + call.id)

        if len(batch) == 1:
            await perform(*batch[0])
            return
        async with anyio.create_task_group() as tasks:
            for call, step in batch:
                tasks.start_soon(perform, call, step)

    async def _perform_one(self, call: Call, step: Step, journal: Journal, slot: str) -> Result:
        async def run() -> Result:
            with CallSpan(call, step) as span:
                return span.answered(await self.toolbox.perform(step, self.offered))

        if not isinstance(step, ValidatedCall) or not is_write(step):
            return await (journal.once if journal.covers_reads else journal.read)(slot, run)
        if self._unanswered and step.identity in self._unanswered:
            return failure("not run again: this very call may already have taken effect. Tell the user.")
        result = await journal.once(slot, run)
        if result.ran:
            self.writes.append(step.tool.name)
        if result.outcome_unknown:
            self._unanswered.add(step.identity)
        return result


async def refuse(
    refused: str, waiting: Sequence[Call], results: dict[str, Result], journal: Journal, place: str = ""
) -> None:
    """Answer a refused call, and those after it, which may have depended on it.

    The refusal goes through the journal, so the call cannot be approved afterwards, and one that was approved
    before is reported as it really went.
    """

    async def answer(call_id: str) -> Result:
        return _REFUSED if call_id == refused else _AFTER_REFUSED

    for call in waiting:
        if call.id not in results:
            results[call.id] = await journal.once(place + call.id, partial(answer, call.id))
