"""Fits what a server sent to the client's revision. Clients validate strictly, and one odd part would lose the rest."""

from typing import Any

from toolbridge.catalogue import Tool
from toolbridge.servers.protocol import IMPLEMENTATION, LISTS, META_SERVER, NEW_REVISION, object_at
from toolbridge.wire import Json, to_text

_CACHEABLE = {"server/discover", "resources/read", *(method for _, method in LISTS.values())}
_NEW_ONLY = ("resultType", "ttlMs", "cacheScope")
# The capabilities that the bridge can stand in for, with their options.
_RELAYED = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ("listChanged",)}
# Each kind of content, the revision that brought it, and the fields that it must have.
_BLOCKS: dict[str, tuple[str, dict[str, type]]] = {
    "text": ("", {"text": str}),
    "image": ("", {"data": str, "mimeType": str}),
    "resource": ("", {"resource": dict}),
    "audio": ("2025-03-26", {"data": str, "mimeType": str}),
    "resource_link": ("2025-06-18", {"uri": str, "name": str}),
}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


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
    if structured is not None and revision != NEW_REVISION:
        if not blocks:
            fitted["content"] = [text_block(to_text(structured))]
        if not isinstance(structured, dict):
            fitted["structuredContent"] = {"result": structured}
    return fitted


def fit_tool(tool: Tool, *, is_new: bool) -> Json:
    listing = {key: value for key, value in tool.listing.items() if value is not None}
    listing |= {"name": tool.name, "inputSchema": tool.input_schema | {"type": "object"}}
    # The bridge runs no tasks, and the old revisions have structured content only as an object.
    listing.pop("execution", None)
    output = listing.get("outputSchema")
    if not isinstance(output, dict) or (not is_new and output.get("type") != "object"):
        listing.pop("outputSchema", None)
    for key in ("description", "title"):
        if not isinstance(listing.get(key), str):
            listing.pop(key, None)
    if "annotations" in listing:
        listing["annotations"] = {
            key: value
            for key, value in object_at(listing, "annotations").items()
            if (isinstance(value, bool) if key in _HINTS else value is not None)
        }
    return listing


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _fit_block(block: Any, revision: str) -> Json:
    if isinstance(block, dict) and (kind := str(block.get("type"))) in _BLOCKS:
        since, fields = _BLOCKS[kind]
        if revision >= since and all(isinstance(block.get(name), wanted) for name, wanted in fields.items()):
            return {key: value for key, value in block.items() if value is not None}
        if kind == "audio":
            return text_block("[audio, which this client's revision of MCP cannot carry]")
    return text_block(block if isinstance(block, str) else to_text(block))
