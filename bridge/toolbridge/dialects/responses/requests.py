"""Checks and reads a Responses request. Only what the bridge relies on is checked; the rest is the provider's."""

from dataclasses import replace
from typing import Any

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect, Request, ToolChoice
from toolbridge.dialects.checks import check_parts, optional, optional_user, require, require_fields
from toolbridge.dialects.common import is_plain
from toolbridge.dialects.responses.items import (
    CLIENT_KINDS,
    DECLARATIONS,
    INSTRUCTIONS,
    SEARCH_OUTPUT,
    TOOL_SEARCH,
    flat_name,
    functions_in,
    is_own_search,
    kind_of,
    names_in,
)

_ROLES = ("system", "developer", "user", "assistant")
_PARTS: dict[str, dict[str, type]] = {"input_text": {"text": str}, "output_text": {"text": str}}
_ITEMS: dict[str, dict[str, type]] = {
    "function_call": {"call_id": str, "name": str, "arguments": str},
    "custom_tool_call": {"call_id": str, "name": str, "input": str},
    "function_call_output": {"call_id": str},
    "custom_tool_call_output": {"call_id": str},
    "item_reference": {"id": str},
}
_UNSUPPORTED = {
    "background": "is not supported: the bridge runs its tools while the request is open",
    "conversation": "is not supported: the provider would keep the bridge's own calls. Use previous_response_id",
}
# Tools whose calls are of another type than their own.
_CALLED_AS = {"computer_use_preview": "computer"}


def read_request(dialect: Dialect, body: Json) -> Request:
    require(body.get("model"), str, "model")
    for name, problem in _UNSUPPORTED.items():
        if body.get(name):
            raise RequestError(name, problem)
    for name, kind in (
        ("previous_response_id", str),
        ("store", bool),
        ("include", list),
        ("reasoning", dict),
    ):
        optional(body, name, kind)
    _check_tools(optional(body, "tools", list) or [], "tools")
    wanted = optional(optional(body, "text", dict) or {}, "format", dict, "text") or {}
    user = optional_user(body)
    request = Request(
        dialect=dialect,
        body=body,
        items=_read_items(body),
        client_tools=frozenset(),
        hosted_tools=frozenset(),
        choice=_read_choice(body.get("tool_choice")),
        stream=bool(optional(body, "stream", bool)),
        parallel=optional(body, "parallel_tool_calls", bool) is not False,
        structured=wanted.get("type", "text") != "text",
        user=user,
    )
    return with_tools(request)


def with_tools(request: Request) -> Request:
    """`request`, knowing of the tools in its `tools` and in its items."""
    listed = request.body.get("tools") or []
    added = [tool for item in request.items if item.get("type") in DECLARATIONS for tool in item["tools"]]
    tools = [*listed, *added]
    search = {TOOL_SEARCH for tool in tools if is_own_search(tool)}
    hosted = {tool["type"] for tool in tools} - {*CLIENT_KINDS, "namespace", *search}
    deferred = {
        flat_name(space, each["name"]) for space, each in functions_in(listed) if each.get("defer_loading")
    }
    found = [tool for item in request.items if item.get("type") == SEARCH_OUTPUT for tool in item["tools"]]
    return replace(
        request,
        loaded_tools=frozenset(names_in(found)),
        client_tools=frozenset(names_in(tools)) | search,
        hosted_tools=frozenset(hosted | {_CALLED_AS.get(kind, kind) for kind in hosted}),
        added_tools=added,
        deferred_tools=frozenset(deferred.difference(names_in(added), request.choice.names)),
    )


def _read_items(body: Json) -> list[Json]:
    instructions, given = optional(body, "instructions", str), body.get("input")
    items = [{"role": INSTRUCTIONS, "content": instructions}] if instructions else []
    if isinstance(given, str):
        return [*items, {"role": "user", "content": given}]
    if not given and not body.get("previous_response_id") and not body.get("prompt"):
        raise RequestError("input", "is required")
    if given is not None and not isinstance(given, list):
        raise RequestError("input", "must be a string or an array of items")
    for index, item in enumerate(given or ()):
        if is_plain(item):
            continue
        param = f"input[{index}]"
        optional(require(item, dict, param), "type", str, param)
        kind = kind_of(item)
        require_fields(item, _ITEMS.get(kind, {}), param)
        if (kind == "message" or "role" in item) and item.get("role") not in _ROLES:
            raise RequestError(f"{param}.role", f"must be one of {', '.join(_ROLES)}")
        if kind == "message" or item.get("role") == "user":
            check_parts(item.get("content"), f"{param}.content", _PARTS)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            check_parts(item.get("output"), f"{param}.output", _PARTS)
        if kind in DECLARATIONS:
            _check_tools(require(item.get("tools"), list, f"{param}.tools"), f"{param}.tools")
        optional(item, "call_id", str, param)
    return [*items, *(given or ())]


def _check_tools(tools: list[Any], param: str, *, in_namespace: bool = False) -> list[Json]:
    for index, tool in enumerate(tools):
        place = f"{param}[{index}]"
        kind = require(require(tool, dict, place).get("type"), str, f"{place}.type")
        if kind in (*CLIENT_KINDS, "namespace") or in_namespace:
            require(tool.get("name"), str, f"{place}.name")
        if kind == "namespace":
            _check_tools(
                require(tool.get("tools"), list, f"{place}.tools"), f"{place}.tools", in_namespace=True
            )
    return tools


def _read_choice(choice: Any) -> ToolChoice:
    match choice:
        case None:
            return ToolChoice()
        case "auto" | "none" | "required":
            return ToolChoice(choice)
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": list(tools)}:
            return ToolChoice(mode, allowed=tuple(map(_chosen, _check_tools(tools, "tool_choice.tools"))))
        case {"type": "function" | "custom", "name": str()}:
            return ToolChoice("required", named=_chosen(choice))
        case {"type": str(kind)} if kind not in (*CLIENT_KINDS, "allowed_tools"):
            return ToolChoice("required", named=kind)
    raise RequestError(
        "tool_choice", "must be none, auto, required, a named tool, or allowed_tools with its mode"
    )


def _chosen(tool: Json) -> str:
    return (
        flat_name(tool.get("namespace"), tool["name"]) if tool["type"] in CLIENT_KINDS else str(tool["type"])
    )
