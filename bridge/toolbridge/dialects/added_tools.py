"""The providers' own forms for tools that join a conversation after its start. All of them keep the cache."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect
from toolbridge.dialects.common import parts_of, text_part
from toolbridge.dialects.messages import MESSAGES
from toolbridge.dialects.responses import RESPONSES
from toolbridge.dialects.responses.items import ADDITIONAL_TOOLS
from toolbridge.profiles.providers import AddedTools, Profile

Take = Callable[[str], tuple[str, list[Json]]]
"""Given each text of a history in order, gives what is left of it and the tools that it described in full."""

_INLINE_BETAS = ("mid-conversation-tool-changes-2026-07-01", "inline-tools-2026-09-15")


class WithTools(NamedTuple):
    """A history that adds tools, and what its request needs for that."""

    items: list[Json]
    deferred: Sequence[Json] = ()
    """Entries for the end of `tools`."""
    betas: tuple[str, ...] = ()


def form_for(dialect: Dialect, profile: Profile) -> AddedTools:
    """The profile's form, if the API has it."""
    forms = {
        MESSAGES: ("inline", "references") if profile.later_system else ("references",),
        RESPONSES: ("inline",),
    }
    return (
        profile.added_tools
        if profile.native_tools and profile.added_tools in forms.get(dialect, ())
        else "text"
    )


def inline(items: Sequence[Json], dialect: Dialect, take: Take) -> WithTools:
    """Each tool is defined just before the model's next reply, the one place that both APIs allow."""
    written: list[Json] = []
    waiting: list[Json] = []
    has_added = False

    def edit(text: str) -> str:
        rest, tools = take(text)
        waiting.extend(tools)
        return rest

    for item in (*items, None):
        if waiting and (item is None or dialect.summarize(item).role == "assistant"):
            written[-1:] = _then_defining(written[-1], [*waiting], dialect)
            waiting.clear()
            has_added = True
        if item is not None:
            written.append(_edited(item, edit))
    return WithTools(written, betas=_INLINE_BETAS if has_added and dialect is MESSAGES else ())


def by_reference(items: Sequence[Json], take: Take, stand_in: Json) -> WithTools:
    """Anthropic's form for a search's result, whose references it expands from the deferred entries of `tools`.

    The first such entry adds a preamble to the prompt, so the `stand_in` is one from the first request on.
    """
    written, deferred = [], [stand_in]
    for item in items:
        if item["role"] != "user" or isinstance(item["content"], str):
            written.append(item)
            continue
        blocks, notes = [], []
        for block in item["content"]:
            if block["type"] == "tool_result" and isinstance(block.get("content"), str):
                rest, tools = take(block["content"])
                if tools:
                    # Text beside a reference is refused, so it goes after all the results.
                    block = block | {
                        "content": [{"type": "tool_reference", "tool_name": t["name"]} for t in tools]
                    }
                    notes.append(text_part(rest))
                    deferred += tools
            blocks.append(block)
        written.append(item | {"content": blocks + notes})
    return WithTools(written, [tool | {"defer_loading": True} for tool in deferred])


def _then_defining(last: Json, tools: list[Json], dialect: Dialect) -> list[Json]:
    if dialect is RESPONSES:
        return [last, {"type": ADDITIONAL_TOOLS, "role": "developer", "tools": tools}]
    blocks = [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": t}} for t in tools]
    if last["role"] == "system" and "clear_at" not in last:
        # The message must follow the user's, so it cannot follow the client's own.
        return [last | {"content": [*parts_of(last["content"]), *blocks]}]
    return [last, {"role": "system", "content": blocks}]


def _edited(value: Json, edit: Callable[[str], str]) -> Json:
    """An item or a part, with the text of the user and of results edited."""
    if value.get("role", "user") != "user":
        return value
    for field in ("content", "output", "text"):
        match value.get(field):
            case str(text):
                return value if (rest := edit(text)) is text else value | {field: rest}
            case list(parts):
                return value | {
                    field: [_edited(part, edit) if isinstance(part, dict) else part for part in parts]
                }
    return value
