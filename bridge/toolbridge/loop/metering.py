"""Counts the tokens of one model request against its caller's limit, however the request ends."""

from collections.abc import Awaitable, Callable

import anyio

from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tokens import read_usage
from toolbridge.dialects.base import Reply
from toolbridge.execution.limits import Allowance
from toolbridge.upstreams.upstream import Upstream, estimate_input


async def ask_metered(
    upstream: Upstream,
    allowance: Allowance,
    body: Json,
    on_headers: Callable[[dict[str, str]], None],
    on_events: Callable[[list[Json]], Awaitable[None]],
) -> tuple[Reply, bool]:
    """`Upstream.ask`. Usage comes last, so it is estimated for a reply that is cut off, or hanging up would be free."""
    if not allowance.counts_tokens:
        return await upstream.ask(body, on_headers, on_events)
    reply, is_billed, events_seen = None, False, 0

    async def count_events(events: list[Json]) -> None:
        nonlocal events_seen
        events_seen += len(events)
        await on_events(events)

    def accepted(headers: dict[str, str]) -> None:
        nonlocal is_billed
        is_billed = True
        on_headers(headers)

    try:
        reply, streamed = await upstream.ask(body, accepted, count_events)
        return reply, streamed
    except anyio.get_cancelled_exc_class():
        # The provider goes on working, and bills for it.
        is_billed = True
        raise
    finally:
        if is_billed:
            with anyio.CancelScope(shield=True):
                await allowance.spend_tokens(_used(body, reply, events_seen))


def _used(body: Json, reply: Reply | None, events_seen: int) -> int:
    reported = read_usage(reply.usage or {}) if reply else None
    if reported and reported.input:
        return reported.input + reported.output
    # A stream has about one event for each token.
    return estimate_input(body) + (count_tokens(reply.items) if reply else events_seen)
