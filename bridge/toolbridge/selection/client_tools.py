"""A client's own tools as a catalogue, so that they can be selected like the bridge's."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from cachetools import LRUCache

from toolbridge.core import schemas
from toolbridge.core.json import Json, count_tokens, object_at
from toolbridge.core.patterns import Patterns, matcher
from toolbridge.core.tools import Catalogue, DeclaredFunction, Effect, Tool, function_definition
from toolbridge.core.verbs import ToolNames
from toolbridge.selection.prose import escape, shorten

# Agents name an MCP server's tool `mcp__SERVER__TOOL`, `SERVER__TOOL` or `mcp_SERVER_TOOL`.
_PREFIXED = re.compile(r"(?:mcp_+)?+(.+?)__(.+)|mcp_+([^_]+)_(.+)")
_UNPREFIXED = "client"
_KEPT = 16
_MAX_SERVER_NAMES = 400


class ClientCatalogues:
    """Makes the catalogue of each list of tools once. An agent sends the same list with every request."""

    def __init__(self, patterns: Patterns) -> None:
        self._is_wanted = matcher(patterns)
        self._recent: LRUCache[bytes, Catalogue] = LRUCache(_KEPT)

    def of(self, declared: bytes, functions: Callable[[], Iterable[DeclaredFunction]]) -> Catalogue:
        """`declared` is the list as it was sent, from which the `functions` follow."""
        key = hashlib.sha256(declared).digest()
        if key not in self._recent:
            # A tool that is declared again takes the later definition.
            latest = {each.function["name"]: each for each in functions()}
            self._recent[key] = Catalogue(
                _as_tool(each)
                for name, each in latest.items()
                if (each.is_deferred or self._is_wanted(name)) and _can_be_forwarded(each.function)
            )
        return self._recent[key]


def joined(ours: Catalogue, theirs: Catalogue) -> Catalogue:
    """Both as one catalogue. The same two give the same object, and so the same index."""
    return _joined(ours, theirs) if theirs else ours


@lru_cache(maxsize=2 * _KEPT)
def _joined(ours: Catalogue, theirs: Catalogue) -> Catalogue:
    whole = None if ours.whole is ours else _joined(ours.whole, theirs)
    return Catalogue({**ours, **theirs}.values(), whole)


def not_for_scripts(theirs: Catalogue) -> str:
    """For `run_script`'s description. The client runs these, and a script cannot wait for it."""
    servers = shorten(
        ", ".join(_clients_part(server, theirs) for server in theirs.by_server), _MAX_SERVER_NAMES
    )
    return f"It cannot call the tools of these servers: {escape(servers)}." if theirs else ""


def _clients_part(server: str, theirs: Catalogue) -> str:
    """The server's name, and which of its tools are meant if the bridge has a server of that name too."""
    ours = [tool.name for tool in theirs.whole.by_server[server] if tool.name not in theirs]
    if not ours:
        return server
    tools = theirs.by_server[server]
    prefixes = tuple(dict.fromkeys(tool.name.removesuffix(tool.tool) for tool in tools))
    is_ambiguous = any(name.startswith(prefixes) for name in ours)
    meant = [tool.name for tool in tools] if is_ambiguous else [f"{prefix}*" for prefix in prefixes]
    return f"{server} (only {', '.join(meant)})"


def _can_be_forwarded(function: Json) -> bool:
    """A provider needs the definition to hold its model to a strict schema, or to let code that it hosts call it."""
    return not function.get("strict") and function.get("allowed_callers") in (None, ["direct"])


def _as_tool(declared: DeclaredFunction) -> Tool:
    name, said = declared.function["name"], declared.function.get("description")
    description = said.strip() if isinstance(said, str) else ""
    schema = object_at(declared.function, "parameters")
    prefixed = _PREFIXED.fullmatch(name)
    server, own = filter(None, prefixed.groups()) if prefixed else (_UNPREFIXED, name)
    definition = function_definition(name, description, schemas.trim(schema))
    listing = {"name": own, "description": description, "inputSchema": schema}
    # The client decides whether a call may run. To the ranking, the effect is only a hint.
    effect = Effect.READ if ToolNames(server, [own]).only_reads(own) else Effect.WRITE
    return Tool(
        name,
        server,
        own,
        description,
        effect,
        listing,
        definition,
        count_tokens(definition),
        declared.instructions,
    )
