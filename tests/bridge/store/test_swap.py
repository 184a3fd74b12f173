import asyncio
from contextlib import ExitStack

import pytest

from support.programs import redis_server
from toolbridge.config import Config
from toolbridge.store import Entry, open_store


@pytest.mark.anyio
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_of_many_swaps_from_one_value_one_wins_and_its_owner_can_be_forgotten(kind, tmp_path):
    with ExitStack() as stack:
        place = stack.enter_context(redis_server()) if kind == "redis" else str(tmp_path / "store.db")
        one, two = stores = [open_store(Config(store=place)) for _ in range(2)]
        assert not await one.swap(Entry("k", "", b"x"), b"")
        assert await one.swap(Entry("k", "", b"", owner="alice"), None)
        assert not await two.swap(Entry("k", "", b"x"), None)
        entries = [Entry("k", "", bytes([0, number]), owner="alice") for number in range(8)]
        won = await asyncio.gather(
            *(store.swap(each, b"") for store, each in zip(stores * 4, entries, strict=True))
        )
        assert won.count(True) == 1
        assert await two.read(["k"]) == [{"": entries[won.index(True)].value}]
        await one.forget("alice")
        assert await two.read(["k"]) == [{}]
        await asyncio.gather(one.close(), two.close())
