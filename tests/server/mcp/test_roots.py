"""Roots reach a server that asks for them outside any call, and never the one that other clients use."""

import json
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from support import mcp_clients
from support.mcp_clients import NEW, OLD, over_stdio, sdk_client, soon, text_of
from support.sidecar import Sidecar

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*deprecated")]

SCRIPT = str(Path(mcp_clients.__file__).with_name("roots_server.py"))
SERVERS = {
    "files": {"command": sys.executable, "args": [SCRIPT], "lazy": True},
    "notes": {"command": sys.executable, "args": [SCRIPT, "--resources"]},
}
KEYS = {"admin": {"key": "a" * 32, "admin": True}, "narrow": {"key": "n" * 32}}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def over_http(tmp_path_factory):
    def transport(key="admin"):
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {KEYS[key]['key']}"}, timeout=60)
        return streamable_http_client(f"{bridge.url}/mcp", http_client=http)

    with Sidecar(tmp_path_factory.mktemp("roots"), {"mcpServers": SERVERS, "keys": KEYS}) as bridge:
        yield transport
    assert "Traceback" not in bridge.log


def client_with(roots, transport, revision=OLD, **options):
    async def list_roots(context):
        return types.ListRootsResult(roots=[{"uri": uri} for uri in roots])

    return sdk_client(transport, revision, list_roots_callback=list_roots, **options)


async def show(client, server="files"):
    return json.loads(text_of(await client.call_tool(f"{server}__show")))


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize("door", ["stdio", "http"])
async def test_each_call_is_made_with_the_current_roots(tmp_path, over_http, door, revision):
    roots = ["file:///first"]
    transport = over_http() if door == "http" else over_stdio(tmp_path, {"mcpServers": SERVERS})
    async with client_with(roots, transport, revision) as client:
        assert (await show(client))["roots"] == ["file:///first"]
        roots[:] = ["file:///second"]
        if revision == OLD:
            await client.send_roots_list_changed()
        assert (await show(client))["roots"] == ["file:///second"]


async def test_only_clients_with_the_same_roots_share_a_server(over_http):
    async with (
        client_with(["file:///a"], over_http()) as first,
        client_with(["file:///a"], over_http(), NEW) as twin,
        client_with(["file:///b"], over_http()) as other,
        client_with(["file:///"], over_http("narrow")) as narrow,
        sdk_client(over_http()) as rootless,
    ):
        seen = [await show(client) for client in (first, twin, other, narrow, rootless, first)]
    assert [each["roots"][0] for each in seen[1:5]] == ["file:///a", "file:///b", "from args", "from args"]
    assert seen[0] == seen[1] == seen[5] and seen[3] == seen[4]


async def test_the_question_does_not_cost_the_client_a_large_result(over_http):
    heard = []

    async def hear(message):
        heard.append(message)

    async def is_listening():
        await show(client, "notes")
        return heard

    async with client_with(["file:///a"], over_http(), message_handler=hear) as client:
        await soon(is_listening)
        await client.send_roots_list_changed()
        assert len(text_of(await client.call_tool("files__show", {"size": 2**21}))) == 2**21


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_client_lists_the_resources_that_its_calls_made(over_http, revision):
    async with client_with(["file:///a"], over_http(), revision) as client:
        before = len((await client.list_resources()).resources)
        await show(client, "notes")
        assert len((await client.list_resources()).resources) == before + 1
