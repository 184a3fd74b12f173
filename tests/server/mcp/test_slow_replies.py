"""A large result of a call that is slow, or that reports its progress."""

import anyio
import pytest

from support.mcp_clients import NEW, OLD, full_server, sdk_client, text_of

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


@pytest.mark.parametrize("bridges", [1, 2])
async def test_the_sdks_client_gets_a_large_result_that_follows_progress(start, tmp_path, bridges):
    bridge, name, heard = start({"full": full_server(NEW)}), "full__test_tool_with_progress", []
    if bridges == 2:
        (tmp_path / "outer").mkdir()
        bridge = start({"inner": {"url": f"{bridge.url}/mcp"}}, folder=tmp_path / "outer")
        name = f"inner__{name}"

    async def on_progress(done, *_):
        heard.append(done)

    async with sdk_client(f"{bridge.url}/mcp", NEW) as client:
        result = await client.call_tool(name, {"times": 400_000}, progress_callback=on_progress)
    assert (len(text_of(result)), heard) == (2_000_000, [0, 50, 100])
