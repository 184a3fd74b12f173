"""A team behind a real identity provider, on two replicas, as docs/teams.md sets it up."""

import asyncio
import re
from contextlib import ExitStack, asynccontextmanager

import httpx2
import openai
import pytest
from mcp.client.oauth import BrowserAuth, RegisteredClient, ServerSettings
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from support.chat import Chat
from support.glewlwyd import glewlwyd
from support.mcp_clients import NEW, OLD, sdk_client, text_of
from support.model import call, calls
from support.programs import free_port, redis_server
from support.protected_server import ProtectedServer
from support.sidecar import Sidecar

pytestmark = [pytest.mark.outside, pytest.mark.anyio]

GROUPS = {"*": {"tools": ["crm__*"]}, "finance": {"tools": ["rig__add"]}, "support": {"tools": ["rig__now"]}}
SECRET = {"TOOLBRIDGE_SECRET": "0123456789abcdef" * 4}
USERS = {"alice": "finance", "bob": "support"}


class Team:
    def __init__(self, provider, replicas):
        self.provider, self.replicas = provider, replicas
        self.redirect_uri = f"http://127.0.0.1:{free_port()}/callback"

    def ide_auth(self, user):
        """What an IDE has: its client id, and a browser. The bridge tells it the rest."""
        browsing = set()

        async def open_url(url):
            browsing.add(asyncio.create_task(asyncio.to_thread(self.provider.browse, user, url)))

        client = RegisteredClient(issuer=self.provider.issuer, client_id="ide")
        settings = ServerSettings(
            client=client, redirect_uri=self.redirect_uri, allow_fixed_redirect_uri=True
        )
        by_url = {f"{each.url}/mcp": settings for each in self.replicas}
        return BrowserAuth("tests", server_settings=by_url, open_url=open_url)

    @asynccontextmanager
    async def ide(self, auth, replica, revision, **options):
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60) as http,
            sdk_client(
                streamable_http_client(f"{replica.url}/mcp", http_client=http), revision, **options
            ) as client,
        ):
            yield client

    async def token(self, user):
        auth = self.ide_auth(user).for_server(f"{self.replicas[0].url}/mcp")
        await auth.authorize()
        return await auth.get_access_token()


@pytest.fixture(scope="module")
def crm():
    with ProtectedServer() as server:
        yield server


@pytest.fixture(scope="module")
def team(tmp_path_factory, upstreams, shared_rig, crm):
    with ExitStack() as stack:
        provider = stack.enter_context(glewlwyd(tmp_path_factory.mktemp("glewlwyd")))
        config = {
            "mcpServers": {"rig": shared_rig.entry, "crm": {"url": crm.url, "per_user": True}},
            "upstreams": upstreams,
            "selection": {"model": False},
            "store": stack.enter_context(redis_server()),
            "groups": GROUPS,
        }
        auth = {"issuer": provider.issuer, "audience": "tools", "user_claim": "username", "scopes": ["tools"]}
        replicas = [
            stack.enter_context(
                Sidecar(tmp_path_factory.mktemp("replica"), config | {"auth": auth}, env=SECRET)
            )
            for _ in range(2)
        ]
        # This provider makes the URL that a client asks for the audience, and the replicas have no shared one.
        urls = [f"{each.url}/mcp" for each in replicas]
        for each in replicas:
            each.reconfigure(config | {"auth": auth | {"audience": urls}})
        team = Team(provider, replicas)
        provider.add_client("ide", [team.redirect_uri], urls)
        for user, group in USERS.items():
            provider.add_user(user, group)
        yield team


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_the_official_client_signs_in_by_itself_and_each_user_gets_their_own_tools(team, rig, revision):
    for replica, (user, group) in zip(team.replicas, USERS.items(), strict=True):
        async with team.ide(team.ide_auth(user), replica, revision) as ide:
            listed = [tool.name for tool in (await ide.list_tools()).tools if tool.name.startswith("rig__")]
            assert listed == GROUPS[group]["tools"]
            assert (text_of(await ide.call_tool("rig__add", {"x": 1})) == "2") is (user == "alice")
    assert rig.ran() == ["add"]


async def test_each_user_chats_with_their_own_tools_on_either_replica(team, model, rig):
    for user, result in (("alice", "2"), ("bob", "noon")):
        token = await team.token(user)
        first, second = (openai.OpenAI(base_url=f"{each.url}/v1", api_key=token) for each in team.replicas)
        chat = Chat(first)
        model.script(calls(call("rig__add", {"x": 1}), call("rig__now")), "Done.", "Welcome.")
        chat.say("Add, and tell the time.")
        chat.client = second
        chat.say("Thanks.")
        assert [name for name in model.offered() if name.startswith("rig__")] == GROUPS[USERS[user]]["tools"]
        assert result in model.results()
    assert rig.ran() == ["add", "now"]


def connect_account(link, crm, account):
    """A user who opens the bridge's link, goes on, and agrees at the server."""
    crm.account = account
    with httpx2.Client(follow_redirects=True) as browser:
        browser.get(link).raise_for_status()
        assert "Signed in" in browser.post(link).text


async def test_each_user_reaches_a_protected_server_with_their_own_token(team, crm, model):
    """Alice connects her account in a chat on one replica, and Bob his in an IDE on the other."""
    tokens = {user: await team.token(user) for user in USERS}

    def ask_in_chat(user, replica, tool):
        model.script(calls(call("call_tool", {"name": tool})))
        client = openai.OpenAI(base_url=f"{replica.url}/v1", api_key=tokens[user])
        return Chat(client).say("What is the secret?").content

    async def open_link(_, question):
        await asyncio.to_thread(connect_account, question.url, crm, "bob@crm")
        return ElicitResult(action="accept")

    link = re.search(r"http\S+", ask_in_chat("alice", team.replicas[0], "crm__sign_in"))[0]
    connect_account(link, crm, "alice@crm")
    async with team.ide(team.ide_auth("bob"), team.replicas[1], NEW, elicitation_callback=open_link) as ide:
        assert "crm__get_secret" not in [tool.name for tool in (await ide.list_tools()).tools]
        await ide.call_tool("crm__sign_in", {})

    for replica in team.replicas:
        for user in USERS:
            crm.callers.clear()
            assert ask_in_chat(user, replica, "crm__get_secret") == "swordfish"
            async with team.ide(team.ide_auth(user), replica, OLD) as ide:
                assert text_of(await ide.call_tool("crm__get_secret", {})) == "swordfish"
            assert crm.callers == [f"{user}@crm"] * 2
