"""A held script goes on by running again, so a run must depend only on its seed and its host."""

import pytest

from support.script_host import NOW, EchoHost

pytestmark = pytest.mark.anyio

CHANCE = """
    import secrets, sqlite3, uuid
    [
        random.random(), random.Random().random(), random.SystemRandom().random(), secrets.token_hex(),
        uuid.uuid4(), uuid.uuid7(), os.urandom(8).hex(),
        sqlite3.connect(":memory:").execute("select random()").fetchone(),
    ]"""


async def test_chance_follows_the_seed(run):
    first, again, other = [(await run(CHANCE, seed=seed)).value for seed in "aab"]
    assert first == again
    # SQLite takes its seed from the clock.
    assert all(one != two for one, two in zip(first[:-1], other[:-1], strict=True))


async def test_sets_and_tasks_keep_their_order(run):
    code = """
        async def get(word):
            return await shop__echo(word=word)
        done, _ = await asyncio.wait({asyncio.create_task(get(word)) for word in set("abcdefghijk")})
        [task.result() for task in done]"""
    hosts = EchoHost(), EchoHost()
    first = await run(code, host=hosts[0])
    again = await run(code, host=hosts[1], names=["shop__echo", *(f"new__tool{n}" for n in range(99))])
    assert len(first.value) == 11
    assert (first, hosts[0].batches) == (again, hosts[1].batches)


async def test_every_clock_is_the_hosts(run):
    end = await run("""
        from datetime import datetime
        [time.time(), time.monotonic(), time.perf_counter(), time.process_time(), datetime.now().timestamp()]""")
    assert end.value == pytest.approx([NOW] * 5, abs=0.01)


async def test_the_host_is_asked_the_time_once_between_calls(run, host):
    await run("shop__echo()")
    assert host.clock_reads == 0
    end = await run("""
        start = time.time()
        while time.time() < start + 0.1:
            pass
        shop__echo()
        time.time() > start + 0.1""")
    assert (end.value, host.clock_reads) == (True, 2)


async def test_sleeping_moves_the_clock_even_if_the_host_does_not_wait(run, host):
    end = await run(
        "start = time.time(); time.sleep(60); await asyncio.sleep(30); round(time.time() - start)"
    )
    assert (end.value, host.sleeps) == (90, [60, 30])


async def test_nothing_is_left_for_the_next_script(run):
    await run("import builtins; builtins.secret = json.secret = 1")
    assert (await run("import builtins; hasattr(builtins, 'secret'), hasattr(json, 'secret')")).value == [
        False
    ] * 2


async def test_every_build_hashes_text_alike(run):
    assert (await run("sys.flags.hash_randomization, hash('a')")).value == [0, -468864544]
