"""A list without end is cut."""

import asyncio
import itertools

import pytest

from toolbridge.servers.listing import read_pages

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    ("per_page", "size", "kept"), [(0, 0, 0), (1, 0, 10_000), (3000, 0, 50_000), (1, 2**20, 64)]
)
def test_an_endless_list_is_cut_by_pages_entries_or_size(per_page, size, kept, caplog):
    numbers = itertools.count()

    async def fetch(params):
        tools = [{"name": f"t{next(numbers)}", "description": "x" * size} for _ in range(per_page)]
        return {"tools": tools, "nextCursor": str(next(numbers))}

    assert len(asyncio.run(read_pages("endless", "tools", fetch))) == kept
    assert "server endless lists too many tools" in caplog.text
