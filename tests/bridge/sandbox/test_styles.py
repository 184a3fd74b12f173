"""The ways in which scripts are written."""

import pytest

pytestmark = pytest.mark.anyio

THREE = [{"i": 0}, {"i": 1}, {"i": 2}]
TOGETHER = {
    "arguments": "await asyncio.gather(shop__echo(i=0), shop__echo(i=1), shop__echo(i=2))",
    "no await": "asyncio.gather(*[shop__echo(i=i) for i in range(3)])",
    "generator": "await asyncio.gather(*(call_tool('shop__echo', {'i': i}) for i in range(3)))",
    "appended": """
        jobs = []
        for i in range(3):
            job = shop__echo(i=i)
            jobs.append(job)
        await asyncio.gather(*jobs)""",
    "sliced": "jobs = [shop__echo(i=i) for i in range(3)]\nawait asyncio.gather(*jobs[:5])",
    "dict": "jobs = {i: shop__echo(i=i) for i in range(3)}\nawait asyncio.gather(*jobs.values())",
    "partial": """
        jobs = [functools.partial(shop__echo, i=i) for i in range(3)]
        await asyncio.gather(*[job() for job in jobs])""",
    "tasks": "tasks = [asyncio.create_task(shop__echo(i=i)) for i in range(3)]\n[await t for t in tasks]",
    "as completed": "[await each for each in asyncio.as_completed([shop__echo(i=i) for i in range(3)])]",
    "wait": """
        done, _ = await asyncio.wait([asyncio.ensure_future(shop__echo(i=i)) for i in range(3)])
        sorted((task.result() for task in done), key=str)""",
    "time-outs": "await asyncio.gather(*[asyncio.wait_for(shop__echo(i=i), 0.001) for i in range(3)])",
    "threads": "await asyncio.gather(*[asyncio.to_thread(shop__echo, i=i) for i in range(3)])",
    "group": """
        from asyncio import TaskGroup, run
        async def main():
            async with TaskGroup() as group:
                tasks = [group.create_task(shop__echo(i=i)) for i in range(3)]
            return [task.result() for task in tasks]
        if __name__ == "__main__":
            run(main())""",
    "coroutines that do not await": """
        async def get(i):
            return shop__echo(i=i)
        await asyncio.gather(*map(get, range(3)))""",
    "coroutines that sleep": """
        async def get(i):
            await asyncio.sleep(0.1)
            return await shop__echo(i=i)
        asyncio.get_event_loop().run_until_complete(asyncio.gather(*map(get, range(3))))""",
    "passed to a helper": """
        async def limited(job, room=asyncio.Semaphore(5)):
            async with room:
                return await job
        await asyncio.gather(*[limited(shop__echo(i=i)) for i in range(3)])""",
    "passed one by one": """
        async def limited(most, *jobs):
            room = asyncio.Semaphore(most)
            async def one(job):
                async with room:
                    return await job
            return await asyncio.gather(*(one(job) for job in jobs))
        await limited(5, shop__echo(i=0), *[shop__echo(i=i) for i in (1, 2)])""",
    "unzipped": """
        keys, jobs = zip(*[(str(i), shop__echo(i=i)) for i in range(3)])
        await asyncio.gather(*jobs)""",
    "batched": """
        for some in itertools.batched([shop__echo(i=i) for i in range(3)], 5):
            got = await asyncio.gather(*some)
        got""",
    "chained": "await asyncio.gather(*itertools.chain([shop__echo(i=0)], (shop__echo(i=i) for i in (1, 2))))",
    "chosen": """
        jobs = []
        for i in range(3):
            if i == 0:
                job = shop__echo(i=0)
            elif i == 1:
                job = shop__echo(i=1)
            else:
                job = shop__echo(i=2)
            jobs.append(job)
        await asyncio.gather(*jobs)""",
    "returned": """
        def jobs():
            return [shop__echo(i=i) for i in range(3)]
        await asyncio.gather(*jobs())""",
    "polled": """
        all_ = asyncio.gather(*[shop__echo(i=i) for i in range(3)])
        while not all_.done():
            await asyncio.sleep(0.01)
        all_.result()""",
    "never awaited": """
        async def main():
            return await asyncio.gather(*[shop__echo(i=i) for i in range(3)])
        main()""",
}


@pytest.mark.parametrize("style", TOGETHER)
async def test_concurrent_calls_reach_the_host_as_one_batch(run, host, style):
    end = await run(TOGETHER[style])
    assert (end.error, end.value, end.warning, host.sizes) == (None, THREE, "", [3])


