"""Adds up the token counts of a turn's rounds."""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

from toolbridge.wire import Json


def report_usage(rounds: Sequence[Json | None], *, last_only: Collection[str] = ()) -> Json | None:
    """The sums, except for the fields in `last_only`. The plain sums are always under `toolbridge`."""
    counted = [usage for usage in rounds if usage]
    if not counted:
        return None
    total: Json = reduce(_add, counted)
    total.pop("toolbridge", None)
    reported = {name: value for name, value in total.items() if name not in last_only}
    last = {name: value for name, value in counted[-1].items() if name in last_only}
    return reported | last | {"toolbridge": total | {"rounds": len(rounds)}}


def _add(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: _add(earlier.get(name), value) for name, value in later.items()}
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later
