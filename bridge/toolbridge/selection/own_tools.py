"""`search_tools` and `call_tool`, through which a model reaches tools outside the block."""

from collections import Counter

from toolbridge.core.json import BYTES_PER_TOKEN, Json
from toolbridge.core.tools import CALL_TOOL, SEARCH_TOOLS, Catalogue, function_definition
from toolbridge.selection.grouping import by_server
from toolbridge.selection.ranking.words import words
from toolbridge.selection.signatures import escape

_MAX_TOPICS = 5
_MAX_WORD = 32
_NAMES_SAMPLED = 40
_EMPTY_WORDS = frozenset(
    words("add all and api create delete for from get list mcp set the tool update with")
)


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
    """Each server, with as many of the commonest words in its tools' names as there is room for."""
    names = {server: [tool.tool for tool in own] for server, own in by_server(tools).items()}
    # The largest first, in case not all of them fit.
    servers = sorted(names, key=lambda server: (-len(names[server]), server))[: room // 8]
    topics = {escape(server[:_MAX_WORD]): _topics(server, names[server]) for server in servers}
    for count in range(_MAX_TOPICS, -1, -1):
        entries = [
            f"{name} ({' '.join(own[:count])})" if own[:count] else name for name, own in topics.items()
        ]
        if len(", ".join(entries).encode()) <= room:
            break
    while len(", ".join(entries).encode()) > room:
        entries.pop()
    if entries and len(entries) < len(names):
        entries.append(f"and {len(names) - len(entries)} more")
    return ", ".join(entries)


def _topics(server: str, names: list[str]) -> list[str]:
    sample = names[:: 1 + len(names) // _NAMES_SAMPLED]
    counts = Counter(word for name in sample for word in words(name) if 2 < len(word) <= _MAX_WORD)
    return [
        word for word, _ in counts.most_common() if word not in _EMPTY_WORDS and word not in server.lower()
    ]
