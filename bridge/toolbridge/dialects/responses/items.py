"""The kinds of item, and the names of tools."""

from collections.abc import Iterator, Sequence

from toolbridge.core.json import Json
from toolbridge.dialects.common import as_text, objects_in, parts_of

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
