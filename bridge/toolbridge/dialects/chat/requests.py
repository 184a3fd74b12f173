"""Checks and reads a chat request. Only what the bridge relies on is checked; the rest is the provider's."""

from typing import Any

from toolbridge.dialects.interface import Choice, Request
from toolbridge.errors import RequestError
from toolbridge.wire import Json

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_KINDS = {str: "a string", bool: "true or false", int: "an integer", list: "an array", dict: "an object"}


def read_request(body: Json) -> Request:
    require(body.get("model"), str, "model")
    messages = check_messages(body.get("messages"))
    optional(body, "stream_options", dict)
    replies = optional(body, "n", int)
    if replies is not None and replies < 1:
        raise RequestError("n", "must be at least 1")
    users = [optional(body, name, str) for name in ("user", "safety_identifier")]
    tools = optional(body, "tools", list) or []
    return Request(
        body=body,
        items=messages,
        client_tools=frozenset(_tool_name(tool, f"tools[{index}]") for index, tool in enumerate(tools)),
        choice=_read_choice(body.get("tool_choice")),
        stream=bool(optional(body, "stream", bool)),
        parallel=optional(body, "parallel_tool_calls", bool) is not False,
        structured=(optional(body, "response_format", dict) or {}).get("type", "text") != "text",
        several_replies=(replies or 1) > 1,
        user="\n".join(filter(None, users)) or None,
    )


def check_messages(messages: Any) -> list[Json]:
    checked: list[Json] = require(messages, list, "messages")
    if not checked:
        raise RequestError("messages", "must hold at least one message")
    for index, message in enumerate(checked):
        # The plain case comes first, as a long history is checked again on every request.
        is_plain = type(message) is dict and len(message) == 2 and type(message.get("content")) is str
        if not is_plain or message.get("role") not in ("user", "assistant", "system"):
            _check_message(message, f"messages[{index}]")
    return checked


def check_calls(calls: Any, param: str) -> list[Json]:
    checked: list[Json] = require(calls, list, param)
    for index, call in enumerate(checked):
        _tool_name(call, f"{param}[{index}]")
        require(call.get("id"), str, f"{param}[{index}].id")
    return checked


def require(value: Any, kind: type, param: str) -> Any:
    if type(value) is not kind:
        raise RequestError(param, "is required" if value is None else f"must be {_KINDS[kind]}")
    return value


def optional(body: Json, name: str, kind: type) -> Any:
    return None if body.get(name) is None else require(body[name], kind, name)


def _check_message(message: Any, param: str) -> None:
    role = require(require(message, dict, param).get("role"), str, f"{param}.role")
    if role not in _ROLES:
        raise RequestError(f"{param}.role", f"must be one of {', '.join(_ROLES)}")
    content = message.get("content")
    if isinstance(content, list):
        for index, part in enumerate(content):
            place = f"{param}.content[{index}]"
            if require(require(part, dict, place).get("type"), str, f"{place}.type") == "text":
                require(part.get("text"), str, f"{place}.text")
    elif not isinstance(content, str) and (content is not None or role not in ("assistant", "function")):
        raise RequestError(f"{param}.content", "must be a string or an array of parts")
    if role == "tool":
        require(message.get("tool_call_id"), str, f"{param}.tool_call_id")
    if message.get("tool_calls") is not None:
        check_calls(message["tool_calls"], f"{param}.tool_calls")


def _tool_name(tool: Any, param: str) -> str:
    kind = require(require(tool, dict, param).get("type") or "function", str, f"{param}.type")
    if kind not in ("function", "custom"):
        # A tool that the provider hosts.
        return str(kind)
    return str(
        require(require(tool.get(kind), dict, f"{param}.{kind}").get("name"), str, f"{param}.{kind}.name")
    )


def _read_choice(choice: Any) -> Choice:
    match choice:
        case None | "auto":
            return Choice()
        case "none":
            return Choice("none")
        case "required" | "any":
            return Choice("required")
        case {
            "type": "allowed_tools",
            "allowed_tools": {"mode": "auto" | "required" as mode, "tools": list(tools)},
        }:
            param = "tool_choice.allowed_tools.tools"
            return Choice(
                mode, allowed=tuple(_tool_name(tool, f"{param}[{i}]") for i, tool in enumerate(tools))
            )
        case {"type": str(kind)} if kind != "allowed_tools":
            return Choice("required", named=_tool_name(choice, "tool_choice"))
    raise RequestError(
        "tool_choice", "must be none, auto, required, a named tool, or allowed_tools with its mode"
    )
