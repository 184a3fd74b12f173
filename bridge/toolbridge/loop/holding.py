"""A turn's side of approval: it makes the hold, and reads the user's answer to it from the next request."""

from collections.abc import Sequence
from dataclasses import replace

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.core.json import digest
from toolbridge.dialects.base import Request
from toolbridge.execution.approvals import HELD, ONCE, Hold, read_verdict
from toolbridge.execution.held_calls import HeldCalls
from toolbridge.execution.planning import ValidatedCall
from toolbridge.loop.query import request_text
from toolbridge.memory.history import ClientHistory

# A shorter message, such as "continue" or "delete it", means little without the one before it.
_STANDS_ALONE = 40
_MOST_MESSAGES = 5
_MOST_CHARACTERS = 2000


async def answered(hold: Hold, history: ClientHistory, request: Request, held_calls: HeldCalls) -> Hold:
    """`hold` with its verdict, which the user gives now, or gave before their client ran calls of its own."""
    said = [text for text in history.current.own_texts if text]
    if hold.verdict is None:
        verdict = ONCE if hold.code in request.approved_codes else read_verdict(said, hold.code)
        return replace(hold, verdict=await held_calls.settle(hold, verdict))
    # New words may take the approval back, so the user is asked again.
    return replace(hold, verdict=HELD) if said else hold


async def announce(
    hold: Hold,
    held: Sequence[ValidatedCall],
    waiting: Sequence[Call],
    history: ClientHistory,
    caller: Caller,
    held_calls: HeldCalls,
) -> None:
    """Put a hold on the console, with the reply's other `waiting` calls and the request that led to them."""
    behind = [call for call in waiting if call.id not in hold.call_ids]
    place = digest(caller.options.conversation, history.concluded([]).history)
    await held_calls.announce(hold, held, caller, behind=behind, prompt=_request_in(history), place=place)


def _request_in(history: ClientHistory) -> str:
    texts: list[str] = []
    for exchange in reversed([*history.earlier, history.current]):
        if text := request_text(exchange.own_texts):
            texts.append(text[:_MOST_CHARACTERS])
        if len(text) >= _STANDS_ALONE or len(texts) == _MOST_MESSAGES:
            break
    return "\n\n".join(reversed(texts))
