"""The program that runs scripts under wasmtime, one after another, each in a new instance of the component.

    python -m toolbridge.sandbox.worker compile COMPONENT COMPILED
    python -m toolbridge.sandbox.worker serve COMPILED

Once it is ready it reads a job, writes what the script prints and asks, reads each answer, and writes the end.
"""

import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import wasmtime
from wasmtime import component

from toolbridge.sandbox.frames import END, HEADER, PRINTED, QUESTION, READY, STOPPED, frame

# The most that wasmtime allows.
_WASM_STACK_BYTES = 2 << 20
_WATCH_INTERVAL_S = 0.05
# Each reading moves the clock on, so that a loop which waits for it comes to an end.
_TICK_NS = 100_000


class Pipe:
    """The worker's end of the line to the bridge."""

    def __init__(self) -> None:
        self._writing = threading.Lock()

    def send(self, kind: bytes, text: str) -> None:
        with self._writing:
            sys.stdout.buffer.write(frame(kind, text.encode()))
            sys.stdout.buffer.flush()

    def receive(self) -> str:
        header = sys.stdin.buffer.read(HEADER.size)
        if len(header) < HEADER.size:
            os._exit(0)
        return sys.stdin.buffer.read(HEADER.unpack(header)[1]).decode()


class Run:
    """One script's view of the world. Time and chance come from the host and the seed, so it can be repeated."""

    def __init__(self, pipe: Pipe, job: dict[str, Any]) -> None:
        self._pipe = pipe
        self._random = random.Random(f"bytes of {job['seed']}")
        self._cpu_deadline = time.process_time() + job["cpu_s"]
        self._deadline = time.monotonic() + job["total_s"]
        self._now_ns = 0
        self._clock_is_stale = True

    def exceeded_limit(self) -> str | None:
        if time.process_time() > self._cpu_deadline:
            return "cpu"
        return "time" if time.monotonic() > self._deadline else None

    def ask(self, question: str) -> str:
        if question.startswith('{"sleep"'):
            self._now_ns += int(json.loads(question)["sleep"] * 1e9)
        elif question.startswith('{"calls"'):
            self._clock_is_stale = True
        self._pipe.send(QUESTION, question)
        return self._pipe.receive()

    def now_ns(self) -> int:
        if self._clock_is_stale:
            self._now_ns = max(self._now_ns, int(float(self.ask('{"now":true}')) * 1e9))
            self._clock_is_stale = False
        self._now_ns += _TICK_NS
        return self._now_ns

    def random_bytes(self, count: int) -> bytes:
        return self._random.randbytes(count)


class Worker:
    """Runs jobs until its input is closed."""

    def __init__(self, compiled: str) -> None:
        self._pipe = Pipe()
        self._engine = _engine()
        self._component = component.Component.deserialize_file(self._engine, compiled)
        self._linker = self._link()
        self._run: Run
        self._running = threading.Event()
        # A script either ends or is stopped. If it did both, the next one would be told that it was stopped.
        self._ending = threading.Lock()

    def serve(self) -> NoReturn:
        # Guest code runs on the calling thread's stack, and the main thread's is small on some systems.
        threading.stack_size(4 * _WASM_STACK_BYTES)
        threading.Thread(target=self._run_jobs, daemon=True).start()
        try:
            while self._running.wait():
                # Ending the process stops a script wherever it is, and costs the running code nothing.
                with self._ending:
                    if self._running.is_set() and (cause := self._run.exceeded_limit()):
                        self._pipe.send(STOPPED, cause)
                        os._exit(1)
                time.sleep(_WATCH_INTERVAL_S)
        finally:
            os._exit(1)

    def _run_jobs(self) -> None:
        try:
            self._pipe.send(READY, "")
            while True:
                self._run_job(self._pipe.receive())
        except Exception as error:
            self._pipe.send(STOPPED, str(error))
        finally:
            os._exit(1)

    def _run_job(self, text: str) -> None:
        job = json.loads(text)
        self._run = Run(self._pipe, job)
        self._running.set()
        with wasmtime.Store(self._engine) as store:
            # An empty configuration grants no folder, address or variable.
            store.set_wasi(wasmtime.WasiConfig())
            store.set_limits(memory_size=job["memory_mb"] << 20)
            run = self._linker.instantiate(store, self._component).get_func(store, "run")
            assert run
            end = run(store, text)
            with self._ending:
                self._running.clear()
            self._pipe.send(END, end)

    def _link(self) -> component.Linker:
        # An interface can be replaced only as a whole.
        replaced: dict[str, dict[str, Callable[..., object]]] = {
            "wasi:clocks/wall-clock": {
                "now": lambda _: _as_date(self._run.now_ns()),
                "resolution": lambda _: _as_date(_TICK_NS),
            },
            "wasi:clocks/monotonic-clock": {
                "now": lambda _: self._run.now_ns(),
                "resolution": lambda _: _TICK_NS,
                "subscribe-duration": _refuse_to_wait,
                "subscribe-instant": _refuse_to_wait,
            },
            "wasi:random/random": {"get-random-bytes": lambda _, count: self._run.random_bytes(count)},
        }
        linker = component.Linker(self._engine)
        linker.add_wasip2()
        linker.allow_shadowing = True
        with linker.root() as root:
            root.add_func("ask", lambda _, question: self._run.ask(question))
            root.add_func("write", lambda _, text: self._pipe.send(PRINTED, text))
            for name in self._component.type.imports(self._engine):
                if functions := replaced.get(name.partition("@")[0]):
                    with root.add_instance(name) as instance:
                        for function, body in functions.items():
                            instance.add_func(function, body)
        return linker


def _as_date(nanoseconds: int) -> component.Record:
    record = component.Record()
    vars(record).update(seconds=nanoseconds // 10**9, nanoseconds=nanoseconds % 10**9)
    return record


def _refuse_to_wait(*_: object) -> NoReturn:
    raise RuntimeError("the guest tried to wait without its host")


def _engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.max_wasm_stack = _WASM_STACK_BYTES
    return wasmtime.Engine(config)


def _compile(source: str, target: str) -> None:
    from toolbridge.sandbox.component import read

    Path(target).write_bytes(component.Component(_engine(), read(Path(source))).serialize())


if __name__ == "__main__":
    if sys.platform != "win32":
        # On a busy machine the bridge's other requests come first.
        os.nice(5)
    if sys.argv[1] == "compile":
        _compile(*sys.argv[2:])
    else:
        try:
            Worker(sys.argv[2]).serve()
        except wasmtime.WasmtimeError as error:
            Pipe().send(STOPPED, str(error))
