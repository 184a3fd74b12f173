"""What known clients say about a request, read by the rows of clients.toml."""

import re
from collections.abc import Mapping
from functools import cache

from toolbridge.profiles import read_table


@cache
def listed(column: str) -> tuple[str, ...]:
    """One column of the table, over all the clients."""
    return tuple(
        dict.fromkeys(value for row in read_table("clients").values() for value in row.get(column, ()))
    )


@cache
def patterns(column: str) -> tuple[re.Pattern[str], ...]:
    return tuple(re.compile(pattern, re.DOTALL | re.MULTILINE) for pattern in listed(column))


def user_in(headers: Mapping[str, str]) -> str | None:
    return _first(headers, "user_headers")


def conversation_in(headers: Mapping[str, str]) -> str | None:
    conversation = _first(headers, "conversation_headers")
    branch = conversation and _first(headers, "branch_headers")
    return f"{conversation}/{branch}" if branch else conversation


def has_background_header(headers: Mapping[str, str]) -> bool:
    return _first(headers, "background_headers") is not None


def is_background_prompt(text: str) -> bool:
    """Whether a client is asking for a title, tags or the like. It quotes the user's order, not to be obeyed twice."""
    text = text.lstrip()
    return any(pattern.match(text) for pattern in patterns("background_prompts"))


def without_reasoning(reply: str) -> str:
    """A reply's text without the reasoning at its start, which some clients resend and some do not."""
    for pattern in patterns("reasoning_markup"):
        if found := pattern.match(reply):
            reply = reply[found.end() :].lstrip()
    return reply


def _first(headers: Mapping[str, str], column: str) -> str | None:
    for name in listed(column):
        # A placeholder that the client did not fill in would put everybody in one conversation.
        if (value := headers.get(name)) and not value.startswith("{{"):
            return value
    return None
