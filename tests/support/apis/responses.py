"""OpenAI's Responses API, on an account that stores nothing unless it is asked to."""

import itertools
import json
import re

from openai.types.responses.response_create_params import ResponseCreateParamsBase

from support.apis import chat, rules
from support.apis.rules import halves, need, signed, text_of, words

encode = rules.named_event
error = chat.error

_ids = itertools.count()
_made = set()
_after_reasoning = {}
_in_namespace = set()


def check(body, headers):
    rules.only_known(body, ResponseCreateParamsBase, extra=["stream", "client_metadata"])
    rules.check_markers(body, takes_controls=False)
    need("previous_response_id" not in body, "Previous response not found.")
    added = [item for item in body["input"] if item.get("type") == "additional_tools"]
    for item in added:
        need("imitation" not in body["model"], "Invalid value: 'additional_tools'.")
        need(item.get("role") == "developer", "Invalid role of additional_tools")
        need(not rules.markers(item, "prompt_cache_breakpoint"), "additional_tools takes no breakpoint")
    tools = [*body.get("tools", []), *(tool for item in added for tool in item["tools"])]
    for index, tool in enumerate(tools):
        need(
            tool["type"] in ("function", "custom", "namespace", "web_search"),
            f"Invalid value: 'tools[{index}].type'",
        )
        if tool["type"] == "function":
            need(
                "name" in tool and "function" not in tool,
                f"Missing required parameter: 'tools[{index}].name'.",
            )
            rules.check_schema(tool["name"], tool["parameters"] or {"type": "object"})
            need(
                tool.get("strict") is not None,
                "With strict left out, the model would fill in every optional parameter.",
            )
    names = [tool["name"] for tool in tools if "name" in tool]
    rules.check_names(names, 128)
    choice = body.get("tool_choice")
    need(
        not isinstance(choice, dict) or choice["type"] != "function" or choice["name"] in names,
        "Tool choice not found",
    )
    present = {item.get("id") for item in body["input"]}
    for item in body["input"]:
        _check_item(item, body, present)
    steps = list(_steps(body))
    rules.check_answered([kind for kind, _, _ in steps], [call_id for _, _, call_id in steps])


def _check_item(item, body, present):
    item_id, kind = item.get("id"), item.get("type", "message")
    # Codex names its own items, with a UUID.
    is_known = item_id is None or item_id in _made or re.search(r"_[0-9a-f]{8}-[-0-9a-f]{27}$", item_id)
    need(is_known, f"Item with id '{item_id}' not found.")
    need(
        _after_reasoning.get(item_id, item_id) in present,
        f"Item '{item_id}' was provided without its required 'reasoning' item",
    )
    need(len(item.get("call_id", "")) <= 64, "Invalid 'input[1].call_id': string too long.")
    if kind == "reasoning":
        need(body.get("store", True) or item.get("encrypted_content"), f"Item with id '{item_id}' not found.")
        need(
            item.get("encrypted_content") in (None, signed(body["model"][:4], item_id)),
            "The encrypted content could not be verified.",
        )
    elif kind == "message":
        need(
            item["role"] in ("system", "developer", "user", "assistant") and "tool_calls" not in item,
            "Invalid message",
        )
        kinds = (
            ("output_text", "refusal")
            if item["role"] == "assistant"
            else ("input_text", "input_image", "input_file")
        )
        need(
            isinstance(item["content"], str) or all(part["type"] in kinds for part in item["content"]),
            "Invalid part type",
        )
    elif kind == "function_call":
        json.loads(item["arguments"])
        need(item.get("namespace") or item_id not in _in_namespace, "Missing namespace for function_call.")


def _steps(body):
    if body.get("instructions"):
        yield "system", ("system", body["instructions"]), None
    for item in body["input"]:
        kind, role = item.get("type", "message"), item.get("role")
        if kind == "reasoning":
            yield "assistant", ("thought", text_of(item["summary"])), None
        elif kind in ("function_call", "custom_tool_call"):
            yield "call", ("call", item["name"]), item["call_id"]
        elif kind.endswith("_call_output"):
            yield "result", ("result", text_of(item["output"])), item["call_id"]
        elif kind == "message":
            yield role, ("system" if role == "developer" else role, text_of(item["content"])), None


