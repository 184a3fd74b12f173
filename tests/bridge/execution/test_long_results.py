"""A result that is stored in parts reads and searches as one text."""

import asyncio
import re

import pytest

from toolbridge.core.caller import Caller
from toolbridge.execution.long_results import LongResults
from toolbridge.store.sqlite import SqliteStore

pytestmark = [pytest.mark.anyio, pytest.mark.pure]
PART = 2**16


@pytest.fixture
async def results(tmp_path):
    store = SqliteStore(str(tmp_path / "store.db"), 600)
    yield LongResults(store, Caller(), 8000)
    await store.close()


async def kept(results, text):
    return re.search(r"res_\w+", await results.stub(text))[0]


async def test_pages_join_up_to_the_whole(results):
    text, read = "".join(f"{number} é€😀 " for number in range(30_000)), ""
    result_id = await kept(results, text)
    while len(read) < len(text):
        read += (await results.read(result_id, len(read), "")).text.partition("\n[Cut here")[0]
    assert read == text


@pytest.mark.parametrize("at", [PART - 6, PART - 5, PART - 1, PART, 2 * PART - 3])
async def test_a_match_is_found_once_wherever_the_parts_meet(results, at):
    found = await results.read(await kept(results, "İ" * at + "NeedLe" + "." * PART), 0, "needle")
    assert found.text == f"[offset {at - 150}] {'İ' * 150}NeedLe{'.' * 150}"


async def test_a_search_of_a_huge_result_lets_other_work_run(results):
    result_id = await kept(results, "some words " * 1_000_000)
    search, turns = asyncio.create_task(results.read(result_id, 0, "needle")), 0
    while not search.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns > 100 and "does not contain" in search.result().text
