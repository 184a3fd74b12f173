"""A call that outlasts the pause between keep-alives."""

import anyio
import pytest

from support.mcp_clients import NEW, OLD, sdk_client, text_of

pytestmark = pytest.mark.anyio


async def test_the_sdks_client_gets_a_large_result_of_a_slow_call(sidecar):
    lengths = []

    async def ask(revision):
        async with sdk_client(f"{sidecar.url}/mcp", revision) as client:
            result = await client.call_tool("rig__repeat", {"text": "x", "times": 2**21, "seconds": 26})
            lengths.append(len(text_of(result)))

    async with anyio.create_task_group() as group:
        for revision in (OLD, NEW):
            group.start_soon(ask, revision)
    assert lengths == [2**21, 2**21]
