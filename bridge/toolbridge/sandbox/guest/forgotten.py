"""Tells of the coroutines that a script made and never awaited, whose work it may think is done."""

import gc
import inspect
import types
import warnings
from collections import Counter

_dropped = Counter[str]()


def install() -> None:
    # CPython calls this before any filter, which scripts like to set.
    vars(warnings)["_warn_unawaited_coroutine"] = lambda coroutine: _dropped.update([coroutine.__name__])


def warning() -> str:
    """At the script's end. Empty if there are none."""
    counts = _dropped + Counter(
        each.__name__
        for each in gc.get_objects()
        if type(each) is types.CoroutineType and inspect.getcoroutinestate(each) == inspect.CORO_CREATED
    )
    names = [name if count == 1 else f"{name} ({count} calls)" for name, count in sorted(counts.items())]
    return f"Never awaited, so not run: {', '.join(names)}." if names else ""
