"""The tools of all servers under their public names, with the definitions that models get."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from toolbridge.core import schemas
from toolbridge.core.json import Json, count_tokens, digest
from toolbridge.core.verbs import ToolNames


class Effect(StrEnum):
    """What a tool does to the world. The order of calls and their approval both rest on this."""

    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


def effect_of(listing: Json, siblings: ToolNames | None = None) -> Effect:
    """Classify a tool as its server lists it, among its `siblings`. What is not known to be safe is destructive."""
    hints = listing.get("annotations")
    if not isinstance(hints, dict):
        hints = {}
    if hints.get("readOnlyHint") is True:
        return Effect.READ
    if hints.get("destructiveHint") is False:
        return Effect.WRITE
    # A title is a label, not a claim about behaviour.
    annotated = any(value is not None for key, value in hints.items() if key != "title")
    only_reads = not annotated and (siblings or ToolNames()).only_reads(listing["name"])
    return Effect.READ if only_reads else Effect.DESTRUCTIVE


log = logging.getLogger(__name__)

SEARCH_TOOLS = "search_tools"
CALL_TOOL = "call_tool"
CALL_READ_TOOL = "call_read_tool"
READ_RESULT = "read_result"
READ_RESOURCE = "read_resource"
RUN_SCRIPT = "run_script"
RUN_READ_SCRIPT = "run_read_script"
SCRIPT_TOOLS = (RUN_SCRIPT, RUN_READ_SCRIPT)
BUILTIN_NAMES = (SEARCH_TOOLS, CALL_TOOL, CALL_READ_TOOL, READ_RESULT, READ_RESOURCE, *SCRIPT_TOOLS)
"""No server's tool may take these."""

_MAX_NAME = 64
_VALID_NAME = re.compile(rf"[A-Za-z][A-Za-z0-9_-]{{0,{_MAX_NAME - 1}}}")


@dataclass(frozen=True, eq=False)
class Tool:
    """One tool of one server."""

    name: str
    """The public name, which models and clients use."""
    server: str
    tool: str
    """The server's own name for it."""
    description: str
    effect: Effect
    listing: Json
    """The entry of the server's `tools/list`, untouched."""
    definition: Json
    """The chat-completions function definition."""
    tokens: int
    instructions: str = ""
    """What its server says of how to use all of its tools."""

    @property
    def input_schema(self) -> Json:
        schema = self.listing.get("inputSchema")
        return schema if isinstance(schema, dict) else {}


class DeclaredFunction(NamedTuple):
    """A client's tool that takes JSON arguments."""

    function: Json
    """As chat completions defines it."""
    is_deferred: bool
    instructions: str = ""
    """What the client says of the namespace that it is in."""


