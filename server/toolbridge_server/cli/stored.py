"""What the commands that use only the store share: opening it, and reading a period."""

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config import Config
from toolbridge.core.errors import BridgeError
from toolbridge.store import Store, open_store

SinceOption = Annotated[
    str, Parameter(help="An age, such as 90m, 12h or 7d, or a date, such as 2026-12-29 or 2026-12-29T14:00.")
]
UntilOption = Annotated[str | None, Parameter(help="The same, for the end of the period. Default: now.")]

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@asynccontextmanager
async def the_store(config: Config) -> AsyncIterator[Store]:
    """The config's store, for a command that starts no server."""
    store = open_store(config)
    try:
        yield store
    finally:
        await store.close()


def period(since: str, until: str | None) -> tuple[float, float | None]:
    start, end = _moment("--since", since), None if until is None else _moment("--until", until)
    if end is not None and end <= start:
        message = f"--until {until} is not after --since {since}; a date alone means the start of that day"
        raise BridgeError(message, status=400)
    return start, end


def _moment(option: str, text: str) -> float:
    """The time that a user means by an age such as `7d`, or by a date, which is local unless it says otherwise."""
    if age := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *([smhdw])", text.strip().lower()):
        return time.time() - float(age[1]) * _UNIT_S[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        message = f"{option} takes an age such as 90m, 12h or 7d, or a date such as 2026-12-29; not {text!r}"
        raise BridgeError(message, status=400) from None
