"""One script's run, from the bridge's side: it answers what the worker asks, and believes none of it unchecked."""

import asyncio
import dataclasses
import logging
import re
import time
from collections.abc import Iterable
from typing import Any

from toolbridge.core.json import dumps, loads
from toolbridge.sandbox import frames
from toolbridge.sandbox.interface import Cause, Failure, Host, Limits, ScriptEnd, ScriptError
from toolbridge.sandbox.names import functions
from toolbridge.sandbox.process import LARGEST_FRAME_MB, WorkerProcess

log = logging.getLogger(__name__)

_MESSAGES: dict[Cause, str] = {
    "cpu": "The script used up its {cpu_s:g} s of CPU time. Look for an endless loop, or do less in one script.",
    "time": "The script would pass its limit of {total_s:g} s in all. Sleep less, or do less in one script.",
    "memory": "The script used up its {memory_mb} MB of memory. Work through the data in pages, and keep less.",
    "output": (
        "The script gave out too much: it may print {printed_characters:,} characters, and its value or a "
        f"batch of calls may take {LARGEST_FRAME_MB} MB. Print a summary, or send the data in parts."
    ),
    "recursion": "RecursionError: calls or data are nested too deeply. Look for a missing base case, or use a loop.",
    "crash": "The sandbox crashed while it ran the script.",
}
_STOPS: dict[Cause, str] = {
    "cpu": "^cpu$",
    "time": "^time$",
    "output": "^output$",
    "recursion": "call stack exhausted",
    "memory": "memory minimum size|alloc_error",
}
_LONGEST_SOURCE = 300
_LONGEST_WARNING = 500


class _Stop(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class ScriptRun:
    """Takes one script through a worker to its end."""

    def __init__(self, worker: WorkerProcess, code: str, host: Host, limits: Limits) -> None:
        self._worker, self._code, self._host, self._limits = worker, code, host, limits
        self._printed: list[str] = []
        self._room = limits.printed_characters
        self._started = time.monotonic()
        self._slept = 0.0
        self.left_worker_ready = False
        """Whether the worker can take another script."""

    async def to_end(self, names: Iterable[str], seed: str) -> ScriptEnd:
        job = {"code": self._code, "functions": functions(names), "seed": seed}
        self._worker.send(frames.JOB, dumps(job | dataclasses.asdict(self._limits)))
        try:
            async with asyncio.timeout(self._limits.total_s) as timer:
                return await self._converse()
        except TimeoutError:
            if not timer.expired():
                raise
            return self._failed("time")
        except _Stop as stop:
            return self._failed(stop.cause)

    async def _converse(self) -> ScriptEnd:
        while True:
            kind, data = await self._worker.receive()
            if kind == frames.PRINTED:
                self._print(data.decode())
            elif kind == frames.QUESTION:
                self._worker.send(frames.ANSWER, dumps(await self._answer(_parse(data))))
            elif kind == frames.END:
                self.left_worker_ready = True
                return self._ended(_parse(data))
            else:
                raise _Stop(_cause_of(data.decode()))

    def _print(self, text: str) -> None:
        self._printed.append(text[: self._room])
        self._room -= len(text)
        if self._room < 0:
            raise _Stop("output")

    async def _answer(self, question: Any) -> object:
        match question:
            case {"calls": list(batch)} if all(map(_is_call, batch)):
                return [_packed(answer) for answer in await self._host.calls([tuple(call) for call in batch])]
            case {"result": str(result_id)}:
                return _packed(await self._host.result(result_id))
            case {"now": True}:
                return await self._host.now()
            case {"sleep": float(seconds)} if seconds > 0:
                # The sum counts even if the host does not really wait, as when it runs a script again.
                if max(self._slept, time.monotonic() - self._started) + seconds > self._limits.total_s:
                    raise _Stop("time")
                self._slept += seconds
                await self._host.sleep(seconds)
                return None
        raise _Stop("crash")

    def _ended(self, end: Any) -> ScriptEnd:
        match end:
            case {"value": value, "warning": str(warning)}:
                return ScriptEnd("".join(self._printed), value, warning=warning[:_LONGEST_WARNING])
            case {"error": {"cause": "exception", "message": str(message), "line": int() | None as line}}:
                return self._failed("exception", line, message)
            case {"error": {"cause": "memory" | "recursion" as cause, "line": int() | None as line}}:
                return self._failed(cause, line)
        return self._failed("crash")

    def _failed(self, cause: Cause, line: int | None = None, message: str | None = None) -> ScriptEnd:
        if message is None:
            message = _MESSAGES[cause].format_map(dataclasses.asdict(self._limits))
        lines = re.split(r"\r\n?|\n", self._code)
        source = lines[line - 1].strip()[:_LONGEST_SOURCE] if line and 0 < line <= len(lines) else ""
        return ScriptEnd("".join(self._printed), error=ScriptError(cause, message, line, source))


def _cause_of(reason: str) -> Cause:
    """A worker stops for a limit, which it names, or in the words of wasmtime's trap."""
    for cause, pattern in _STOPS.items():
        if re.search(pattern, reason):
            return cause
    log.warning("a script's worker crashed: %s", reason.rpartition("Caused by:")[2].strip()[:300])
    return "crash"


def _parse(data: bytes) -> Any:
    try:
        return loads(data)
    except ValueError:
        # The guest writes sound JSON, but may nest it deeper than the bridge reads.
        raise _Stop("recursion") from None


def _is_call(call: object) -> bool:
    return isinstance(call, list) and [*map(type, call)] == [str, dict]


def _packed(answer: object) -> dict[str, object]:
    return {"failure": answer.message} if isinstance(answer, Failure) else {"value": answer}