class Catalogue(Mapping[str, Tool]):
    """An unchanging set of tools by public name, in name order. Two are equal only if they are one object."""

    def __init__(self, tools: Iterable[Tool], whole: "Catalogue | None" = None) -> None:
        self._tools = {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}
        self.whole: Catalogue = self if whole is None else whole
        """The catalogue that this one was narrowed from, which is the one to index."""

    @classmethod
    def build(
        cls,
        listings: Mapping[str, Sequence[Json]],
        unprefixed: Collection[str] = (),
        earlier: Iterable[Tool] = (),
        instructions: Mapping[str, str] | None = None,
    ) -> "Catalogue":
        """Make a catalogue from each server's `tools/list`. The `unprefixed` servers' tools keep their own names.

        Those of the `earlier` tools that have not changed are kept, so one server's news costs only its own share.
        """
        entries = {
            (server, listing["name"]): listing
            for server, listed in listings.items()
            for listing in listed
            if is_for_models(server, listing)
        }
        names, said = public_names(entries, unprefixed), instructions or {}
        kept = {
            pair: tool
            for tool in earlier
            if entries.get(pair := (tool.server, tool.tool)) is tool.listing
            and names[pair] == tool.name
            and said.get(tool.server, "") == tool.instructions
        }
        changed = {server for server, _ in entries.keys() - kept.keys()}
        siblings = {
            server: ToolNames(server, (own for owner, own in entries if owner == server))
            for server in changed
        }
        return cls(
            kept.get(pair)
            or _make_tool(names[pair], pair[0], entries[pair], siblings[pair[0]], said.get(pair[0], ""))
            for pair in entries
        )

    def narrow(self, keep: Callable[[Tool], bool]) -> "Catalogue":
        kept = [tool for tool in self._tools.values() if keep(tool)]
        return self if len(kept) == len(self) else Catalogue(kept, self.whole)

    @cached_property
    def tokens(self) -> int:
        """What sending every definition costs."""
        return sum(tool.tokens for tool in self._tools.values())

    @cached_property
    def by_server(self) -> dict[str, list[Tool]]:
        groups: dict[str, list[Tool]] = {}
        for tool in self._tools.values():
            groups.setdefault(tool.server, []).append(tool)
        return groups

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    # What `Mapping` supplies for the next two would go through `__getitem__`, at several times the cost.

    def get(self, name: str, default: Tool | None = None) -> Tool | None:  # type: ignore[override]
        return self._tools.get(name, default)

    def values(self) -> ValuesView[Tool]:
        return self._tools.values()

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


EMPTY_CATALOGUE = Catalogue(())


def public_names(
    pairs: Collection[tuple[str, str]], unprefixed: Collection[str]
) -> dict[tuple[str, str], str]:
    """A distinct, valid name for each pair of a server and its own name for something."""
    choices = {
        (server, own): (own, f"{server}__{own}") if server in unprefixed else (f"{server}__{own}",)
        for server, own in pairs
    }
    prefixed = Counter(wanted[-1] for wanted in choices.values())
    claims = (
        prefixed
        + Counter(wanted[0] for wanted in choices.values() if len(wanted) > 1)
        + Counter(BUILTIN_NAMES)
    )
    names = {}
    for pair, wanted in choices.items():
        # A bare name gives way to any other claim, so that no server can take over another's name.
        free = [name for name in wanted if (prefixed if name == wanted[-1] else claims)[name] == 1]
        names[pair] = next(filter(_VALID_NAME.fullmatch, free), None) or _cleaned_name(*pair)
    return names


def function_definition(name: str, description: str, parameters: Json) -> Json:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def is_for_models(server: str, listing: object) -> bool:
    match listing:
        case {"_meta": {"ui": {"visibility": list(audiences)}}} if "model" not in audiences:
            return False
        case {"execution": {"taskSupport": "required"}}:
            # It runs only as an MCP task, so a plain call would fail.
            return False
        case {"name": str(name)} if name:
            return True
    log.warning("server %s lists a tool with no name; it is left out", server)
    return False


def _cleaned_name(server: str, tool: str) -> str:
    suffix = "_" + digest(server, tool)[:6]
    prefix, own = (re.sub(r"[^A-Za-z0-9_-]+", "_", part).strip("_-") for part in (server, tool))
    if not prefix[:1].isalpha():
        prefix = "mcp" + prefix
    room = _MAX_NAME - len(suffix)
    # The tool's own name tells a model more than the server's does, so the server's is cut first.
    return f"{prefix[: max(12, room - len(own) - 2)]}__{own}"[:room] + suffix


def _make_tool(name: str, server: str, listing: Json, siblings: ToolNames, instructions: str) -> Tool:
    texts = (listing.get("description"), listing.get("title"))
    description = next((text.strip() for text in texts if isinstance(text, str) and text.strip()), "")
    schema = listing.get("inputSchema")
    definition = function_definition(
        name, description, schemas.trim(schema if isinstance(schema, dict) else {})
    )
    return Tool(
        name,
        server,
        listing["name"],
        description,
        effect_of(listing, siblings),
        listing,
        definition,
        count_tokens(definition),
        instructions,
    )
