"""A turn holds a whole history, which may be megabytes."""

import gc

import openai
import pytest

from support.model import call, calls
from toolbridge import Bridge
from toolbridge.memory.history import ClientHistory


def histories():
    return sum(type(each) is ClientHistory for each in gc.get_objects())


@pytest.mark.anyio
async def test_a_history_is_freed_with_its_turn_and_does_not_wait_for_the_collector(tmp_path, model, rig):
    config = {
        "mcpServers": {"rig": rig.entry},
        "store": str(tmp_path / "store.db"),
        "selection": {"model": False},
    }
    model.script(calls(call("rig__add", {"x": 1})), then="Done.")
    async with Bridge.open(config) as bridge, openai.AsyncOpenAI(base_url=model.url, api_key="key") as client:
        await bridge.wait_ready()
        gc.collect()
        gc.disable()
        try:
            before = histories()
            await bridge.chat(client, model="m", messages=[{"role": "user", "content": "Add one."}])
            assert histories() <= before
        finally:
            gc.enable()
