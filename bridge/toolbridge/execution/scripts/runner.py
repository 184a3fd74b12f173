"""Runs a script to its end or to a hold. A script that goes on after a hold starts again from its first line."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from toolbridge.core.calls import Call, Result
from toolbridge.core.json import digest
from toolbridge.execution.batch import Batch, Execution
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.long_results import KeptValue, LongResults
from toolbridge.execution.planning import ScriptCall, ValidatedCall
from toolbridge.execution.scripts import report
from toolbridge.execution.scripts.capacity import SHARES, ScriptCapacity, TooManyScripts
from toolbridge.execution.scripts.host import Held, Refused, ScriptHost, Stop, inner_id, stopped_at
from toolbridge.execution.scripts.journal import Asked, Overtaken, ScriptJournal, Step
from toolbridge.execution.scripts.waiting import WaitingRuns
from toolbridge.execution.toolbox import Toolbox
from toolbridge.sandbox import Limits, ScriptEnd, function_name
from toolbridge.store import StoreError

_NAME = re.compile(r"[A-Za-z][\w-]{0,63}")
_LONGEST_ERROR = 4000
_SETTINGS = {"cpu": "script_cpu_s", "time": "script_timeout_s", "memory": "script_memory_mb"}
_EXPIRED = (
    "an earlier run of this code was left waiting for too long, so nothing ran now. "
    "Sent once more, it starts afresh."
)


@dataclass(frozen=True)
class ScriptOutcome:
    """How far a script got."""

    result: Result
    """For a held script, what it has done so far."""
    held: list[ValidatedCall] = field(default_factory=list)
    refused: Refused | None = None
    earlier_writes: Sequence[str] = ()
    """Those of a script that had ended before, which the executor has not seen."""


class ScriptRunner:
    """Runs the scripts of one request. `execute` is the executor's own way in."""

    def __init__(
        self,
        capacity: ScriptCapacity,
        toolbox: Toolbox,
        long_results: LongResults,
        execute: Callable[[Batch], Awaitable[Execution]],
    ) -> None:
        self._capacity = capacity
        self._toolbox = toolbox
        self._long_results = long_results
        self._execute = execute

    async def run(self, script: ScriptCall, batch: Batch) -> ScriptOutcome:
        waiting = None if batch.place else WaitingRuns(self._capacity.store, self._toolbox.caller, script)
        journal, has_expired = await self._journal_for(script.call, batch, waiting)
        if journal.is_stored:
            with suppress(StoreError):
                await journal.join_parent()
        async with waiting.tracking(journal) if waiting else nullcontext():
            if has_expired:
                return ScriptOutcome(await _stop(journal, _EXPIRED))
            while not (ending := journal.ending):
                try:
                    return await self._attempt(
                        script, batch, journal, partial(_list_as_held, waiting, journal)
                    )
                except Overtaken:
                    await journal.go_back_to_store()
        return ScriptOutcome(ending, earlier_writes=_writes(await journal.steps()))

    async def abandon(self, call: Call, batch: Batch, instead: Result) -> Result:
        """End a chat's script that will not go on, with what it has done. One that never began gets `instead`."""
        journal, _ = await self._journal_for(call, batch, None)
        if not journal.is_stored:
            return instead
        held = [asked.tool for asked in journal.held_calls.values()]
        return await _stop(journal, stopped_at(held, instead.text.removeprefix("Error: ")))

    async def held_calls(self, call: Call, batch: Batch) -> dict[str, Asked]:
        """The inner calls at which a chat's script waits, by their ids."""
        journal, _ = await self._journal_for(call, batch, None)
        if journal.ending:
            return {}
        return {inner_id(call, slot): asked for slot, asked in journal.held_calls.items()}

    async def _journal_for(
        self, call: Call, batch: Batch, waiting: WaitingRuns | None
    ) -> tuple[ScriptJournal, bool]:
        """The script's journal, and whether it is that of a run which wrote and has waited for too long."""
        slot = batch.slot(call)
        hook = waiting.add_running if waiting else None
        opened = partial(ScriptJournal.open, parent=batch.journal, slot=slot, before_first_write=hook)
        if batch.place:
            return await opened(digest(batch.place, call.id)), False
        if linked := batch.journal.linked(slot):
            return await opened(linked), False
        if waiting:
            for run in await waiting.stopped():
                journal = await opened(run.journal)
                has_expired = time.time() - run.at > self._toolbox.config.policy.approval_timeout_s
                if not journal.ending and (not has_expired or _writes(await journal.steps())):
                    return journal, has_expired
                await waiting.remove(run.journal)
        return await opened(digest(batch.journal.name, slot)), False

    async def _attempt(
        self, script: ScriptCall, batch: Batch, journal: ScriptJournal, on_hold: Callable[[], Awaitable[None]]
    ) -> ScriptOutcome:
        settings = self._toolbox.config.loop
        limits = Limits(settings.script_cpu_s, settings.script_timeout_s, settings.script_memory_mb)
        names = await self._names(script.code, journal)
        host = ScriptHost(script, batch, journal, self._toolbox, self._long_results, self._execute, on_hold)
        try:
            async with self._capacity.sandbox_for(
                self._toolbox.caller.scope, settings.scripts_at_once
            ) as sandbox:
                end = await sandbox.run(script.code, names, host, limits, seed=journal.name)
        except Held as held:
            lines = report.account(await journal.steps(), is_complete=True)
            return ScriptOutcome(Result("\n".join(lines)), held.calls)
        except Stop as stop:
            refused = stop if isinstance(stop, Refused) else None
            return ScriptOutcome(await _stop(journal, str(stop)), refused=refused)
        except TooManyScripts:
            each = settings.scripts_at_once
            limit = f"{each} scripts at once, and all callers {SHARES * each} (loop.scripts_at_once)"
            reason = f"a caller may run at most {limit}. Try again later."
            if batch.place:
                return ScriptOutcome(await _stop(journal, reason))
            # The same code is to go on from here. Were this its end, that would start afresh and write again.
            return ScriptOutcome(_stopped(reason, await journal.steps()))
        result = await self._result(end, journal)
        await journal.end(result)
        return ScriptOutcome(result)

    async def _names(self, code: str, journal: ScriptJournal) -> list[str]:
        """The script's functions. A tool that has gone since an earlier run still has its answers in the journal."""
        toolbox = self._toolbox
        if starting := toolbox.unlisted_servers:
            meant = [f"{each.name}__" for each in starting if function_name(f"{each.name}__") in code]
            await toolbox.wait_for([*meant, *(name for name in set(_NAME.findall(code)) if "_" in name)])
        return [
            *dict.fromkeys(
                [*toolbox.tools, *(asked.tool for _, asked in journal.all_asked() if asked.server)]
            )
        ]

    async def _result(self, end: ScriptEnd, journal: ScriptJournal) -> Result:
        """Only the script's own output is cut, so that the account of its calls always arrives."""
        steps, error = await journal.steps(), end.error
        output = Result(report.output_of(end))
        if not self._long_results.fits(output.text):
            kept = KeptValue(output.text if end.printed else end.value, "")
            output = await self._long_results.shorten(output, kept, for_scripts=True)
        lines = [output.text.removesuffix("\n")] if output.text.strip() else []
        if error:
            setting = f" (loop.{_SETTINGS[error.cause]})" if error.cause in _SETTINGS else ""
            told = replace(error, message=f"{error.message[:_LONGEST_ERROR]}{setting}")
            lines = [f"Error: the script failed: {told}", *(["It had printed:"] * bool(lines)), *lines]
        if end.warning:
            lines.append(end.warning)
        lines += report.account(steps, is_complete=not error)
        if error and error.cause == "exception":
            lines += report.shapes(steps, journal.value)
        return _result(
            "\n".join(lines) or "The script ran, and printed nothing.", steps, is_error=bool(error)
        )


