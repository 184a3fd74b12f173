"""Tells a user who waits what is going on. The ranker's first run over thousands of tools takes many seconds."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text

from toolbridge.selection import Selector

_EVERY_S = 0.5


def spinner(doing: str) -> Status:
    """On a terminal only, and gone afterwards."""
    return Console(stderr=True, quiet=not Console(stderr=True).is_interactive).status(doing)


@contextmanager
def following(selector: Selector, show: Callable[[str], object]) -> Iterator[None]:
    """Call `show` whenever the ranker's slow work has moved on."""

    async def follow() -> None:
        shown = None
        while True:
            await asyncio.sleep(_EVERY_S)
            if (activity := selector.activity) and activity != shown:
                show(shown := activity)

    task = asyncio.create_task(follow())
    try:
        yield
    finally:
        task.cancel()


@contextmanager
def ranking_spinner(selector: Selector) -> Iterator[None]:
    with spinner("ranking") as status, following(selector, lambda doing: status.update(Text(doing))):
        yield
