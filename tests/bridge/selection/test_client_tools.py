import pytest

from support.doors import DOORS
from toolbridge.core.tools import Catalogue, DeclaredFunction
from toolbridge.selection.client_tools import ClientCatalogues, joined


def catalogue(catalogues, *functions):
    return catalogues.of(
        repr(functions).encode(), lambda: [DeclaredFunction(each, False) for each in functions]
    )


@pytest.mark.pure
def test_a_list_that_is_sent_again_is_not_read_again_and_keeps_its_index():
    catalogues, ours = ClientCatalogues(("*",)), Catalogue.build({"git": [{"name": "log"}, {"name": "add"}]})
    theirs = catalogues.of(b"list", lambda: [DeclaredFunction({"name": "a__b"}, False)])
    again = catalogues.of(b"list", pytest.fail)
    assert joined(ours.narrow(lambda tool: tool.tool == "log"), again).whole is joined(ours, theirs)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("name", "server", "own"),
    [
        ("mcp__git__git_log", "git", "git_log"),
        ("team_wiki__find", "team_wiki", "find"),
        ("mcp_git_git_log", "git", "git_log"),
        ("mcp__", "client", "mcp__"),
    ],
)
def test_a_tools_server_is_read_from_its_name(name, server, own):
    tool = catalogue(ClientCatalogues(("*",)), {"name": name, "description": 7, "parameters": []})[name]
    assert (tool.server, tool.tool) == (server, own)


@pytest.mark.pure
def test_a_tool_that_hosted_code_may_call_is_left_alone():
    hosted = {"name": "a__hosted", "allowed_callers": ["code_execution_20250825"]}
    direct = {"name": "a__direct", "allowed_callers": ["direct"]}
    assert [*catalogue(ClientCatalogues(("*__*",)), hosted, direct, {"name": "shell"})] == ["a__direct"]


@pytest.mark.parametrize(
    ("prefix", "told"),
    [("mcp__rig__", "rig (only mcp__rig__*)"), ("rig__", "rig (only rig__dim, rig__lock)")],
)
def test_scripts_are_not_warned_off_a_server_of_the_bridge_that_has_the_name_of_a_clients(
    clients, provider, prefix, told
):
    theirs = [f"{prefix}dim", f"{prefix}lock", *(f"mcp__store__operation_{n}" for n in range(120))]
    DOORS["chat"](clients, "chat-model", stream=False).say("Hello.", tools=theirs)
    assert told in str(provider.requests[0]["tools"])
