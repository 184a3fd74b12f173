"""Checks what servers send against the SDK's schemas. Clients do so too, and one odd part would lose them the rest."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolbridge.core.json import Json
from toolbridge.servers.protocol import LISTS, OLD_REVISIONS, Listed, object_at

Path = Sequence[str | int]

# Here MCP means a key to be left out where servers write null. Deeper down, as in a schema, null is a value.
_NULL_FREE = ("annotations", "arguments", "icons", "resource")
_SCHEMA_KEYWORDS = ("properties", "required", "$schema")


def is_valid_block(block: Json) -> bool:
    return not _faults("tools/call", {"content": [block]})


def valid_entry(listed: Listed, entry: Json) -> Json | None:
    """An entry of a list without its invalid parts, or `None` if it cannot do without them."""
    page: Json = {listed: [without_nulls(entry)]}
    while page[listed] and (faults := _faults(LISTS[listed][1], page)):
        page = _without(page, faults[0])
    return page[listed][0] if page[listed] else None


def without_nulls(value: Any) -> Any:
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_nulls(item) if key in _NULL_FREE else item
        for key, item in value.items()
        if item is not None
    }


def object_schema(schema: Json) -> Json:
    """The same schema in the spelling that the old revisions demand of a tool's."""
    kept = {key: value for key, value in schema.items() if value is not None or key not in _SCHEMA_KEYWORDS}
    if properties := object_at(kept, "properties"):
        kept["properties"] = {
            name: {} if each is True else {"not": {}} if each is False else each
            for name, each in properties.items()
        }
    return kept | {"type": "object"}


def _faults(method: str, result: Json) -> list[Path]:
    try:
        _schema(method).validate_python(result, strict=True, by_name=False)
    except ValidationError as error:
        return [fault["loc"] for fault in error.errors(include_url=False, include_input=False)]
    return []


@cache
def _schema(method: str) -> TypeAdapter[Any]:
    # Imported on first need, which a handshake does not have. What the old revisions accept, the new one does too.
    from mcp_types.methods import SERVER_RESULTS

    shape: Any = SERVER_RESULTS[method, OLD_REVISIONS[-1]]
    return TypeAdapter(shape)


def _without(value: Any, path: Path) -> Any:
    """A copy that lacks the last thing along `path` that is there. So a part that lacks a required key goes whole."""
    step, *rest = path
    copy = value.copy()
    if rest and _holds(value[step], rest[0]):
        copy[step] = _without(value[step], rest)
    else:
        del copy[step]
    return copy


def _holds(value: Any, step: str | int) -> bool:
    return step in value if isinstance(value, dict) else isinstance(value, list) and isinstance(step, int)