@pytest.mark.parametrize(
    "code",
    [
        "shop__echo(i=1)['i']",
        "(await shop__echo(i=1))['i']",
        "await shop__echo(i=1)['i']",
        "shop__echo({'i': 1})['i']",
        "call_tool(name='shop__echo', arguments={'i': 1})['i']",
        "def get():\n    return await shop__echo(i=1)\nget()['i']",
        "def get():\n    return shop__echo(i=1)\n(await get())['i']",
        "await asyncio.sleep(0)\nasyncio.run(shop__echo(i=1))['i']",
        "try:\n    return shop__echo(i=1)['i']\nexcept:\n    return 2",
        "```python\nshop__echo(i=1)['i']\n```",
        "result = shop__echo(i=1)\nresult('res_1')['rows'][0]",
        "from concurrent.futures import *\nwith ThreadPoolExecutor(4) as pool:\n"
        "    rows = list(pool.map(lambda i: shop__echo(i=i), [1]))\nrows[0]['i']",
    ],
)
async def test_one_call_runs_once_however_it_is_written(run, host, code):
    end = await run(code)
    assert (end.error, end.value, host.batches) == (None, 1, [[("shop__echo", {"i": 1})]])


async def test_a_name_can_hold_results_and_later_coroutines(run, host):
    end = await run("""
        tasks = [shop__echo(i=i) for i in range(2)]
        tasks = [shop__echo(i=task["i"] + 1) for task in tasks]
        await asyncio.gather(*tasks)""")
    assert (end.value, host.sizes) == ([{"i": 1}, {"i": 2}], [1, 1, 2])


async def test_a_semaphore_bounds_each_batch(run, host):
    await run("""
        room = asyncio.Semaphore(4)
        async def get(i):
            async with room:
                return await shop__echo(i=i)
        await asyncio.gather(*map(get, range(10)))""")
    assert host.sizes == [4, 4, 2]


async def test_tasks_that_do_not_await_lose_no_addition(run):
    end = await run("""
        total = 0
        async def add(i):
            global total
            total += shop__echo(i=i)["i"]
        await asyncio.gather(*map(add, range(5)))
        total""")
    assert end.value == 10


@pytest.mark.parametrize("get", ["shop__echo", "lambda **given: shop__echo(**given)"])
async def test_gather_can_return_failures(run, get):
    end = await run(f"""
        get = {get}
        both = await asyncio.gather(get(fail=True), get(i=1), return_exceptions=True)
        [str(each) if isinstance(each, ToolError) else each for each in both]""")
    assert end.value == ["It failed.", {"i": 1}]


async def test_tasks_that_asyncio_run_leaves_make_no_more_calls(run, host):
    await run("""
        async def twice():
            await asyncio.sleep(1)
            await shop__echo(late=True)
        async def main():
            await asyncio.gather(shop__echo(fail=True), twice())
        try:
            asyncio.run(main())
        except ToolError:
            await asyncio.sleep(2)""")
    assert host.batches == [[("shop__echo", {"fail": True})]]


async def test_a_task_that_is_never_awaited_still_runs(run, host):
    await run("task = asyncio.create_task(shop__echo(i=1))")
    assert host.sizes == [1]


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("for i in range(3): save(i)", "save (3 calls)"),
        ("kept = [save(i) for i in range(2)]", "save (2 calls)"),
        ("import warnings\nwarnings.simplefilter('ignore')\nsave(1)\nsys.exit()", "save"),
        (
            "jobs = [shop__echo(i=i) for i in range(2)]\nawait asyncio.gather(*jobs[:0])",
            "shop__echo (2 calls)",
        ),
    ],
)
async def test_a_coroutine_that_is_never_awaited_is_told_of(run, host, code, named):
    end = await run(f"async def save(i): shop__echo(i=i)\n{code}\n'Saved.'")
    assert (end.error, end.warning, host.batches) == (None, f"Never awaited, so not run: {named}.", [])


async def test_a_function_that_is_also_called_for_its_values_gives_values(run):
    code = "def rows(): return [shop__echo(i=1)]\nawait asyncio.gather(*rows())\nrows()[0]['i']"
    assert (await run(code)).value == 1


async def test_a_decimal_keeps_its_value(run):
    code = "from decimal import Decimal as D\nshop__echo(n=[D(2**60 + 1), D('0.10'), D(1) / 3])['n']"
    assert (await run(code)).value == [2**60 + 1, 0.1, 1 / 3]


async def test_a_tool_that_is_named_like_a_function_of_python_does_not_hide_it(run, host):
    code = "keys = list(await list(path='a'))\nprint(isinstance(keys, list), keys)"
    end = await run(code, names=("list", "print"))
    assert (end.printed, host.batches) == ("True ['path']\n", [[("list", {"path": "a"})]])


async def test_a_tool_is_reached_by_its_python_name_and_by_its_own(run, host):
    await run("my_crm__add_note(); call_tool('my-crm__add.note'); call_tool('my_crm__add_note', {})")
    assert host.batches == [[("my-crm__add.note", {})]] * 3