def history(body):
    contents = (item.get("content") or item.get("output") for item in body["input"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return [step for _, step, _ in _steps(body)] + [
        ("image", part["image_url"]) for part in parts if "image_url" in part
    ]


def _added_names(body):
    added = (item for item in body["input"] if item.get("type") == "additional_tools")
    return [tool.get("name") for item in added for tool in item["tools"]]


def _free_text_names(body):
    holders = [body, *(item for item in body["input"] if item.get("type") == "additional_tools")]
    tools = (
        tool for holder in holders for each in holder.get("tools", ()) for tool in each.get("tools", [each])
    )
    return [tool["name"] for tool in tools if tool["type"] == "custom"]


def _new(prefix, **fields):
    _made.add(item_id := f"{prefix}_{next(_ids)}")
    return {"id": item_id} | fields


def whole(reply, body):
    output = [_new("ws", **item) for item in reply.message_extra.get("items", ())]
    if reply.content:
        part = {"type": "output_text", "text": reply.content, "annotations": []}
        output.append(_new("msg", type="message", role="assistant", status="completed", content=[part]))
    for entry in reply.tool_calls:
        if (name := entry["function"]["name"]) in _free_text_names(body):
            text = json.loads(entry["function"]["arguments"])["input"]
            output.append(_new("ctc", type="custom_tool_call", call_id=entry["id"], name=name, input=text))
            continue
        output.append(
            _new("fc", type="function_call", status="completed", call_id=entry["id"], **entry["function"])
        )
        if entry["function"]["name"] in _added_names(body):
            output[-1]["namespace"] = entry["function"]["name"]
            _in_namespace.add(output[-1]["id"])
    if hasattr(reply, "thought"):
        reasoning = _new("rs", type="reasoning", summary=[{"type": "summary_text", "text": reply.thought}])
        if "reasoning.encrypted_content" in body.get("include", ()):
            reasoning["encrypted_content"] = signed(body["model"][:4], reasoning["id"])
        _after_reasoning.update({item["id"]: reasoning["id"] for item in output})
        output.insert(0, reasoning)
    is_cut, usage = reply.finish_reason == "length", reply.usage
    cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return _new("resp", object="response", created_at=1, model=body["model"], output=output, error=None) | {
        "status": "incomplete" if is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "tools": body.get("tools", []),
        "tool_choice": body.get("tool_choice", "auto"),
        "parallel_tool_calls": True,
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"],
        },
    }


def events(reply, body):
    response = whole(reply, body)
    opening = response | {"status": "in_progress", "output": [], "usage": None}
    sent = [{"type": "created", "response": opening}, {"type": "in_progress", "response": opening}]
    for index, item in enumerate(response["output"]):
        empty, inner = _inside(item)
        # The encrypted reasoning is whole only in the last event.
        begun = {name: value for name, value in item.items() if name != "encrypted_content"} | empty
        sent.append({"type": "output_item.added", "output_index": index, "item": begun})
        sent += [event | {"item_id": item["id"], "output_index": index} for event in inner]
        sent.append({"type": "output_item.done", "output_index": index, "item": item})
    sent.append({"type": response["status"], "response": response})
    return [
        event | {"type": f"response.{event['type']}", "sequence_number": n} for n, event in enumerate(sent)
    ]


def _inside(item):
    if item["type"] == "function_call":
        deltas = [
            {"type": "function_call_arguments.delta", "delta": piece} for piece in halves(item["arguments"])
        ]
        done = {"type": "function_call_arguments.done", "arguments": item["arguments"], "name": item["name"]}
        return {"arguments": ""}, [*deltas, done]
    if item["type"] not in ("message", "reasoning"):
        return {}, []
    is_message = item["type"] == "message"
    holder, parts, texts = (
        ("content", "content_part", "output_text")
        if is_message
        else ("summary", "reasoning_summary_part", "reasoning_summary_text")
    )
    (part,), extra = item[holder], {"logprobs": []} if is_message else {}
    inner = [
        {"type": f"{parts}.added", "part": part | {"text": ""}},
        *({"type": f"{texts}.delta", "delta": word} | extra for word in words(part["text"])),
        {"type": f"{texts}.done", "text": part["text"]} | extra,
        {"type": f"{parts}.done", "part": part},
    ]
    return {holder: []}, [event | {f"{holder}_index": 0} for event in inner]


def has_text(event):
    return event["type"] == "response.output_text.delta"


def error_event(status, message):
    return {"type": "response.failed", "response": {"error": {"code": "server_error", "message": message}}}
