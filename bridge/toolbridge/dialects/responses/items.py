"""The kinds of item, the names of tools, and the pages in which the API lists a stored response's items."""

from collections.abc import Iterator, Mapping, Sequence

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.common import as_text, objects_in, parts_of, text_part

INSTRUCTIONS = "instructions"
"""The role of the item that stands for the `instructions` field."""
OURS = "tb"
"""Starts the ids that the bridge makes up, after their prefix. No provider knows those."""

NAMED_CALLS = ("function_call", "custom_tool_call")
CLIENT_KINDS = ("function", "custom")
TOOL_SEARCH = "tool_search"
ADDITIONAL_TOOLS = "additional_tools"
SEARCH_OUTPUT = "tool_search_output"
DECLARATIONS = (ADDITIONAL_TOOLS, SEARCH_OUTPUT)
"""The kinds of item that declare tools."""
_ID_PREFIXES = {
    "tool_search_call": "tsc",
    "message": "msg",
    "reasoning": "rs",
    "custom_tool_call": "ctc",
    "mcp_call": "mcp",
}


def kind_of(item: Json) -> str:
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def is_call(item: Json) -> bool:
    """Whether the client or the bridge has to answer it. The provider answers the calls of the tools it runs."""
    kind = kind_of(item)
    return kind in NAMED_CALLS or (
        kind.endswith("_call") and isinstance(item.get("call_id"), str) and not _is_hosted(item)
    )


def is_answer(item: Json) -> bool:
    return kind_of(item).endswith(("_output", "_response")) and not _is_hosted(item)


def is_ours(item: Json) -> bool:
    return as_text(item.get("id")).partition("_")[2].startswith(OURS)


def own_item_id(kind: str, response_id: str, place: object) -> str:
    return f"{_ID_PREFIXES.get(kind, 'fc')}_{response_id.partition('_')[2]}_{place}"


def name_of(call: Json) -> str:
    """The one name under which the loop knows a call's tool."""
    if kind_of(call) not in NAMED_CALLS:
        return kind_of(call).removesuffix("_call")
    return flat_name(call.get("namespace"), as_text(call.get("name")) or "unnamed")


def flat_name(namespace: object, name: str) -> str:
    # A call may name these two namespaces or not: the default one, and the one that a lone deferred tool is given.
    is_implied = not namespace or namespace in ("functions", name)
    return name if is_implied else f"{str(namespace).removesuffix('__')}__{name}"


def names_in(tools: Sequence[Json]) -> list[str]:
    return [flat_name(space, tool["name"]) for space, tool in functions_in(tools)]


def is_own_search(tool: Json) -> bool:
    """Whether it is a tool search that the client runs."""
    return tool["type"] == TOOL_SEARCH and tool.get("execution") == "client"


def functions_in(tools: Sequence[Json]) -> Iterator[tuple[str | None, Json]]:
    """The client's own tools, each with its namespace."""
    for tool in tools:
        if tool["type"] == "namespace":
            yield from ((tool["name"], inner) for inner in tool["tools"])
        elif tool["type"] in CLIENT_KINDS:
            yield None, tool


def texts_in(content: object) -> list[str]:
    return [text for part in parts_of(content) if (text := as_text(part.get("text") or part.get("refusal")))]


def reasoning_in(item: Json) -> str:
    return "\n\n".join(texts_in(objects_in(item.get("summary")) or item.get("content")))


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def annotations_from_chat(message: Json) -> list[Json]:
    cited = (each.get("url_citation") for each in objects_in(message.get("annotations")))
    return [each | {"type": "url_citation"} for each in cited if isinstance(each, dict)]


def message_item(parts: list[Json]) -> Json:
    return {"type": "message", "role": "assistant", "status": "completed", "content": parts}


def _is_hosted(item: Json) -> bool:
    environment = item.get("environment")
    in_container = isinstance(environment, dict) and environment.get("type") == "container_reference"
    return in_container or item.get("execution") == "server"


_LIMITS = {str(limit): limit for limit in range(1, 101)}


def page_of(inputs: Sequence[Json], response_id: str, query: Mapping[str, str]) -> Json:
    limit, order, after = (
        _LIMITS.get(query.get("limit", "20")),
        query.get("order", "desc"),
        query.get("after"),
    )
    if limit is None:
        raise RequestError("limit", "must be from 1 to 100")
    if order not in ("asc", "desc"):
        raise RequestError("order", "must be asc or desc")
    items = [_as_listed(item, response_id, position) for position, item in enumerate(inputs)]
    items = items if order == "asc" else items[::-1]
    # The last of several with one id, or a client that repeats an id would page for ever.
    ends = {str(item["id"]): end for end, item in enumerate(items, 1)}
    if after and after not in ends:
        raise RequestError("after", "is not the id of one of this response's input items")
    rest = items[ends[after] :] if after else items
    ids = [item["id"] for item in rest[:limit]] or [None]
    bounds = {"first_id": ids[0], "last_id": ids[-1], "has_more": len(rest) > limit}
    return {"object": "list", "data": rest[:limit]} | bounds


def _as_listed(item: Json, response_id: str, position: int) -> Json:
    kind = kind_of(item)
    listed = item | {
        "id": item.get("id") or own_item_id(kind, response_id, f"in{position}"),
        "type": kind,
        "status": item.get("status") or "completed",
    }
    if kind == "message" and isinstance(text := item["content"], str):
        listed["content"] = [
            output_text(text) if item["role"] == "assistant" else text_part(text, "input_text")
        ]
    return listed
