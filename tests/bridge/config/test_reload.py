"""Each way of saving a config is noticed. `servers/test_supervision.py` has what a reload does to servers."""

import asyncio
import json
import os

import pytest

from toolbridge.config.watching import watch_config

pytestmark = [pytest.mark.anyio, pytest.mark.pure]


def rounds(number):
    return json.dumps({"loop": {"max_rounds": number}})


@pytest.fixture
async def watch():
    """Watches a file that was saved long ago. Gives a function that waits for the next `max_rounds`."""
    applied, tasks = asyncio.Queue(), []

    async def next_version():
        return (await asyncio.wait_for(applied.get(), 60)).loop.max_rounds

    async def watch(path, *, is_old=True):
        if is_old:
            os.utime(path, (0, 0))
        tasks.append(asyncio.create_task(watch_config(path, applied.put_nowait)))
        await asyncio.sleep(0)
        return next_version

    yield watch
    for task in tasks:
        task.cancel()


async def logged(caplog, text):
    async with asyncio.timeout(60):
        while text not in caplog.text:
            await asyncio.sleep(0.05)


async def test_a_file_that_is_written_over_renamed_over_or_linked_anew_is_reloaded(save, watch):
    path = save(rounds(1))
    next_version = await watch(path)
    save(rounds(2))
    assert await next_version() == 2
    save(rounds(3), "draft").replace(path)
    assert await next_version() == 3
    path.with_name("link").symlink_to(save(rounds(4), "mounted/toolbridge.json"))
    path.with_name("link").replace(path)
    assert await next_version() == 4


async def test_a_broken_or_missing_file_is_reported_and_the_next_good_one_is_taken(save, watch, caplog):
    path = save(rounds(1))
    next_version = await watch(path)
    save('{\n"loop": oops}')
    await logged(caplog, f"keeping the last good config: {path}: is not valid JSON")
    path.unlink()
    await logged(caplog, f"keeping the last good config: {path}: cannot be read")
    save(rounds(2))
    assert await next_version() == 2


async def test_a_save_while_the_bridge_was_starting_is_not_missed(save, watch):
    next_version = await watch(save(rounds(2)), is_old=False)
    assert await next_version() == 2
