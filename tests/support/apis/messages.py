"""Anthropic's Messages API. As on its newest models, a thinking block is tied to all that came before it."""

import itertools
import json
import re

from anthropic.types.message_create_params import MessageCreateParamsBase

from support.apis import rules
from support.apis.rules import halves, need, signed, text_of, words

encode = rules.named_event

_ids = itertools.count()
_BLOCKS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title"},
    "tool_use": {"id", "name", "input"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "server_tool_use": {"id", "name", "input"},
    "web_search_tool_result": {"tool_use_id", "content"},
}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def check(body, headers):
    need("anthropic-version" in headers, "anthropic-version: header is required")
    in_beta = ["context_management"] * ("context-management-" in headers.get("anthropic-beta", ""))
    rules.only_known(
        body, MessageCreateParamsBase, extra=["stream", "temperature", "top_p", "top_k", *in_beta]
    )
    need("max_tokens" in body, "max_tokens: Field required")
    rules.check_markers(body, takes_controls=True, takes_breakpoints=False)
    tools, choice = body.get("tools", []), body.get("tool_choice", {"type": "auto"})
    need(tools or "tool_choice" not in body, "tool_choice may only be specified while providing tools")
    need(choice["type"] in ("auto", "any", "tool", "none"), "tool_choice: unknown type")
    for index, tool in enumerate(tools):
        need(
            tool.get("type") in (None, "custom", "web_search_20250305", "bash_20250124"),
            f"tools.{index}: Input tag is unknown",
        )
        if "type" not in tool:
            check_tool(tool)
    rules.check_names([tool["name"] for tool in tools], 128)
    need(choice.get("name") in (None, *(tool["name"] for tool in tools)), "tool_choice: Tool not found")
    _check_history(body)
    _check_deferred_tools(body)
    _check_tool_changes(body, headers.get("anthropic-beta", "").split(","))
    if (thinking := body.get("thinking", {})).get("type") == "enabled":
        need(
            1024 <= thinking["budget_tokens"] < body["max_tokens"],
            "max_tokens must be greater than budget_tokens",
        )
        need(
            choice["type"] in ("auto", "none"),
            "Thinking may not be enabled when tool_choice forces tool use.",
        )
        turn = itertools.takewhile(
            lambda m: _blocks(m)[0]["type"] == "tool_result" or m["role"] != "user", body["messages"][::-1]
        )
        for first in list(turn)[-1:]:
            need(
                "thinking" in _blocks(first)[0]["type"],
                "Expected `thinking` or `redacted_thinking`, but found another",
            )


def check_tool(tool):
    need(
        tool.keys() <= {"name", "description", "input_schema", "cache_control", "strict", "defer_loading"},
        "tools: Extra inputs",
    )
    rules.check_schema(tool["name"], tool["input_schema"])
    for key in (key for node in rules.subschemas(tool["input_schema"]) for key in node.get("properties", ())):
        need(
            re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key),
            "tools.0.input_schema.properties: keys should match pattern",
        )


def _check_deferred_tools(body):
    tools = body.get("tools", [])
    deferred = [tool for tool in tools if tool.get("defer_loading")]
    is_old = re.search(r"claude-3|-4(-[01]|-2025|$)", body["model"])
    need(not (deferred and is_old), "tools.0.defer_loading: Extra inputs are not permitted")
    need(not deferred or len(deferred) < len(tools), "At least one tool must have defer_loading=false")
    need(not rules.markers(deferred), "A tool with defer_loading cannot have cache_control")
    for block in (block for message in body["messages"] for block in _blocks(message)):
        parts = block.get("content") if block["type"] == "tool_result" else None
        names = [p["tool_name"] for p in parts if "tool_name" in p] if isinstance(parts, list) else []
        need(
            not names or len(names) == len(parts), "tool_reference blocks cannot be mixed with other content"
        )
        need({*names} <= {tool["name"] for tool in tools}, "Tool reference not found in available tools")


def _check_tool_changes(body, betas):
    roles = [*(message["role"] for message in body["messages"]), "assistant"]
    known = {tool["name"] for tool in body.get("tools", ())}
    for position, message in enumerate(body["messages"]):
        for change in (b["tool"] for b in _blocks(message) if b["type"] in ("tool_addition", "tool_removal")):
            need(
                roles[position - 1 : position + 2] == ["user", "system", "assistant"],
                "A system message must follow a user message, and must be last or come before the assistant's",
            )
            if change["type"] == "tool_reference":
                need("mid-conversation-tool-changes-2026-07-01" in betas, "tool_addition needs its beta")
                need(change.get("name") in known, "tool_reference_unresolved")
                continue
            need("inline-tools-2026-09-15" in betas, "Input tag 'tool_definition' is unknown")
            check_tool(change["definition"])
            rules.check_names([name := change["definition"]["name"]], 128)
            need(name not in known, f"tool_name_conflict: {name}")
            known.add(name)


