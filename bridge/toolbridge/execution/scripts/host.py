"""All that a running script can reach. Each answer goes through the script's journal, so a replay gets the same."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from keyword import iskeyword

from toolbridge.core.calls import Call, Outcome, failure
from toolbridge.core.json import Json, digest, dumps, loads, object_at, to_text
from toolbridge.core.tools import RUN_SCRIPT, SCRIPT_TOOLS, Effect, Tool
from toolbridge.execution.approvals import HELD, Hold, Verdict
from toolbridge.execution.batch import Batch, Execution
from toolbridge.execution.long_results import LongResults, why_unreadable
from toolbridge.execution.planning import ScriptCall, ValidatedCall, plan, target_of
from toolbridge.execution.results import value_of
from toolbridge.execution.scripts.journal import Asked, ScriptJournal
from toolbridge.execution.scripts.truncation import query_of
from toolbridge.execution.toolbox import Toolbox
from toolbridge.sandbox import Failure
from toolbridge.store import StoreError

_ARGUMENTS_QUOTED = 120


class Stop(Exception):
    """Ends a script in a way that it cannot catch. The text tells the model why."""


class Refused(Stop):
    """Inner calls were not approved."""

    def __init__(self, calls: Sequence[ValidatedCall], verdict: Verdict) -> None:
        super().__init__(stopped_at([each.tool.name for each in calls], verdict.reason))
        self.calls = calls
        self.verdict = verdict


class Held(Exception):
    """Suspends a script until these calls are approved."""

    def __init__(self, calls: list[ValidatedCall]) -> None:
        self.calls = calls


class ScriptHost:
    """Serves one run of a script, from its first line."""

    def __init__(
        self,
        script: ScriptCall,
        outer: Batch,
        journal: ScriptJournal,
        toolbox: Toolbox,
        long_results: LongResults,
        execute: Callable[[Batch], Awaitable[Execution]],
        on_hold: Callable[[], Awaitable[None]],
    ) -> None:
        self._script = script
        self._outer = outer
        self._journal = journal
        self._toolbox = toolbox
        self._long_results = long_results
        self._execute = execute
        self._on_hold = on_hold
        self._calls = 0
        self._results_read = 0
        self._clock_readings = itertools.count()
        self._servers_read: set[str] = set()
        # A request that is sent again approves what it did the first time, and not what has been shown since.
        self._approved_field = f"approved {outer.slot(script.call)}"
        approved = outer.journal.recall(self._approved_field)
        self._shown: dict[str, str] = loads(approved) if approved else journal.shown

    async def calls(self, batch: Sequence[tuple[str, Json]]) -> Sequence[object]:
        self._check_limits(len(batch))
        numbered = [self._numbered(name, arguments) for name, arguments in batch]
        outcomes = await self._outcomes([call for call, _ in numbered])
        answers: list[object] = []
        for call, asked in numbered:
            outcome = self._journal.answered(_slot(call), outcomes[call.id])
            # `read_result` has no server, so what it gives counts as another's, whichever is called next.
            if outcome.result.ran or not outcome.result.is_error:
                self._servers_read.add(asked.server)
            text = outcome.result.text.removeprefix("Error: ")
            answers.append(Failure(text) if outcome.result.is_error else value_of(outcome))
        if self._journal.lost_write:
            raise Stop(self._journal.lost_write.removeprefix("Error: "))
        return answers

    async def result(self, result_id: str) -> object:
        self._check_limits(1)
        self._results_read += 1
        try:
            kept = await self._long_results.whole(result_id)
        except (KeyError, StoreError) as error:
            return Failure(why_unreadable(error))
        self._servers_read.add(kept.server)
        return kept.value

    async def now(self) -> float:
        return float(self._journal.first(f"clock {next(self._clock_readings)}", time.time()))

    async def sleep(self, seconds: float) -> None:
        # An earlier run that got to the next call has slept here.
        if self._journal.asked(str(self._calls)) is None:
            await asyncio.sleep(seconds)

    def _check_limits(self, more_calls: int) -> None:
        settings = self._toolbox.config.loop
        if self._calls + self._results_read + more_calls > settings.script_max_calls:
            limit = f"{settings.script_max_calls} calls (loop.script_max_calls)"
            raise Stop(
                f"a script may make at most {limit}. Do the rest in another, or use a tool that takes many."
            )
        if self._journal.size > settings.script_memory_mb * 2**20:
            limit = f"{settings.script_memory_mb} MB (loop.script_memory_mb)"
            raise Stop(f"a script's results may take at most {limit} in all. Ask the tools for less.")

    def _numbered(self, name: str, arguments: Json) -> tuple[Call, Asked]:
        slot, self._calls = str(self._calls), self._calls + 1
        written = to_text(arguments)
        call = Call(inner_id(self._script.call, slot), name, written)
        target = target_of(call)
        tool = self._toolbox.tools.get(target)
        if tool and (meant := _with_keywords(arguments, tool)) != arguments:
            call = replace(call, arguments=to_text(meant))
        quoted = call.arguments[:_ARGUMENTS_QUOTED] + "…" * (len(call.arguments) > _ARGUMENTS_QUOTED)
        asked = Asked(
            target[:200], tool.server if tool else "", digest(name, written), quoted, query_of(arguments)
        )
        first = self._journal.ask(slot, asked)
        if first.fingerprint != asked.fingerprint:
            raise Stop("when it was run again to go on, it did not come to the same calls, so none was sent.")
        return call, first

    async def _outcomes(self, calls: Sequence[Call]) -> dict[str, Outcome]:
        outcomes = {
            call.id: Outcome(failure(f"a script cannot call {call.name}. Call it directly, as a function."))
            for call in calls
            if call.name in self._toolbox.client_tools
        }
        batch = Batch(
            calls,
            self._journal,
            self._approve,
            slot=_slot,
            done=outcomes,
            must_ask=self._outer.must_ask,
            offered=self._outer.offered,
            veto=self._veto,
            is_inner=True,
            is_gated=self._could_leak,
        )
        held = self._still_held(calls)
        while True:
            if held:
                batch = replace(batch, approver=(await self._hold(held)).approver(None))
            execution = await self._execute(batch)
            outcomes |= execution.outcomes
            if not (held := execution.held):
                return outcomes

    def _still_held(self, calls: Sequence[Call]) -> list[ValidatedCall]:
        """An earlier run's hold, if it is among `calls` and can be put to the door as it was.

        Sent to the executor first, its calls would be recorded as held a second time.
        """
        if not self._outer.script_approver:
            return []
        held = []
        for call in calls:
            if _slot(call) not in self._shown or self._journal.has_begun(_slot(call)):
                continue
            planned = plan(call, self._toolbox)
            if not (isinstance(planned, ValidatedCall) and self._waits_as_shown(planned)):
                return []
            held.append(planned)
        return held

    def _waits_as_shown(self, held: ValidatedCall) -> bool:
        """Whether the call is unchanged, and needs only its user's yes. An admin's is for the executor to get."""
        tool, toolbox = held.tool, self._toolbox
        return (
            held.fingerprint == self._shown[_slot(held.call)]
            and (toolbox.needs_approval(tool) or self._could_leak(tool))
            and not (toolbox.needs_admin(tool) or self._veto(tool.name))
        )

    async def _hold(self, held: Sequence[ValidatedCall]) -> Hold:
        """The hold on these calls once it is approved, if the door can get that while the script waits."""
        held = [replace(each, script_id=self._script.call.id) for each in held]
        try:
            await self._journal.held({_slot(each.call): each.fingerprint for each in held})
            await self._on_hold()
        except StoreError:
            problem = "needs approval, which cannot be taken while the bridge's store is down."
            raise Stop(f"{held[0].tool.name} {problem}") from None
        approver = None if any(each.awaits_admin for each in held) else self._outer.script_approver
        verdict = await approver(held) if approver else HELD
        if verdict.decision == "held":
            raise Held(held)
        if verdict.decision == "refused":
            raise Refused(held, verdict)
        return replace(Hold.of(held, self._toolbox.config.loop.script_timeout_s), verdict=verdict)

    async def _approve(self, asked: ValidatedCall) -> Verdict:
        if self._outer.script_approver or not self._outer.approver:
            return HELD
        was_shown = self._shown.get(_slot(asked.call)) == asked.fingerprint
        verdict = await self._outer.approver(
            replace(asked, script_id=self._script.call.id, was_shown=was_shown)
        )
        if verdict.decision == "refused":
            raise Refused([asked], verdict)
        if verdict.decision != "held" and was_shown:
            self._outer.journal.note(self._approved_field, dumps(self._shown))
        return verdict

    def _veto(self, name: str) -> str | None:
        if self._journal.lost_write:
            return "not run, because the outcome of an earlier write is unknown."
        if name in SCRIPT_TOOLS:
            return "a script cannot run another script. Put its code in this one."
        tool = self._toolbox.tools.get(name)
        if self._script.only_reads and tool and tool.effect is not Effect.READ:
            return f"{name} was not run, since it may change something. Use {RUN_SCRIPT} for it."
        return self._outer.veto(name)

    def _could_leak(self, tool: Tool) -> bool:
        """A script can carry out data that the model never saw, and so that nobody has looked at."""
        return not self._servers_read <= {tool.server} and self._toolbox.reaches_outside(tool)


def _with_keywords(arguments: Json, tool: Tool) -> Json:
    """Python refuses `from=`, so scripts write `from_=`. A tool would take that for an argument left out."""
    known = object_at(tool.input_schema, "properties")
    meant = {f"{name}_": name for name in known if iskeyword(name) and name not in arguments}
    return {name if name in known else meant.get(name, name): value for name, value in arguments.items()}


def inner_id(script: Call, slot: str) -> str:
    return f"{script.id}#{slot}"


def _slot(call: Call) -> str:
    return call.id.rpartition("#")[2]


def stopped_at(tools: Sequence[str], reason: str) -> str:
    return f"it came to {', '.join(dict.fromkeys(tools))}, and {reason}" if tools else reason
