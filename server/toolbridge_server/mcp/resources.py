"""The resources of all servers. They keep their URIs, so that a link in a tool's result can be followed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from cachetools import LRUCache

from toolbridge.core.json import Json, digest
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.protocol import INVALID_PARAMS, RESOURCE_NOT_FOUND, Listed, RpcError
from toolbridge.servers.server import Server
from toolbridge_server.mcp.aggregation import known, page, refresh, servers_with
from toolbridge_server.mcp.request import ClientRequest

# Where several servers list one URI, the first keeps it and the others' are put behind this and their name.
_SCHEME = "toolbridge://server/"
_URI_KEYS: dict[Listed, str] = {"resources": "uri", "resourceTemplates": "uriTemplate"}

_link_sources = LRUCache[str, str](maxsize=10_000)


class Source(NamedTuple):
    """A server that may have a resource."""

    server: Server
    uri: str
    """As that server knows it."""


async def list_resources(toolbox: Toolbox, request: ClientRequest) -> Json:
    return await _list(toolbox, "resources")


async def list_templates(toolbox: Toolbox, request: ClientRequest) -> Json:
    return await _list(toolbox, "resourceTemplates")


async def read_resource(toolbox: Toolbox, request: ClientRequest) -> Json:
    uri, refusals = request.text("uri"), []
    for server, own_uri in await find_sources(toolbox, uri):
        try:
            result = await server.request("resources/read", {"uri": own_uri}, request)
        except RpcError as refusal:
            refusals.append(refusal)
            continue
        if own_uri != uri and isinstance(parts := result.get("contents"), list):
            renamed = [
                p | {"uri": uri} if isinstance(p, dict) and p.get("uri") == own_uri else p for p in parts
            ]
            return result | {"contents": renamed}
        return result
    if refusals and refusals[0].code != RESOURCE_NOT_FOUND:
        raise refusals[0]
    raise not_found(uri, request)


async def subscribe(toolbox: Toolbox, uri: str, on_update: Callable[[], None]) -> Callable[[], None] | None:
    """What ends the subscription, or `None` if there is no such resource."""
    sources = await find_sources(toolbox, uri)
    if not sources:
        return None
    source = sources[0]

    def if_still_permitted() -> None:
        # A reload may have narrowed the key since.
        if _is_permitted(toolbox, source):
            on_update()

    return await source.server.subscribe(source.uri, if_still_permitted)


def not_found(uri: str, request: ClientRequest) -> RpcError:
    return RpcError(
        INVALID_PARAMS if request.is_new else RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri}
    )


def note_links(toolbox: Toolbox, server: str, content: list[Json]) -> None:
    """A tool may link to a resource that is in no list, and then this is all that says whose it is."""
    for block in content:
        if block["type"] == "resource_link":
            _link_sources[digest(toolbox.caller.scope, block["uri"])] = server


async def find_sources(toolbox: Toolbox, uri: str) -> list[Source]:
    """The servers that a URI or a template most likely belongs to."""
    if not (sources := _claiming(toolbox, uri)):
        await refresh(toolbox, *_URI_KEYS)
        sources = _claiming(toolbox, uri) or [Source(server, uri) for server in _likely(toolbox, uri)]
    return [source for source in sources if _is_permitted(toolbox, source)]


async def _list(toolbox: Toolbox, listed: Listed) -> Json:
    await refresh(toolbox, listed)
    key = _URI_KEYS[listed]
    owners: dict[str, Server] = {}
    entries = []
    for server, entry in known(toolbox, listed, key):
        uri = entry[key]
        if _is_permitted(toolbox, Source(server, uri)):
            is_first = owners.setdefault(uri, server) is server
            shown = uri if is_first else f"{_SCHEME}{quote(server.name, safe='')}/{uri}"
            entries.append(entry | {"name": entry.get("name") or uri, key: shown})
    return page(listed, entries)


def _claiming(toolbox: Toolbox, uri: str) -> list[Source]:
    servers = servers_with(toolbox, "resources")
    if uri.startswith(_SCHEME):
        name, _, own_uri = uri.removeprefix(_SCHEME).partition("/")
        if named := [Source(server, own_uri) for server in servers if server.name == unquote(name)]:
            return named
    listing = [Source(server, uri) for server, listed in _listed_uris(servers) if listed == uri]
    linking = _link_sources.get(digest(toolbox.caller.scope, uri))
    permitted = [source for source in listing if _is_permitted(toolbox, source)]
    return permitted[:1] or [Source(server, uri) for server in servers if server.name == linking]


def _likely(toolbox: Toolbox, uri: str) -> list[Server]:
    """A URI may say something private, so it is not offered to servers that have nothing like it."""
    servers = servers_with(toolbox, "resources")
    listed = list(_listed_uris(servers))
    by_template = [server for server, template in listed if "{" in template and _matches(template, uri)]
    by_scheme = [server for server, other in listed if other.partition(":")[0] == uri.partition(":")[0]]
    return list(dict.fromkeys(by_template or by_scheme or (servers if len(servers) == 1 else [])))


def _listed_uris(servers: list[Server]) -> Iterator[tuple[Server, str]]:
    for server in servers:
        for listed, key in _URI_KEYS.items():
            yield from ((server, str(entry.get(key))) for entry in server.known(listed))


def _matches(template: str, uri: str) -> bool:
    from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

    with suppress(InvalidUriTemplate):
        return UriTemplate.parse(template).match(uri) is not None
    return False


def _is_permitted(toolbox: Toolbox, source: Source) -> bool:
    return toolbox.access.permits(f"{source.server.name}__{source.uri}")
