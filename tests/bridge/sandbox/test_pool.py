import asyncio
import importlib.metadata
import shutil
import sys

import platformdirs
import psutil
import pytest

from support.script_host import EchoHost
from toolbridge.sandbox import Limits, Sandbox, component

pytestmark = pytest.mark.anyio


def workers():
    found = []
    for child in psutil.Process().children():
        try:
            found += [child] if "toolbridge.sandbox.worker" in child.cmdline() else []
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.fixture
async def sandbox():
    sandbox = Sandbox(idle_s=0.2)
    yield sandbox
    await sandbox.close()
    assert not workers()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


async def test_a_worker_runs_only_around_a_script(sandbox, run):
    assert sandbox.is_available and not workers()
    await run("1")
    assert len(workers()) == 1
    await until(lambda: not workers())


async def test_a_worker_is_given_no_secret(run, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "made-up")
    await run("1")
    assert "PROVIDER_KEY" not in workers()[0].environ()


async def test_a_killed_worker_ends_its_script_only(run):
    class Killing(EchoHost):
        async def calls(self, batch):
            [worker] = workers()
            worker.kill()
            await until(lambda: not workers())
            return [None]

    end = await run("print('started'); shop__echo()", host=Killing())
    assert (end.printed, end.error.cause) == ("started\n", "crash")
    assert (await run("1 + 1")).value == 2


async def test_a_cancelled_script_takes_its_worker_with_it(run, host):
    script = asyncio.create_task(run("shop__echo()\nwhile True: pass", cpu_s=600))
    await until(lambda: host.batches)
    script.cancel()
    await until(lambda: not workers())


async def test_without_wasmtime_a_script_is_told_why(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    end = await run("1")
    assert end.error.cause == "unavailable"
    assert "wasmtime is not installed" in end.error.message


async def test_without_a_component_or_its_builder_scripts_are_unavailable(sandbox, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "componentize_py", None)
    monkeypatch.setattr(component, "HERE", tmp_path)
    assert "was not built" in sandbox.why_unavailable


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
async def test_damaged_native_code_is_made_again(run, monkeypatch, tmp_path):
    await run("1")
    folder = tmp_path / "toolbridge/sandbox"
    folder.mkdir(0o700, parents=True)
    name = component.file_name()
    for built in platformdirs.user_cache_path("toolbridge").glob(f"sandbox/{name}"):
        shutil.copy(built, folder)
    damaged = folder / name.replace(
        component.SUFFIX, f"-wasmtime-{importlib.metadata.version('wasmtime')}.cwasm"
    )
    damaged.write_bytes(b"cut short")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fresh = Sandbox()
    end = await fresh.run("1 + 1", [], EchoHost(), Limits(), seed="")
    await fresh.close()
    assert end.value == 2
    assert damaged.stat().st_size > 1_000_000
