"""Fits what a server sent to the client's revision of MCP, and to the SDK's schemas.

Clients validate what they get, and one invalid part would cost them a whole list or result. So such parts are dropped.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolbridge.core.json import Json, object_at, to_text
from toolbridge.core.tools import Tool
from toolbridge.servers.protocol import (
    IMPLEMENTATION,
    LISTS,
    META_SERVER,
    NEW_REVISION,
    OLD_REVISIONS,
    Listed,
)

_CACHEABLE = {"server/discover", "resources/read", *(method for _, method in LISTS.values())}
_NEW_ONLY = ("resultType", "ttlMs", "cacheScope")
# The capabilities that the bridge can stand in for, with their options.
_RELAYED = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ("listChanged",)}
_BLOCK_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_BLOCK_ESSENTIALS = ("type", "text", "data", "mimeType", "resource", "uri", "name")
Path = Sequence[str | int]

# Here MCP means a key to be left out where servers write null. Deeper down, as in a schema, null is a value.
_NULL_FREE = ("annotations", "arguments", "icons", "resource")
_SCHEMA_KEYWORDS = ("properties", "required", "$schema")


def relayed_capabilities(declared: Json) -> Json:
    return {
        name: {
            option: True if option == "listChanged" else {}
            for option in options
            if declared[name].get(option) not in (None, False)
        }
        for name, options in _RELAYED.items()
        if isinstance(declared.get(name), dict)
    }


def question_for_old_client(question: Json, key: str) -> Json:
    """Only the old revisions name an elicitation that takes place at a URL."""
    params = question["params"]
    return question | {"params": {"elicitationId": key} | params} if params.get("mode") == "url" else question


def fit_result(method: str, result: Json, revision: str) -> Json:
    meta = {key: value for key, value in object_at(result, "_meta").items() if key != META_SERVER}
    if revision != NEW_REVISION:
        fitted = {key: value for key, value in result.items() if key not in _NEW_ONLY and key != "_meta"}
        return fitted | {"_meta": meta} if meta else fitted
    fitted = {"resultType": "complete", **result, "_meta": meta | {META_SERVER: IMPLEMENTATION}}
    if method in _CACHEABLE and fitted["resultType"] == "complete":
        # What a caller sees depends on their key, so no shared cache may keep it.
        return {"ttlMs": 0} | fitted | {"cacheScope": "private"}
    return fitted


def fit_tool_result(result: Json, revision: str) -> Json:
    if result.get("resultType") == "input_required":
        return result
    content, structured = result.get("content"), result.get("structuredContent")
    blocks = content if isinstance(content, list) else [content] if content else []
    fitted = {key: value for key, value in result.items() if value is not None}
    fitted["content"] = [_fit_block(block, revision) for block in blocks]
    if "isError" in fitted:
        fitted["isError"] = fitted["isError"] is True
    if structured is not None and revision != NEW_REVISION:
        if not blocks:
            fitted["content"] = [text_block(to_text(structured))]
        if not isinstance(structured, dict):
            fitted["structuredContent"] = {"result": structured}
    return fitted


def fit_tool(tool: Tool, *, is_new: bool) -> Json:
    essentials = {"name": tool.name, "inputSchema": object_schema(tool.input_schema)}
    output = object_at(tool.listing, "outputSchema")
    # The bridge runs no tasks, and the old revisions have structured content only as an object.
    fitted = {
        "execution": None,
        "outputSchema": object_schema(output) if output.get("type") == "object" else None,
    }
    listing = valid_entry("tools", tool.listing | essentials | fitted) or essentials
    return listing | {"outputSchema": output} if is_new and output else listing


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _fit_block(block: Any, revision: str) -> Json:
    if not isinstance(block, dict):
        return text_block(block if isinstance(block, str) else to_text(block))
    if revision >= _BLOCK_SINCE.get(str(block.get("type")), ""):
        whole: Json = without_nulls(block)
        if is_valid_block(whole):
            return whole
        if is_valid_block(bare := {key: whole[key] for key in _BLOCK_ESSENTIALS if key in whole}):
            return bare
    elif block["type"] == "audio":
        return text_block("[audio, which this client's revision of MCP cannot carry]")
    return text_block(to_text(block))


def is_valid_block(block: Json) -> bool:
    is_plain_text = len(block) == 2 and block.get("type") == "text" and isinstance(block.get("text"), str)
    return is_plain_text or not _faults("tools/call", {"content": [block]})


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
