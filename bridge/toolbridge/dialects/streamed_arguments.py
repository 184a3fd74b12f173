"""Joins the pieces in which a call's arguments are streamed. They should follow one another, and often do not."""

from collections.abc import Sequence
from itertools import dropwhile, pairwise

from toolbridge.core.json import loads


def join_arguments(pieces: Sequence[str]) -> str:
    """Pieces that add up to an object are always taken as they are."""
    joined = "".join(pieces)
    if is_object(joined):
        return joined
    # Some servers open every call with `{}`, before they know its arguments.
    rest = list(dropwhile(is_placeholder, filter(None, pieces)))
    if not rest:
        return "{}" if joined.strip() else joined
    if is_object(joined := "".join(rest)):
        return joined
    earlier, last = "".join(rest[:-1]), rest[-1]
    if is_object(earlier) and (is_placeholder(last) or _same_object(earlier, last)):
        # The closing piece is empty, or says it all again.
        return earlier
    # Each piece may hold all the arguments so far, left open or closed off.
    is_cumulative = all(later.startswith(piece.rstrip('"]} ')) for piece, later in pairwise(rest))
    return last if is_cumulative else joined


def is_placeholder(arguments: object) -> bool:
    return not arguments or (isinstance(arguments, str) and arguments.strip() in ("", "{}"))


def is_object(text: str) -> bool:
    try:
        return text.rstrip().endswith("}") and isinstance(loads(text.encode()), dict)
    except ValueError:
        return False


def _same_object(whole: str, other: str) -> bool:
    return is_object(other) and bool(loads(whole.encode()) == loads(other.encode()))
