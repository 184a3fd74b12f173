"""The bridge's calls and holds as the items that Responses has for an MCP server which the provider runs.

To such a client the bridge is one server, labelled `toolbridge`. No provider knows these items, so they are taken
out of a history, and the answers to a hold become the message that a user would have typed.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from toolbridge.core.calls import Result
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.base import Request
from toolbridge.dialects.common import as_text, without
from toolbridge.dialects.responses.items import is_ours, kind_of
from toolbridge.dialects.responses.requests import with_tools

LABEL = "toolbridge"
_KINDS = ("mcp_call", "mcp_approval_request")
_APPROVAL_ID = re.compile(r"mcpr_(?P<code>tb[a-z0-9]{12})_(?P<number>\d{1,6})of(?P<count>\d{1,6})")


def approval_ids(code: str, count: int) -> list[str]:
    """One for each call of a hold. It holds all that is needed to read an answer that comes without its request."""
    return [f"mcpr_{code}_{number}of{count}" for number in range(1, count + 1)]


def approval_request(approval_id: str, tool: str, arguments: str) -> Json:
    return {"id": approval_id, "type": "mcp_approval_request"} | _naming(tool, arguments)


def running_call(tool: str, arguments: str, approval_id: str | None) -> Json:
    state = {"status": "in_progress", "output": None, "error": None, "approval_request_id": approval_id}
    return {"type": "mcp_call"} | _naming(tool, arguments) | state


def ended_call(item: Json, result: Result) -> Json:
    if result.is_error:
        error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": result.text}]}
        return item | {"status": "failed", "error": error}
    return item | {"status": "completed", "output": result.text}


def _naming(tool: str, arguments: str) -> Json:
    return {"server_label": LABEL, "name": tool, "arguments": arguments}


def without_own_server(request: Request, *, is_native: bool) -> Request:
    """`request` without the entry of `tools` that stands for the bridge, or `request` itself if it has none.

    An agent framework takes items only from a server that it has declared. An entry with an address is a real server
    for the provider to reach, unless the client has asked for the bridge's items.
    """

    def is_own(tool: Json) -> bool:
        has_address = any(map(tool.get, ("server_url", "connector_id", "tunnel_id")))
        return tool["type"] == "mcp" and tool.get("server_label") == LABEL and (is_native or not has_address)

    listed = request.body.get("tools") or []
    if not any(map(is_own, listed)):
        return request
    others = [tool for tool in listed if not is_own(tool)]
    body = without(request.body, "tools") | ({"tools": others} if others else {})
    return with_tools(replace(request, body=body))


def in_plain_terms(items: Sequence[Json]) -> tuple[list[Json | None], frozenset[str]]:
    """`items`, each in its place or None if it goes, and the codes that they approve. Raises `RequestError`."""
    plain: list[Json | None] = []
    answers: dict[str, list[Json]] = defaultdict(list)
    places = {}
    for item in items:
        found = item.get("type") == "mcp_approval_response" and _APPROVAL_ID.fullmatch(
            as_text(item.get("approval_request_id"))
        )
        if found:
            answers[found["code"]].append(item)
            places[found["code"]] = len(plain), int(found["count"])
        plain.append(None if found or _is_own_item(item) else item)
    for code, (place, count) in places.items():
        plain[place] = {"role": "user", "content": _in_words(answers[code], code, count)}
    return plain, frozenset(code for code, given in answers.items() if all(each["approve"] for each in given))


def _is_own_item(item: Json) -> bool:
    kind = kind_of(item)
    if kind == "item_reference":
        return is_ours(item) and item["id"].startswith("mcp")
    return kind in _KINDS and (is_ours(item) if item.get("id") else item.get("server_label") == LABEL)


def _in_words(answers: Sequence[Json], code: str, count: int) -> str:
    """One code covers all the calls of a hold, so they run only if every one of them is approved."""
    if not all(isinstance(answer.get("approve"), bool) for answer in answers):
        raise RequestError("input", "has an mcp_approval_response whose `approve` is not true or false")
    refused = {answer["approval_request_id"]: answer for answer in answers if not answer["approve"]}
    if not refused:
        if len({answer["approval_request_id"] for answer in answers}) < count:
            raise RequestError("input", f"must answer all {count} mcp_approval_request items of one response")
        return f"approve {code}"
    numbers = ", ".join(name.rpartition("_")[2].partition("of")[0] for name in refused)
    which = "that" if len(refused) == count else f"only number {numbers} of those {count} calls"
    # Quoted, so that no reason can make a line that approves.
    reasons = [f" Reason: {to_text(each['reason'])}" for each in refused.values() if each.get("reason")]
    return f"I refuse {which}.{''.join(dict.fromkeys(reasons))}"
