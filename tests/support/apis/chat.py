"""Chat completions as OpenAI has it, with the further rules of the provider that a model's name points to."""

import json
import re
from dataclasses import replace

from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from support.apis.rules import (
    check_answered,
    check_markers,
    check_names,
    check_schema,
    need,
    only_known,
    signed,
    subschemas,
    text_of,
)

GEMINI_REFUSES = {
    *(
        "$schema",
        "$ref",
        "$defs",
        "const",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "uniqueItems",
        "propertyNames",
    ),
    *("multipleOf", "examples", "additionalProperties", "oneOf", "allOf"),
}
_MESSAGE_FIELDS = {
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "refusal",
    "annotations",
    "reasoning_details",
}


def check(body, headers):
    model, tools = body["model"], body.get("tools", [])
    of_its_server = ["chat_template_kwargs"] * ("Qwen/" in model)
    only_known(body, CompletionCreateParamsBase, extra=["stream", "cache_control", *of_its_server])
    check_markers(body, takes_controls="claude" in model)
    need(
        tools or not body.keys() & {"tools", "tool_choice", "parallel_tool_calls"},
        "tool settings without tools",
    )
    need(body.get("stream") or "stream_options" not in body, "stream_options is only allowed with stream")
    need(len(tools) <= 128, "Invalid 'tools': array too long. Expected at most 128.")
    for index, tool in enumerate(tools):
        need(
            tool["type"] in ("function", "custom"),
            f"Invalid value for 'tools[{index}].type': {tool['type']!r}",
        )
    functions = [tool["function"] for tool in tools if "function" in tool]
    check_names([function["name"] for function in functions])
    for function in functions:
        check_function(function, model)
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        need("gguf" not in model, "Wrong type supplied for parameter 'tool_choice'. Expected 'string'")
        need(
            "function" not in choice or choice["function"]["name"] in [f["name"] for f in functions],
            "unknown choice",
        )
    need(
        "gemini" not in model or not (tools and "response_format" in body),
        "Function calling with a response mime type is unsupported",
    )
    for message in body["messages"]:
        _check_message(message, model)
    steps = list(_steps(body))
    check_answered([kind for kind, _, _ in steps], [call_id for _, _, call_id in steps])


def check_function(function, model):
    schema = function.get("parameters", {"type": "object"})
    check_schema(function["name"], schema)
    for node in subschemas(schema):
        if "gemini" in model:
            place = "at 'tools[0].function_declarations[0].parameters'"
            need(
                not node.keys() & GEMINI_REFUSES,
                f"Unknown name {sorted(node.keys() & GEMINI_REFUSES)} {place}",
            )
            need(not isinstance(node.get("type"), list), f'Unknown name "type" {place}')
            need(all(isinstance(value, str) for value in node.get("enum", ())), f"Invalid value {place}")
            need(
                set(node.get("required", ())) <= set(node.get("properties", ())),
                f"property is not defined {place}",
            )
            need(node.get("items") != {}, f"{place}.items: missing field")
        if "gguf" in model:
            need("pattern" not in node and node.get("maxLength", 0) < 2000, "Failed to parse grammar")


def _check_message(message, model):
    known = _MESSAGE_FIELDS | ({"reasoning_content"} if "deepseek" in model else set())
    need(message.keys() <= known, f"property {sorted(message.keys() - known)} is unsupported")
    parts = message["content"] if isinstance(message.get("content"), list) else []
    kinds = ("text", "image_url", "file") if message["role"] == "user" else ("text",)
    need(all(part["type"] in kinds for part in parts), "Invalid content part")
    for detail in message.get("reasoning_details", ()):
        need(
            detail["signature"] == signed(model[:4], detail["text"]), "Invalid signature in reasoning_details"
        )
    calls = message.get("tool_calls") or []
    need(not calls or message["content"] != "", "text content blocks must be non-empty")
    need(
        not calls or "deepseek" not in model or "reasoning_content" in message,
        "The reasoning_content must be passed back",
    )
    need(
        not calls or "gemini" not in model or "extra_content" in calls[0],
        "Function call is missing a thought_signature",
    )
    for entry in calls:
        need("gemini" in model or "extra_content" not in entry, "Unknown parameter: extra_content")
        need(len(entry["id"]) <= 40, "Invalid 'messages[1].tool_calls[0].id': string too long.")
        need(
            "mistral" not in model or re.fullmatch("[A-Za-z0-9]{9}", entry["id"]),
            "Tool call id must have a length of 9.",
        )
        if "function" in entry:
            check_names([entry["function"]["name"]])
            json.loads(entry["function"]["arguments"])


def _steps(body):
    for message in body["messages"]:
        role, text = message["role"], text_of(message.get("content"))
        yield from (
            ("assistant", ("thought", detail["text"]), None)
            for detail in message.get("reasoning_details", ())
        )
        if role == "tool":
            yield "result", ("result", text), message["tool_call_id"]
        elif text:
            yield role, ("system" if role == "developer" else role, text), None
        parts = message["content"] if isinstance(message.get("content"), list) else []
        yield from (
            (role, ("image", part["image_url"]["url"]), None) for part in parts if "image_url" in part
        )
        for entry in message.get("tool_calls") or ():
            yield "call", ("call", entry[entry["type"]]["name"]), entry["id"]


def history(body):
    return [step for _, step, _ in _steps(body)]


def _signed(reply, body):
    if not hasattr(reply, "thought"):
        return reply
    detail = {
        "type": "reasoning.text",
        "text": reply.thought,
        "signature": signed(body["model"][:4], reply.thought),
    }
    return replace(reply, message_extra={"reasoning_details": [detail | {"index": 0}]})


def whole(reply, body):
    return _signed(reply, body).whole(body)


def events(reply, body):
    return [*_signed(reply, body).chunks(body), "[DONE]"]


def encode(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def has_text(event):
    return isinstance(event, dict) and any(choice["delta"].get("content") for choice in event["choices"])


def error(status, message):
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


error_event = error
