"""Checks and reads a chat request. Only what the bridge relies on is checked; the rest is the provider's."""

from typing import Any

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect, Request, ToolChoice
from toolbridge.dialects.chat.replies import details_of
from toolbridge.dialects.checks import check_parts, optional, optional_user, require
from toolbridge.dialects.common import is_plain

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
CLIENT_KINDS = ("function", "custom")


def read_request(dialect: Dialect, body: Json) -> Request:
    require(body.get("model"), str, "model")
    messages = check_messages(body.get("messages"))
    optional(body, "stream_options", dict)
    replies = optional(body, "n", int)
    if replies is not None and replies < 1:
        raise RequestError("n", "must be at least 1")
    user = optional_user(body)
    tools = optional(body, "tools", list) or []
    names = [_tool_name(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
    hosted = frozenset(
        name for name, tool in zip(names, tools, strict=True) if kind_of(tool) not in CLIENT_KINDS
    )
    return Request(
        dialect=dialect,
        body=body,
        items=messages,
        client_tools=frozenset(names) - hosted,
        hosted_tools=hosted,
        choice=_read_choice(body.get("tool_choice")),
        stream=bool(optional(body, "stream", bool)),
        parallel=optional(body, "parallel_tool_calls", bool) is not False,
        structured=(optional(body, "response_format", dict) or {}).get("type", "text") != "text",
        several_replies=(replies or 1) > 1,
        user=user,
    )


def check_messages(messages: Any) -> list[Json]:
    checked: list[Json] = require(messages, list, "messages")
    if not checked:
        raise RequestError("messages", "must hold at least one message")
    for index, message in enumerate(checked):
        if not is_plain(message):
            _check_message(message, f"messages[{index}]")
    return checked


def check_calls(calls: Any, param: str) -> list[Json]:
    checked: list[Json] = require(calls, list, param)
    for index, call in enumerate(checked):
        _tool_name(call, f"{param}[{index}]")
        require(call.get("id"), str, f"{param}[{index}].id")
    return checked


def kind_of(tool: Json) -> str:
    return str(tool.get("type") or "function")


def _check_message(message: Any, param: str) -> None:
    role = require(require(message, dict, param).get("role"), str, f"{param}.role")
    if role not in _ROLES:
        raise RequestError(f"{param}.role", f"must be one of {', '.join(_ROLES)}")
    content = message.get("content")
    if isinstance(content, list):
        check_parts(content, f"{param}.content", {"text": {"text": str}})
    elif not isinstance(content, str) and (content is not None or role not in ("assistant", "function")):
        raise RequestError(f"{param}.content", "must be a string or an array of parts")
    if role == "tool":
        require(message.get("tool_call_id"), str, f"{param}.tool_call_id")
    if message.get("tool_calls") is not None:
        check_calls(message["tool_calls"], f"{param}.tool_calls")


def _tool_name(tool: Any, param: str) -> str:
    kind = require(require(tool, dict, param).get("type") or "function", str, f"{param}.type")
    if kind not in CLIENT_KINDS:
        # A tool that the provider hosts. A few are called by name, and wait for the client's answer.
        return str(details_of(tool).get("name") or kind)
    return str(
        require(require(tool.get(kind), dict, f"{param}.{kind}").get("name"), str, f"{param}.{kind}.name")
    )


def _read_choice(choice: Any) -> ToolChoice:
    match choice:
        case None | "auto":
            return ToolChoice()
        case "none":
            return ToolChoice("none")
        case "required" | "any":
            return ToolChoice("required")
        case {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto" | "required" as mode, "tools": list(tools)},
        }:
            param = "tool_choice.allowed_tools.tools"
            return ToolChoice(
                mode, allowed=tuple(_tool_name(tool, f"{param}[{i}]") for i, tool in enumerate(tools))
            )
        case {"type": str(kind)} if kind != "allowed_tools":
            return ToolChoice("required", named=_tool_name(choice, "tool_choice"))
    raise RequestError(
        "tool_choice", "must be none, auto, required, a named tool, or allowed_tools with its mode"
    )
