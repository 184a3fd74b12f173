import asyncio
import select
import socket

import pytest

from support.script_host import EchoHost

pytestmark = pytest.mark.anyio

ENDLESS = "while True:\n    try:\n        while True: pass\n    except BaseException: pass"


@pytest.mark.parametrize(
    ("code", "limits", "cause", "told"),
    [
        (ENDLESS, {"cpu_s": 0.5}, "cpu", "0.5 s of CPU"),
        ("re.match('(a+)+$', 'a' * 99 + 'b')", {"cpu_s": 0.5}, "cpu", "0.5 s of CPU"),
        ("time.sleep(601)", {}, "time", "600 s in all"),
        ("while True: await asyncio.sleep(100)", {}, "time", "600 s in all"),
        ("'x' * 10**9", {}, "memory", "256 MB"),
        ("rows = []\nwhile True: rows.append({'n': str(len(rows))})", {"memory_mb": 64}, "memory", "64 MB"),
        ("while True: print('x')", {"printed_characters": 1000}, "output", "1,000 characters"),
        ("shop__echo(text='x' * 34_000_000)", {}, "output", "32 MB"),
        ("def f(): f()\nf()", {}, "recursion", "base case"),
        ("json.loads('[' * 200_000)", {}, "recursion", "nested"),
        ("os.abort()", {}, "crash", "crashed"),
    ],
)
async def test_a_limit_ends_only_that_script_and_keeps_what_it_printed(run, code, limits, cause, told):
    end = await run(f"print('started')\n{code}", **limits)
    assert end.error.cause == cause
    assert told in end.error.message
    assert end.printed.startswith("started\n") and len(end.printed) <= 1000
    assert (await run("1 + 1")).value == 2


async def test_a_memory_limit_below_the_interpreters_own_size_is_named(run):
    assert (await run("1", memory_mb=1)).error.cause == "memory"


async def test_an_endless_loop_holds_up_no_other_script(run, host):
    endless = asyncio.create_task(run(f"shop__echo()\n{ENDLESS}", cpu_s=600))
    while not host.batches:
        await asyncio.sleep(0.01)
    assert (await run("1 + 1")).value == 2
    assert not endless.done()
    endless.cancel()


async def test_waiting_for_the_host_counts_in_all_but_not_as_cpu(run):
    class Silent(EchoHost):
        async def calls(self, batch):
            await asyncio.Event().wait()

    assert (await run("shop__echo()", host=Silent(), cpu_s=0.5, total_s=1)).error.cause == "time"


@pytest.mark.parametrize("error", [PermissionError("refused"), TimeoutError("the host's own")])
async def test_what_the_host_raises_cannot_be_caught(run, error):
    class Refusing(EchoHost):
        async def calls(self, batch):
            await super().calls(batch)
            raise error

    host = Refusing()
    with pytest.raises(type(error)) as raised:
        await run("try:\n    shop__echo()\nfinally:\n    shop__echo(again=True)", host=host)
    assert (raised.value, host.sizes) == (error, [1])


@pytest.mark.parametrize("question", ['{"calls":[[1,{}]]}', '{"calls":[["a",[]]]}', '{"result":1}', "[]"])
async def test_a_malformed_question_never_reaches_the_host(run, host, question):
    end = await run(f"import wit_world; wit_world.ask({question!r})")
    assert (end.error.cause, host.batches) == ("crash", [])


async def test_there_are_no_files_and_no_environment(run, tmp_path):
    (tmp_path / "note").write_text("private")
    for code in (
        f"open('{tmp_path}/note')",
        f"open('{tmp_path}/new', 'w')",
        "os.listdir('/')",
        "os.listdir()",
    ):
        assert "no files" in (await run(code)).error.message
    assert [path.name for path in tmp_path.iterdir()] == ["note"]
    assert (await run("dict(os.environ)")).value == {}


async def test_sockets_are_shut(run):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        for code in (
            f"socket.socket().connect({tcp.getsockname()})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "socket.socket().bind(('127.0.0.1', 0))",
            f"urllib.request.urlopen('http://127.0.0.1:{tcp.getsockname()[1]}')",
            f"await asyncio.open_connection(*{tcp.getsockname()})",
        ):
            assert "no network" in (await run(f"import socket, urllib.request\n{code}")).error.message, code
        assert select.select([tcp, udp], [], [], 0)[0] == []


async def test_many_rows_fit_the_default_limits(run):
    class Large(EchoHost):
        async def calls(self, batch):
            return [[{"id": n, "name": f"customer {n}", "total": n / 4} for n in range(100_000)]]

    assert (await run("sum(row['id'] for row in shop__echo())", host=Large())).value == sum(range(100_000))
