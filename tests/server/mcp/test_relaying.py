"""Each feature, through each door, from a client of each revision to a server of each revision."""

import json
from contextlib import asynccontextmanager

import anyio
import mcp_types as types
import pytest
from mcp import MCPError

from support.mcp_clients import NEW, OLD, full_server, over_stdio, sdk_client, soon, text_of
from support.sidecar import Sidecar

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

CONFIG = {
    "mcpServers": {"old": full_server(OLD), "new": full_server(NEW)},
    "selection": {"model": False, "budget_tokens": 20_000},
}


class User:
    """Answers what a client is asked, and notes what it is told."""

    def __init__(self):
        self.heard = []
        self.options = {
            "elicitation_callback": self.fill_in,
            "sampling_callback": self.sample,
            "list_roots_callback": self.list_roots,
            "message_handler": self.hear,
            "log_level": "info",
        }

    async def fill_in(self, context, params):
        return types.ElicitResult(action="accept", content={"name": f"Ada, to {params.message}"})

    async def sample(self, context, params):
        return types.CreateMessageResult(role="assistant", model="m", content={"type": "text", "text": "Hi."})

    async def list_roots(self, context):
        return types.ListRootsResult(roots=[{"uri": "file:///project"}])

    async def hear(self, message):
        self.heard.append(message)

    async def hears(self, method):
        async def has_heard():
            return any(message.method == method for message in self.heard)

        await soon(has_heard)
        return [message.params for message in self.heard if message.method == method]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Sidecar(tmp_path_factory.mktemp("relaying"), CONFIG) as bridge:
        yield f"{bridge.url}/mcp"
    assert "Traceback" not in bridge.log


@pytest.fixture(scope="module", params=[f"{door} {rev}" for door in ("http", "stdio") for rev in (OLD, NEW)])
async def connected(request, url, tmp_path_factory):
    (door, revision), user = request.param.split(), User()
    target = url if door == "http" else over_stdio(tmp_path_factory.mktemp("stdio"), CONFIG)
    async with sdk_client(target, revision, **user.options) as client:
        for server in CONFIG["mcpServers"]:
            await client.call_tool(f"{server}__test_simple_text")
        yield client, user


@pytest.fixture
def client(connected):
    return connected[0]


@pytest.fixture
def user(connected):
    connected[1].heard.clear()
    return connected[1]


@pytest.fixture(params=["old", "new"])
def server(request):
    return request.param


@asynccontextmanager
async def listening(client, **wanted):
    if client.protocol_version == NEW:
        async with client.listen(**wanted):
            yield
        return
    for uri in wanted.get("resource_subscriptions", ()):
        await client.subscribe_resource(uri)
    yield


async def test_results_keep_their_kind(client, server):
    mixed = await client.call_tool(f"{server}__test_multiple_content_types")
    assert [block.type for block in mixed.content] == ["text", "image", "resource"]
    assert (await client.call_tool(f"{server}__test_audio_content")).content[0].mime_type == "audio/wav"
    assert (await client.call_tool(f"{server}__structured")).structured_content == {"count": 2}
    failed = await client.call_tool(f"{server}__test_error_handling")
    assert (failed.is_error, text_of(failed)) == (True, "It went wrong.")


async def test_progress_and_logs_arrive(client, user, server):
    steps = []

    async def note(done, total, message):
        steps.append((done, total))

    await client.call_tool(f"{server}__test_tool_with_progress", progress_callback=note)
    assert steps == [(0, 100), (50, 100), (100, 100)]
    await client.call_tool(f"{server}__test_tool_with_logging")
    assert (await user.hears("notifications/message"))[0].data == "begun"


async def test_a_cancelled_call_is_cancelled_on_its_server(client, server):
    def waits(count):
        async def holds():
            return text_of(await client.call_tool(f"{server}__count_waits")) == str(count)

        return soon(holds)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(client.call_tool, f"{server}__wait")
        await waits(1)
        tasks.cancel_scope.cancel()
    await waits(0)