def _check_history(body):
    takes_system = re.search(r"opus-(4-8|5)|sonnet-5-5|fable|mythos", body["model"])
    for position, message in enumerate(body["messages"]):
        if takes_system and position and message["role"] == "system":
            continue
        is_change = any(block["type"] == "tool_addition" for block in _blocks(message))
        need(not is_change, f'messages: Unexpected role "{message["role"]}".')
        need(
            message["role"] in ("user", "assistant") and len(message) == 2,
            f"messages.{position}: Unexpected role or field",
        )
        need(message["content"], f"messages.{position}: all messages must have non-empty content")
        for block in _blocks(message):
            kind = block["type"]
            need(
                kind in _BLOCKS and block.keys() <= {"type", "cache_control", *_BLOCKS[kind]},
                f"Extra inputs in {block}",
            )
            need(
                kind != "text" or block["text"].strip(),
                "text content blocks must contain non-whitespace text",
            )
            need(
                kind != "tool_use" or re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]),
                "tool_use.id: should match pattern",
            )
            need(
                kind != "tool_use" or isinstance(block["input"], dict),
                "tool_use.input: should be a dictionary",
            )
            need(
                "thinking" not in kind or "cache_control" not in block,
                "cache_control cannot be set on thinking",
            )
            if kind == "thinking":
                is_valid = block["signature"] == _signature(
                    body, body["messages"][:position], block["thinking"]
                )
                need(is_valid, f"messages.{position}.content.0: Invalid `signature` in `thinking` block")
    steps = list(_steps(body))
    used = [call_id for kind, _, call_id in steps if kind == "call"]
    need(len(set(used)) == len(used), "`tool_use` ids must be unique")
    rules.check_answered([kind for kind, _, _ in steps], [call_id for _, _, call_id in steps])


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(child) for key, child in value.items() if key != "cache_control"}
    return [*map(unmarked, value)] if isinstance(value, list) else value


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def in_prefix(body):
    """A deferred tool is not part of the prompt until a reference to it is."""
    return [tool for tool in body.get("tools", ()) if not tool.get("defer_loading")]


def _signature(body, before, thought):
    return signed(body["model"][:4], unmarked([in_prefix(body), body.get("system"), before]), thought)


def _steps(body):
    if "system" in body:
        yield "system", ("system", text_of(body["system"])), None
    for message in body["messages"]:
        role = message["role"]
        for kind, group in itertools.groupby(_blocks(message), lambda block: block["type"]):
            blocks = list(group)
            if kind == "text":
                yield role, (role, text_of(blocks)), None
            for block in blocks:
                if kind == "thinking":
                    yield role, ("thought", block["thinking"]), None
                elif kind == "tool_use":
                    yield "call", ("call", block["name"]), block["id"]
                elif kind == "tool_result":
                    yield "result", ("result", text_of(block["content"])), block["tool_use_id"]


def _images(value):
    if isinstance(value, dict) and value.get("type") == "image":
        return [("image", f"data:{value['source']['media_type']};base64,{value['source']['data']}")]
    children = value if isinstance(value, list) else [value.get("content")] if isinstance(value, dict) else []
    return [image for child in children for image in _images(child)]


def history(body):
    return [step for _, step, _ in _steps(body)] + _images(body["messages"])


def whole(reply, body):
    content = list(reply.message_extra.get("blocks", ()))
    if hasattr(reply, "thought"):
        signature = _signature(body, body["messages"], reply.thought)
        content.insert(0, {"type": "thinking", "thinking": reply.thought, "signature": signature})
    if reply.content:
        content.append({"type": "text", "text": reply.content})
    for entry in reply.tool_calls:
        name, arguments = entry["function"]["name"], json.loads(entry["function"]["arguments"])
        content.append({"type": "tool_use", "id": entry["id"], "name": name, "input": arguments})
    cached = reply.usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    usage = {
        "input_tokens": reply.usage["prompt_tokens"] - cached,
        "output_tokens": reply.usage["completion_tokens"],
    }
    reason = (
        "max_tokens" if reply.finish_reason == "length" else "tool_use" if reply.tool_calls else "end_turn"
    )
    return {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": reason,
        "stop_sequence": None,
        "usage": usage | {"cache_read_input_tokens": cached, "cache_creation_input_tokens": 0},
    }


def events(reply, body):
    message = whole(reply, body)
    opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    sent = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        empty, deltas = {}, []
        if block["type"] == "text":
            empty, deltas = (
                {"text": ""},
                [{"type": "text_delta", "text": word} for word in words(block["text"])],
            )
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif "input" in block:
            pieces = halves(json.dumps(block["input"])) if block["input"] else [""]
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": piece} for piece in pieces],
            )
        sent.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        sent += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        sent.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": message["usage"]["output_tokens"]}
    return [*sent, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]


def has_text(event):
    return "text" in event.get("delta", {})


def error(status, message):
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


error_event = error
