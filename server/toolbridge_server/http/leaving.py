"""Cancels the work of a client that has gone."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from starlette.requests import ClientDisconnect
from starlette.types import Receive


@contextmanager
def until_client_leaves(receive: Receive) -> Iterator[None]:
    """Raises `ClientDisconnect` if it does. The request's body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    with anyio.CancelScope() as scope:
        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()
    if scope.cancelled_caught:
        raise ClientDisconnect
