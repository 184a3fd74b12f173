"""The bridge inside a Python program."""

import httpx2
import openai
import psutil
import pytest

from support.model import call, calls
from support.sidecar import eventually
from toolbridge import Bridge, ConfigError, RequestError

pytestmark = pytest.mark.anyio

ASKED = [{"role": "user", "content": "What follows 1?"}]


@pytest.fixture
def config(rig, tmp_path):
    return {
        "mcpServers": {"rig": rig.entry},
        "store": str(tmp_path / "store.db"),
        "selection": {"model": False},
    }


@pytest.fixture
async def client(model):
    async with openai.AsyncOpenAI(base_url=model.url, api_key="mine") as client:
        yield client


async def test_a_program_may_edit_the_definitions_that_it_gets(config):
    async with Bridge.open(config) as bridge:
        (await bridge.select(ASKED)).tools[0]["function"]["strict"] = True
        assert "strict" not in (await bridge.select(ASKED)).tools[0]["function"]


async def test_a_loop_of_ones_own(config, client, model):
    model.script(calls(call("rig__add", {"x": 1})))
    messages = list(ASKED)
    async with Bridge.open(config) as bridge:
        for _ in range(2):
            tools = (await bridge.select(messages)).tools
            reply = (await client.chat.completions.create(model="m", messages=messages, tools=tools)).choices[
                0
            ]
            messages += [reply.message, *await bridge.call(reply.message.tool_calls)]
    assert reply.message.content == "2"


async def test_the_whole_loop_remembers_and_streams(config, client, model):
    model.script(calls(call("rig__add", {"x": 1})), "It is 2.", calls(call("rig__now")), "It is noon.")
    async with Bridge.open(config) as bridge:
        first = await bridge.chat(client, model="m", messages=ASKED)
        messages = [*ASKED, first.choices[0].message, {"role": "user", "content": "Time?"}]
        chunks = [chunk async for chunk in bridge.stream(client, model="m", messages=messages)]
    assert (first.choices[0].message.content, first.usage.total_tokens) == ("It is 2.", 30)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == "It is noon."
    assert (model.results(), model.headers[-1]["authorization"]) == (["2", "noon"], "Bearer mine")


async def test_a_callback_decides_destructive_calls(config, client, model, rig):
    async def approve(tool, arguments):
        return (tool.name, arguments) == ("rig__delete", {"key": "scrap"})

    model.script(calls(call("rig__delete", {"key": "scrap"}), call("rig__delete", {"key": "treasure"})))
    async with Bridge.open(config, approve=approve) as bridge:
        await bridge.chat(client, model="m", messages=ASKED)
    assert (rig.ran("delete"), "refused" in model.results()[1]) == ([{"key": "scrap"}], True)


async def test_without_a_callback_they_do_not_run(config, rig):
    async with Bridge.open(config) as bridge:
        (message,) = await bridge.call([call("rig__delete", {"key": "k"})])
    assert ("held for approval" in message["content"], rig.ran()) == (True, [])


async def test_chat_takes_what_the_sdk_takes(config, client, model):
    unset = {"temperature": openai.omit, "timeout": openai.not_given, "extra_query": {"trace": "1"}}
    headers = {"X-Toolbridge-Tools": "rig__now", "X-Mine": "yes"}
    async with Bridge.open(config) as bridge:
        await bridge.chat(client, model="m", messages=ASKED, extra_headers=headers, **unset)
        with pytest.raises(RequestError, match=r"bridge\.stream"):
            await bridge.chat(client, model="m", messages=ASKED, stream=True)
        with (
            openai.OpenAI(base_url=model.url, api_key="mine") as blocking,
            pytest.raises(TypeError, match="AsyncOpenAI"),
        ):
            await bridge.chat(blocking, model="m", messages=ASKED)
    assert (model.requests[0].keys(), model.offered()) == (
        {"model", "messages", "tools"},
        ["rig__now", "read_result", "run_script"],
    )
    assert (model.headers[0]["x-mine"], "x-toolbridge-tools" in model.headers[0]) == ("yes", False)


async def test_an_azure_client_reaches_the_models_deployment(config):
    def answer(request):
        return httpx2.Response(200, json={"choices": [{"message": {"content": str(request.url)}}]})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    settings = {"azure_endpoint": "http://127.0.0.1", "api_version": "1", "api_key": "k", "http_client": http}
    async with openai.AsyncAzureOpenAI(**settings) as azure, Bridge.open(config) as bridge:
        request = {"model": "m", "messages": ASKED, "extra_query": {"trace": "1"}}
        ours, theirs = await bridge.chat(azure, **request), await azure.chat.completions.create(**request)
    assert ours.choices[0].message.content == theirs.choices[0].message.content


async def test_an_error_leaves_as_it_is_and_stops_the_servers(config):
    before = set(psutil.Process().children())
    with pytest.raises(KeyError):
        async with Bridge.open(config) as bridge:
            started = set(psutil.Process().children()) - before
            bridge.tools["no_such_tool"]
    assert started
    eventually(lambda: not any(process.is_running() for process in started))


@pytest.mark.pure
async def test_a_bad_config_names_the_key():
    with pytest.raises(ConfigError, match=r"loop\.max_rounds"):
        async with Bridge.open({"loop": {"max_rounds": 0}}):
            pass
