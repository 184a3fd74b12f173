"""The definitions of `search_tools` and `call_tool`, through which a model reaches tools outside the block."""

from collections import Counter

from toolbridge.catalogue import CALL_TOOL, SEARCH_TOOLS, Catalogue, function_definition
from toolbridge.selection.signatures import escape, shorten
from toolbridge.wire import BYTES_PER_TOKEN, Json


def search_tools_definition(tools: Catalogue, summary_tokens: int = 250) -> Json:
    """The same bytes for the same tools, so that conversations can share a cached prefix."""
    description = "Find more tools. Use it when no tool that you have fits a step."
    if summary := _summarise_servers(tools, summary_tokens * BYTES_PER_TOKEN):
        description += f" Servers: {summary}"
    query = {
        "type": "string",
        "description": "What you need to do, in English, or a tool name. One need a line.",
    }
    return function_definition(
        SEARCH_TOOLS, description, {"type": "object", "properties": {"query": query}, "required": ["query"]}
    )


def call_tool_definition() -> Json:
    return function_definition(
        CALL_TOOL,
        f"Call a tool that is listed in <more_tools> or that {SEARCH_TOOLS} found.",
        {
            "type": "object",
            "properties": {
                "name": {"type": "string"},
                "arguments": {"type": "object", "additionalProperties": True},
            },
            "required": ["name", "arguments"],
        },
    )


def _summarise_servers(tools: Catalogue, room: int) -> str:
    sizes = Counter(tool.server for tool in tools.values())
    return shorten(", ".join(escape(server) for server in sorted(sizes)), room) if room else ""
