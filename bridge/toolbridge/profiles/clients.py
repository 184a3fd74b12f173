"""Recognises what clients add to a request, by the rows of clients.toml: headers, background prompts, injected text."""

import re
from collections.abc import Mapping, Set
from functools import cache

from toolbridge.profiles import read_table

_FLAGS = re.DOTALL | re.MULTILINE


@cache
def listed(column: str) -> tuple[str, ...]:
    """One column of the table, over all the clients."""
    return tuple(
        dict.fromkeys(value for row in read_table("clients").values() for value in row.get(column, ()))
    )


@cache
def patterns(column: str) -> tuple[re.Pattern[str], ...]:
    return tuple(re.compile(pattern, _FLAGS) for pattern in listed(column))


def _any_of(*columns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{each})" for column in columns for each in listed(column)), _FLAGS)


_BACKGROUND = {
    "system": _any_of("background_instructions"),
    "user": _any_of("background_instructions", "background_prompts"),
}
_WRAPPERS = re.compile(rf"</?(?:{'|'.join(listed('wrapper_tags'))})(?:\s[^<>]{{0,1000}})?>")
_OPENING = re.compile(rf"<({'|'.join(listed('injected_tags'))})(?:\s[^<>]{{0,1000}})?>")


def user_in(headers: Mapping[str, str]) -> str | None:
    return _first(headers, "user_headers")


def conversation_in(headers: Mapping[str, str]) -> str | None:
    conversation = _first(headers, "conversation_headers")
    branch = conversation and _first(headers, "branch_headers")
    return f"{conversation}/{branch}" if branch else conversation


def is_chat_ui(headers: Mapping[str, str]) -> bool:
    return not headers.keys().isdisjoint(listed("chat_ui_headers"))


def has_background_header(headers: Mapping[str, str]) -> bool:
    return _first(headers, "background_headers") is not None


def is_background_prompt(text: str, role: str) -> bool:
    """Whether a client is asking for a title, tags or the like. It quotes the user's order, not to be obeyed twice."""
    return bool(_BACKGROUND[role].match(text.lstrip()))


def is_aside(text: str) -> bool:
    """Whether a client is asking beside the conversation, as for a guess at the user's next message.

    Such a request keeps its tools, since it shares the conversation's cache. But it may do and decide nothing.
    """
    beginnings = (text.lstrip(), own_text(text))
    return any(pattern.match(each) for pattern in patterns("aside_prompts") for each in beginnings)


def are_background_tools(names: Set[str]) -> bool:
    """Whether all that a client offers is the tool through which it reads the answers to its own questions."""
    return bool(names) and names <= {*listed("background_tools")}


def without_reasoning(reply: str) -> str:
    """A reply's text without the reasoning at its start, which some clients resend and some do not."""
    for pattern in patterns("reasoning_markup"):
        if found := pattern.match(reply):
            reply = reply[found.end() :].lstrip()
    return reply


def without_any_reasoning(reply: str) -> str:
    """The same for reasoning anywhere, since a reply of several rounds has some before each."""
    for pattern in patterns("reasoning_markup") if "</" in reply else ():
        reply = pattern.sub("", reply)
    return reply


def own_text(text: str) -> str:
    """The user's own words in a message, without what clients and the bridge put around them.

    Ranking and approval both read this, so text that a file or a web page brought in can steer neither.
    """
    for pattern in patterns("injected_text"):
        text = pattern.sub("", text)
    if "<" not in text:
        return text.strip()
    kept, position = [], 0
    unclosed: set[str] = set()
    searched = 0
    while opening := _OPENING.search(text, searched):
        closing = f"</{opening[1]}>"
        end = -1 if closing in unclosed else text.find(closing, opening.end())
        if end < 0:
            # Somebody is writing about the tag.
            unclosed.add(closing)
            searched = opening.end()
            continue
        # Injected text may itself hold the closing tag, so the block runs to the last one before the next block.
        following = text.find(f"<{opening[1]}", end)
        end = text.rfind(closing, end, following if following >= 0 else len(text))
        kept.append(text[position : opening.start()])
        position = searched = end + len(closing)
    return _WRAPPERS.sub("", "".join(kept) + text[position:]).strip()


def _first(headers: Mapping[str, str], column: str) -> str | None:
    for name in listed(column):
        # A placeholder that the client did not fill in would put everybody in one conversation.
        if (value := headers.get(name)) and not value.startswith("{{"):
            return value
    return None
