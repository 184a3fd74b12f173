"""A reply's `usage`: carried from one API to another, and added up over the rounds of a turn."""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

from toolbridge.core.json import Json, dig
from toolbridge.core.tokens import read_usage

_REASONING_COUNTS = (
    ("completion_tokens_details", "reasoning_tokens"),
    ("output_tokens_details", "reasoning_tokens"),
    ("output_tokens_details", "thinking_tokens"),
)


class ReplyUsage(NamedTuple):
    """One reply's usage, in the terms of chat completions: `prompt` includes what was cached."""

    prompt: int = 0
    completion: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0

    @classmethod
    def of(cls, usage: Json | None) -> "ReplyUsage":
        """From the `usage` of any API."""
        tokens = read_usage(usage or {})
        reasoning = max(count(usage, *path) for path in _REASONING_COUNTS)
        return cls(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, reasoning)

    def to_chat(self) -> Json:
        return {
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": {"cached_tokens": self.cached, "cache_write_tokens": self.cache_written},
            "completion_tokens_details": {"reasoning_tokens": self.reasoning},
        }


def count(usage: Any, *path: str) -> int:
    found = dig(usage, *path)
    return found if isinstance(found, int) else 0


def report_usage(rounds: Sequence[Json | None], *, last_only: Collection[str] = ()) -> Json | None:
    """The sums, except for the fields in `last_only`. The plain sums are always under `toolbridge`."""
    counted = [usage for usage in rounds if usage]
    if not counted:
        return None
    total = dict(reduce(add_usage, counted))
    total.pop("toolbridge", None)
    reported = {name: value for name, value in total.items() if name not in last_only}
    last = {name: value for name, value in counted[-1].items() if name in last_only}
    return reported | last | {"toolbridge": total | {"rounds": len(rounds)}}


def add_usage(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: add_usage(earlier.get(name), value) for name, value in later.items()}
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later
