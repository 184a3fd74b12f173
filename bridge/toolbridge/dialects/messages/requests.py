"""Checks and reads a Messages request. Only what the bridge relies on is checked; the rest is the provider's."""

from typing import Any

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect, Request, ToolChoice
from toolbridge.dialects.checks import check_parts, optional, require
from toolbridge.dialects.common import is_plain, objects_in

INSTRUCTIONS = "instructions"
"""The role of the item that stands for the `system` field."""

_ROLES = ("user", "assistant", "system")
_BLOCKS: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "image": {"source": dict},
    "document": {"source": dict},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}


def read_request(dialect: Dialect, body: Json) -> Request:
    require(body.get("model"), str, "model")
    if require(body.get("max_tokens"), int, "max_tokens") < 0:
        raise RequestError("max_tokens", "must not be negative")
    optional(body, "thinking", dict)
    tools = optional(body, "tools", list) or []
    names = [_tool_name(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
    items = _read_items(body)
    added, loaded = _tools_in(items)
    names += [_tool_name(tool, "tool_addition.tool.definition") for tool in added]
    declared = [*zip(names, (*tools, *added), strict=True)]
    hosted = frozenset(name for name, tool in declared if not is_custom(tool))
    deferred = {name for name, tool in declared[: len(tools)] if tool.get("defer_loading")}
    choice = optional(body, "tool_choice", dict) or {"type": "auto"}
    output = optional(body, "output_config", dict) or {}
    chosen = _read_choice(choice)
    return Request(
        dialect=dialect,
        body=body,
        items=items,
        client_tools=frozenset(names) - hosted,
        hosted_tools=hosted,
        added_tools=added,
        deferred_tools=frozenset(deferred.difference(loaded, chosen.names)),
        loaded_tools=frozenset(loaded.union(names[len(tools) :])),
        choice=chosen,
        stream=bool(optional(body, "stream", bool)),
        parallel=choice.get("disable_parallel_tool_use") is not True,
        structured=bool(
            optional(output, "format", dict, "output_config") or optional(body, "output_format", dict)
        ),
        user=optional(optional(body, "metadata", dict) or {}, "user_id", str, "metadata"),
    )


def is_custom(tool: Json) -> bool:
    return tool.get("type") in (None, "custom")


def _tools_in(items: list[Json]) -> tuple[list[Json], set[str]]:
    """The tools that a history defines, and the names of the deferred ones that it loads."""
    defined, loaded = [], set()
    for block in (block for item in items for block in objects_in(item["content"])):
        match block:
            case {"type": "tool_addition", "tool": {"definition": definition}}:
                defined.append(definition)
            case {"type": "tool_addition" | "tool_removal", "tool": {"name": str(name)}}:
                loaded.add(name)
            case {"type": "tool_result", "content": list(parts)}:
                loaded.update(str(part["tool_name"]) for part in parts if "tool_name" in part)
    return defined, loaded


def _read_items(body: Json) -> list[Json]:
    items = []
    if (system := body.get("system")) is not None:
        check_parts(system, "system", _BLOCKS)
        items.append({"role": INSTRUCTIONS, "content": system})
    if not require(body.get("messages"), list, "messages"):
        raise RequestError("messages", "must hold at least one message")
    for index, message in enumerate(body["messages"]):
        items += [message] if is_plain(message) else _read_message(message, f"messages[{index}]")
    return items


def _read_message(message: Any, param: str) -> list[Json]:
    if require(message, dict, param).get("role") not in _ROLES:
        raise RequestError(f"{param}.role", f"must be one of {', '.join(_ROLES)}")
    content = message.get("content")
    check_parts(content, f"{param}.content", _BLOCKS)
    results = []
    for place, block in enumerate(content if isinstance(content, list) else ()):
        if block["type"] == "tool_result":
            results.append(block)
            if block.get("content") is not None:
                check_parts(block["content"], f"{param}.content[{place}].content", _BLOCKS)
    if not 0 < len(results) < len(content):
        return [message]
    rest = [block for block in content if block["type"] != "tool_result"]
    return [message | {"content": results}, message | {"content": rest}]


def _tool_name(tool: Any, param: str) -> str:
    if not is_custom(require(tool, dict, param)):
        kind = require(tool["type"], str, f"{param}.type")
        return str(tool.get("name") or kind)
    name: str = require(tool.get("name"), str, f"{param}.name")
    require(tool.get("input_schema"), dict, f"{param}.input_schema")
    return name


def _read_choice(choice: Json) -> ToolChoice:
    match choice:
        case {"type": "auto" | "none" as mode}:
            return ToolChoice(mode)
        case {"type": "any"}:
            return ToolChoice("required")
        case {"type": "tool", "name": str(name)}:
            return ToolChoice("required", named=name)
    raise RequestError("tool_choice", "must have the type auto, any or none, or the type tool and a name")
