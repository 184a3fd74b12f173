"""What a model refuses beyond its API's rules, by its real name and in its provider's own words."""

import json
import re
from itertools import pairwise

from support.apis.rules import Refused, need

NO_TOOLS_ON_CHAT = (
    "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


def check(api, body):
    """`api` is the name of the API."""
    for pattern, rules in _MODELS.items():
        if re.search(pattern, body["model"], re.IGNORECASE):
            rules(api, body)


def _effort(body):
    setting = body.get("reasoning") or body.get("output_config") or {}
    return body.get("reasoning_effort") or setting.get("effort")


def _roles(body):
    return [message["role"] for message in body.get("messages", ())]


def _openai_reasoning(api, body):
    model, effort = body["model"], _effort(body)
    # The strictest report has these refuse tools on chat with no effort set.
    need(
        api != "chat"
        or not body.get("tools")
        or not re.search(r"gpt-(5\.[4-9]|[6-9])", model)
        or effort == "none",
        NO_TOOLS_ON_CHAT.format(model),
    )
    need(
        effort != "none" or not re.search(r"gpt-6(-astra|\.1-sol|\.[23])", model),
        "Unsupported value: 'reasoning_effort' does not support 'none' with this model.",
    )
    need(
        "max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    )
    if effort != "none" and (effort or not re.search(r"gpt-5\.[1-4]", model)):
        need(
            body.get("temperature", 1) == 1,
            f"Unsupported value: 'temperature' does not support {body.get('temperature')} with this model. "
            "Only the default (1) value is supported.",
        )
        need("top_p" not in body, "Unsupported parameter: 'top_p' is not supported with this model.")


def _gpt_4(api, body):
    need(not _effort(body), "Unrecognized request argument supplied: reasoning_effort")
    limit = body.get("max_tokens") or body.get("max_completion_tokens") or 0
    need(
        limit <= 16384 or "gpt-4o" not in body["model"],
        f"max_tokens is too large: {limit}. This model supports at most 16384 completion tokens.",
    )


def _claude(api, body):
    is_current = re.search(r"-(4-[7-9]|[5-9])\b", re.sub(r"-4-[0-6]", "", body["model"]))
    for name in ("temperature", "top_p", "top_k"):
        need(not is_current or name not in body, f"`{name}` is deprecated for this model.")
    need(
        "thinking" not in body or body.get("temperature", 1) == 1,
        "`temperature` may only be set to 1 when thinking is enabled.",
    )
    need(
        not {"temperature", "top_p"} <= body.keys(),
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
    )
    need(
        is_current or _effort(body) != "xhigh",
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.",
    )
    for place, message in enumerate(body.get("messages", ())):
        need(
            message.get("clear_at") != "next_user_message" or "cache_control" not in json.dumps(message),
            f"messages.{place}.content.0: cache_control is not permitted on a message with clear_at",
        )


def _mistral(api, body):
    if "user" in body:
        problem = {
            "type": "extra_forbidden",
            "loc": ["body", "user"],
            "msg": "Extra inputs are not permitted",
        }
        raise Refused(json.dumps({"detail": [problem]}), 422)
    roles = _roles(body)
    for before, role in pairwise(roles):
        need(
            (before, role) not in (("tool", "user"), ("tool", "system"), ("assistant", "system")),
            f"Unexpected role '{role}' after role '{before}'",
        )


def _qwen(api, body):
    if "system" in _roles(body)[1:]:
        raise Refused("System message must be at the beginning.", 500)


def _gemma(api, body):
    roles = _roles(body)
    turns = roles[1:] if roles[:1] == ["system"] else roles
    need(
        all((role == "user") == (place % 2 == 0) for place, role in enumerate(turns)),
        "Conversation roles must alternate user/assistant/user/assistant/...",
    )


def _on_ollama(api, body):
    need(_effort(body) in (None, "none"), f'"{body["model"]}" does not support thinking')


def _short_descriptions(api, body):
    for place, tool in enumerate(body.get("tools", ())):
        length = len((tool.get("function") or tool).get("description", ""))
        need(
            length <= 1024,
            f"Invalid 'tools[{place}].function.description': string too long. "
            f"Expected a string with maximum length 1024, but got a string with length {length} instead.",
        )


_MODELS = {
    r"gpt-[5-9]|^o[134]": _openai_reasoning,
    r"gpt-4": _gpt_4,
    r"gpt-35-turbo": _short_descriptions,
    r"claude-(opus|sonnet|haiku|fable)": _claude,
    r"stral": _mistral,
    r"qwen3": _qwen,
    r"^google/gemma-3": _gemma,
    r"^(llama3|qwen3-coder).*:": _on_ollama,
}