async def test_two_tools_never_share_a_function(run, host):
    end = await run("a__b_c()", names=["a__b-c", "a__b.c"])
    assert "NameError" in end.error.message and not host.batches


async def test_arguments_are_taken_as_they_were_at_the_call(run, host):
    await run("""
        import datetime, decimal
        tags, jobs = [], []
        for tag in "ab":
            tags.append(tag)
            jobs.append(shop__echo(self=tags, day=datetime.date(2027, 1, 4), sum=decimal.Decimal("1.5")))
        await asyncio.gather(*jobs)""")
    rest = {"day": "2027-01-04", "sum": 1.5}
    assert [given for _, given in host.batches[0]] == [{"self": ["a"]} | rest, {"self": ["a", "b"]} | rest]


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 1", None),
        ("collections.Counter('aab')", {"a": 2, "b": 1}),
        ("{1}, (2,), 10**30, 'я\\0😀'", [[1], [2], 10**30, "я\0😀"]),
        ("{(1, 2): float('nan')}", "{(1, 2): nan}"),
        ("itertools.count()", "count(0)"),
        ("import dataclasses\n@dataclasses.dataclass\nclass Row:\n    n: 'int'\nRow(1)", {"n": 1}),
        ("import sys\nsys.exit(0)\n1", None),
    ],
)
async def test_the_last_value_comes_back_as_json(run, code, value):
    end = await run(code)
    assert (end.error, end.value) == (None, value)


async def test_the_pure_standard_library_is_there(run):
    end = await run("""
        import bisect, calendar, difflib, fractions, graphlib, heapq, html.parser, ipaddress, textwrap, tomllib
        import email.message, gzip, hashlib, logging, sqlite3, urllib.parse, xml.etree.ElementTree as xml
        from datetime import datetime
        from zoneinfo import ZoneInfo
        logging.warning("logged")
        [
            datetime.strptime("4 July 2027", "%d %B %Y").replace(tzinfo=ZoneInfo("Europe/Kyiv")),
            sqlite3.connect(":memory:").execute("select 1 + 1").fetchone(),
            gzip.decompress(gzip.compress("я\\N{BULLET}".encode("cp1251"))).hex(),
            hashlib.sha256().hexdigest()[:4],
            xml.fromstring("<a/>").tag,
        ]""")
    assert end.value == ["2027-07-04T00:00:00+03:00", [2], "ff95", "e3b0", "a"]
    assert end.printed == "WARNING:root:logged\n"


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("import pandas as pd", "lists of dicts"),
        ("from numpy.linalg import norm", "statistics"),
        ("import requests", "no network"),
        ("from tools import shop__echo", "need no import"),
        ("open('out.csv', 'w')", "io.StringIO"),
        ("import subprocess; subprocess.run(['ls'])", "cannot start programs"),
        ("os.environ['TOKEN']", "no environment"),
        ("input()", "Put the value in the code"),
        ("import queue; queue.Queue().get()", "Use asyncio"),
        ("shop__ecko()", "Did you mean shop__echo?"),
        ("shop.echo()", "Did you mean shop__echo?"),
        ("datetime.now()", "from datetime import datetime"),
        ("shop__echo(1)", "keyword arguments only"),
        ("shop__echo(from='a')", '**{"from": value}'),
        ("shop__echo(data=b'')", "base64"),
        ("import decimal; shop__echo(sum=decimal.Decimal('1.000000000000000001'))", "pass str()"),
        ("read_resource(uri='a:b')", 'call_tool("read_resource"'),
        ("json.loads(shop__echo())", "drop json.loads"),
        ("json.loads('Not found')", "begins 'Not found'"),
        ("'{}'['rows']", "json.loads"),
        ("await shop__echo(fail=True)", "ToolError: It failed."),
        ("result('res_2')", "ToolError: No such result."),
        ("sys.exit('No rows.')", "No rows."),
    ],
)
async def test_an_error_names_its_line_and_the_way_round(run, code, told):
    end = await run(f"print('before')\n{code}\nprint('after')")
    assert told in end.error.message
    assert (end.error.line, end.error.source) == (2, code)
    assert end.printed == ("" if "SyntaxError" in end.error.message else "before\n")


async def test_a_failure_in_a_task_group_is_told_with_its_own_line(run):
    end = await run("""
        async def get():
            await shop__echo(fail=True)
        async with asyncio.TaskGroup() as group:
            group.create_task(get())""")
    assert (end.error.message, end.error.line) == ("ToolError: It failed.", 2)


async def test_a_failure_of_a_gathered_call_is_told_with_the_line_of_the_gather(run):
    end = await run("x = 1\nasyncio.gather(shop__echo(), shop__echo(fail=True))")
    assert (end.error.message, end.error.line) == ("ToolError: It failed.", 2)
