"""Reads version 0.1 of the MCP registry's API."""

import os
from urllib.parse import quote

import httpx2
from pydantic import ValidationError

from toolbridge.config.documents import list_at
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, dig, loads, object_at
from toolbridge_server.cli.registry.description import PublishedServer

REGISTRY_URL = "TOOLBRIDGE_REGISTRY_URL"
_OFFICIAL = "https://registry.modelcontextprotocol.io"
_OFFICIAL_META = "io.modelcontextprotocol.registry/official"
# Its search can take half a minute.
_TIMEOUT = httpx2.Timeout(10, read=60)
_MOST_SUGGESTED = 10


async def find_server(wanted: str) -> PublishedServer:
    """`wanted` is a full name, with or without `@VERSION`. Anyone may publish any short name, so none is guessed."""
    name, _, version = wanted.partition("@")
    base = os.environ.get(REGISTRY_URL) or _OFFICIAL
    async with httpx2.AsyncClient(timeout=_TIMEOUT, follow_redirects=True) as http:
        servers = f"{base.rstrip('/').removesuffix('/v0.1')}/v0.1/servers"
        if "/" in name:
            url = f"{servers}/{quote(name, safe='')}/versions/{quote(version or 'latest', safe='')}"
            if found := await _get(http, url):
                return _read(found)
        search = {"search": name.rpartition("/")[2], "version": "latest", "limit": str(_MOST_SUGGESTED)}
        similar = list_at(await _get(http, servers, search), "servers")[:_MOST_SUGGESTED]
    names = ", ".join(dict.fromkeys(str(dig(each, "server", "name")) for each in similar))
    raise ConfigError(
        f"the registry has no server {wanted}{names and '; give one of these in full: '}{names}"
    )


async def _get(http: httpx2.AsyncClient, url: str, query: dict[str, str] | None = None) -> Json:
    try:
        response = await http.get(url, params=query)
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise ConfigError(f"the registry cannot be reached ({error or type(error).__name__})") from None
    if response.status_code == 404:
        return {}
    if response.status_code != 200:
        raise ConfigError(f"the registry answered HTTP {response.status_code}")
    try:
        return object_at(loads(response.content))
    except ValueError:
        raise ConfigError(f"the registry's answer is not JSON; check {REGISTRY_URL}") from None


def _read(found: Json) -> PublishedServer:
    status = dig(found, "_meta", _OFFICIAL_META, "status")
    try:
        server = PublishedServer.model_validate(object_at(found, "server") | {"status": status})
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(
            f"the registry's entry is not valid: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    if server.status == "deleted":
        raise ConfigError(f"{server.name} was taken out of the registry, as spam and malware are")
    return server