async def results_in(journal: Journal) -> dict[str, Result]:
    """The result of each call that some work had begun when it was cut off, by slot. A script's tells its writes."""
    results = await journal.results()
    for slot, name in journal.links().items():
        if slot not in results:
            script = await ScriptJournal.open(name, journal, slot)
            results[slot] = script.ending or _stopped("it was cut short.", await script.steps())
    return results


async def _list_as_held(waiting: WaitingRuns | None, journal: ScriptJournal) -> None:
    if waiting and journal.is_stored:
        await waiting.add(journal.name)


async def _stop(journal: ScriptJournal, reason: str) -> Result:
    """End a script for good, however far another copy of it gets meanwhile."""
    while not (result := journal.ending):
        try:
            await journal.end(result := _stopped(reason, await journal.steps()))
            break
        except Overtaken:
            await journal.go_back_to_store()
    return result


def _stopped(reason: str, steps: Sequence[Step]) -> Result:
    lines = [f"Error: the script was stopped: {reason}", *report.account(steps, is_complete=False)]
    return _result("\n".join(lines), steps, is_error=True)


def _result(text: str, steps: Sequence[Step], *, is_error: bool) -> Result:
    is_unknown = any(step.is_write and step.result.outcome_unknown for step in steps)
    return Result(text, is_error, ran=any(step.result.ran for step in steps), outcome_unknown=is_unknown)


def _writes(steps: Sequence[Step]) -> list[str]:
    return [step.asked.tool for step in steps if step.is_write and step.result.ran]
