"""Keeps the hidden part of a history within bounds. The client cannot see it, so it cannot trim it either.

Old results, images and long arguments give way to stubs that `read_result` can follow, and the oldest rounds to one
line for them all. Stubs void the provider's cache, so many are made at once, and are kept in the turn's record.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolbridge.core.calls import Call, Result
from toolbridge.core.json import Json, digest, to_text
from toolbridge.dialects.base import Dialect
from toolbridge.execution.long_results import LongResults
from toolbridge.memory.records import Round

# About 200,000 tokens, and fewer images than the 100 that Anthropic takes. A smaller context says when it is full.
_MOST_CHARACTERS = 800_000
_MOST_IMAGES = 80
_CHARACTERS_PER_CALL = 200

# A stub would save nothing on a shorter text.
_SHORTEST_STUBBED = 500
_ROUNDS_KEPT = 20


def _result_key(call_id: str, result: Result) -> str:
    # The text alone would also match the `read_result` call that fetches it back. Some servers reuse ids.
    return digest(call_id, result.text)


def _arguments_key(call: Call) -> str:
    return digest(call.id, call.name, call.arguments)


def _round_key(position: int, done: Round) -> str:
    # Neither alone will do: a client may trim its history, and a model may repeat a call, id and all.
    return f"round {digest(position, done.calls, [result.text for result in done.results.values()])}"


def with_stubs(position: int, done: Round, stubs: Mapping[str, str], dialect: Dialect) -> Round:
    """The round at `position` among those with calls, as the model is shown it."""
    if (line := stubs.get(_round_key(position, done))) is not None:
        return Round([dialect.assistant_item(line)] if line else [])
    results = {
        call_id: replace(result, text=stub, images=(), described=())
        if (stub := stubs.get(_result_key(call_id, result)))
        else result
        for call_id, result in done.results.items()
    }
    items, calls = done.items, []
    for call in done.calls:
        if len(call.arguments) > _SHORTEST_STUBBED and (stub := stubs.get(_arguments_key(call))):
            items = _with_arguments(items, call.id, {"removed": stub})
            calls.append(replace(call, arguments=stub))
        else:
            calls.append(call)
    return Round(items, calls, results)


def is_too_large(shown: Sequence[Round]) -> bool:
    characters = images = 0
    for each in shown:
        for call in each.calls:
            if result := each.results.get(call.id):
                characters += len(call.arguments) + len(result.text) + _CHARACTERS_PER_CALL
                images += len(result.images)
    return characters > _MOST_CHARACTERS or images > _MOST_IMAGES


async def new_stubs(
    rounds: Sequence[Round], stubs: Mapping[str, str], long_results: LongResults, *, is_last_unread: bool
) -> dict[str, str]:
    """What would make room among `rounds`, which all have calls, beyond the `stubs` that they have already."""
    left = {key: each for i, each in enumerate(rounds) if (key := _round_key(i, each)) not in stubs}
    *older, newest = [_long_parts(each, stubs) for each in left.values()] or [{}]
    texts = {key: text for parts in older[-_ROUNDS_KEPT:] for key, text in parts.items()}
    # The model has not read the results that it has just asked for, so they go only if they are the bulk.
    if not is_last_unread or _size(newest) > sum(map(_size, older)):
        texts |= newest
    made = {key: await long_results.stub(text) for key, (text, _) in texts.items()}
    # The client's own calls stay, since its history has their answers.
    oldest = [*left.items()][: -1 - _ROUNDS_KEPT if made else -1]
    if folded := {key: each for key, each in oldest if all(call.id in each.results for call in each.calls)}:
        # Earlier lines go into the list too, or they would add up in their turn.
        lines = {key: line for key, line in stubs.items() if key.startswith("round ") and line}
        stub = await long_results.stub("\n".join([*lines.values(), *map(_account_of, folded.values())]))
        line = f"[Earlier tool calls are left out. Their list is kept as a result.] {stub}"
        made |= dict.fromkeys([*lines, *folded], "") | {next(iter(folded)): line}
    return made


def _long_parts(done: Round, stubs: Mapping[str, str]) -> dict[str, tuple[str, int]]:
    """The text and the number of images of each part that is worth a stub, by the stub's key."""
    parts = {
        _result_key(call_id, result): (result.text, len(result.images))
        for call_id, result in done.results.items()
        if len(result.text) > _SHORTEST_STUBBED or result.images
    }
    for call in done.calls:
        if len(call.arguments) > _SHORTEST_STUBBED and call.id in done.results:
            parts[_arguments_key(call)] = call.arguments, 0
    return {key: part for key, part in parts.items() if key not in stubs}


def _size(parts: Mapping[str, tuple[str, int]]) -> int:
    per_image = _MOST_CHARACTERS // _MOST_IMAGES
    return sum(len(text) + images * per_image for text, images in parts.values())


def _account_of(done: Round) -> str:
    return "\n".join(f"{call.name} {call.arguments} -> {done.results[call.id].text}" for call in done.calls)


def _with_arguments(value: Any, call_id: str, arguments: Json) -> Any:
    """A reply's items, in any dialect, with other arguments for one call."""
    if isinstance(value, list):
        return [_with_arguments(each, call_id, arguments) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("call_id", value.get("id")) != call_id:
        return {name: _with_arguments(each, call_id, arguments) for name, each in value.items()}
    if "function" in value:
        return value | {"function": value["function"] | {"arguments": to_text(arguments)}}
    if "arguments" in value:
        return value | {"arguments": to_text(arguments)}
    return value | {"input": arguments} if isinstance(value.get("input"), dict) else value