async def test_a_server_gets_its_answers(client, server):
    result = await client.call_tool(f"{server}__test_input_required_result_multiple_inputs")
    answers = json.loads(text_of(result).removeprefix("state-ok"))
    assert answers["user_name"]["content"] == {"name": "Ada, to Who are you?"}
    assert answers["greeting"]["content"]["text"] == "Hi."
    assert answers["client_roots"]["roots"] == [{"uri": "file:///project"}]


async def test_a_server_may_ask_again(client, server):
    result = await client.call_tool(f"{server}__test_input_required_result_multi_round")
    assert "Ada, to Which colour?" in text_of(result)


@pytest.mark.parametrize("kind", ["tool", "prompt"])
async def test_a_changed_list_is_announced(client, user, server, kind):
    async def names():
        return [each.name for each in getattr(await getattr(client, f"list_{kind}s")(), f"{kind}s")]

    before = await names()
    async with listening(client, **{f"{kind}s_list_changed": True}):
        user.heard.clear()
        added = text_of(await client.call_tool(f"{server}__test_trigger_{kind}_change"))
        await user.hears(f"notifications/{kind}s/list_changed")
    assert set(await names()) - set(before) == {f"{server}__{added}"}


async def test_prompts_are_routed_and_completed(client, server):
    name = f"{server}__test_prompt_with_arguments"
    prompt = await client.get_prompt(name, {"arg1": "eat", "arg2": "sleep"})
    assert prompt.messages[0].content.text == "First eat, then sleep."
    completed = await client.complete(types.PromptReference(name=name), {"name": "arg1", "value": "e"})
    assert completed.completion.values == ["e for test_prompt_with_arguments"]
    asking = await client.get_prompt(f"{server}__test_input_required_result_prompt")
    assert "Ada, to About what?" in asking.messages[0].content.text


async def test_two_servers_with_one_template_are_both_reachable(client):
    templates = [each.uri_template for each in (await client.list_resource_templates()).resource_templates]
    assert templates[0] == "test://template/{id}/data"
    for template, revision in zip(templates, (OLD, NEW), strict=True):
        uri = template.format(id=7)
        [part] = (await client.read_resource(uri)).contents
        assert (part.uri, part.text) == (uri, f"test://template/7/data on {revision}")
        reference = types.ResourceTemplateReference(uri=template)
        completed = await client.complete(reference, {"name": "id", "value": "7"})
        assert completed.completion.values == ["7 for test://template/{id}/data"]


async def test_a_link_in_a_result_leads_to_its_own_server(client, server):
    [link] = (await client.call_tool(f"{server}__link")).content
    [part] = (await client.read_resource(link.uri)).contents
    assert part.text.endswith(OLD if server == "old" else NEW)


async def test_a_missing_resource_has_the_code_of_the_clients_revision(client):
    with pytest.raises(MCPError) as refusal:
        await client.read_resource("test://nothing")
    assert refusal.value.code == (-32602 if client.protocol_version == NEW else -32002)


async def test_a_subscriber_hears_of_an_update(client, user, server):
    watched = [each.uri for each in (await client.list_resources()).resources if "watched" in each.uri]
    uri = watched[server == "new"]
    async with listening(client, resource_subscriptions=[uri]):
        await client.call_tool(f"{server}__touch", {"uri": "test://watched-resource"})
        assert (await user.hears("notifications/resources/updated"))[0].uri == uri


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_question_reaches_only_the_client_that_caused_it(url, revision):
    async def wrongly_asked(context, params):
        return types.ElicitResult(action="accept", content={"name": "the bystander"})

    async with (
        sdk_client(url, revision, **User().options) as asked,
        sdk_client(url, revision, elicitation_callback=wrongly_asked) as bystander,
        anyio.create_task_group() as tasks,
    ):
        for _ in range(3):
            tasks.start_soon(bystander.call_tool, "old__test_tool_with_progress")
            assert "Ada" in text_of(await asked.call_tool("old__test_streaming_elicitation"))


async def test_a_client_that_cannot_be_asked_gets_an_error_that_says_so(url, server):
    async with sdk_client(url) as client:
        with pytest.raises(MCPError, match="needs elicitation"):
            await client.call_tool(f"{server}__test_streaming_elicitation")
