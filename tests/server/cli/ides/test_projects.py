"""A project's servers and rules stay with it."""

import hashlib
import json

import pytest

from support.desk import section

pytestmark = pytest.mark.anyio


def test_a_projects_file_is_neither_edited_nor_run_unasked(desk):
    desk.install("claude-code", {"git": desk.server()})
    committed = desk.write(desk.project / ".mcp.json", {"mcpServers": {"db": desk.server("db")}})
    before = committed.read_bytes()
    assert "db stays direct: it belongs to this project; --project moves it too" in desk.connect(
        "claude-code"
    )
    assert committed.read_bytes() == before
    assert (desk.folder / "db.log").read_text() == ""
    assert "db.log" not in desk.config.read_text()


async def test_on_request_a_projects_servers_move_and_run_only_inside_it(desk):
    inner = desk.project / "src"
    inner.mkdir()
    projects = {
        str(desk.project): {"mcpServers": {"local": desk.server("local")}, "enabledMcpjsonServers": ["db"]},
        str(desk.folder / "other"): {"mcpServers": {"other": desk.server("other")}},
    }
    state = desk.install("claude-code", {"git": desk.server()}, projects=projects)
    committed = desk.write(desk.project / ".mcp.json", {"mcpServers": {"db": desk.server("db")}})
    before = state.read_bytes(), committed.read_bytes()

    desk.connect("claude-code", "--project", folder=inner)
    assert desk.read(committed) == {"mcpServers": {}}
    assert [list(own["mcpServers"]) for own in desk.read(state)["projects"].values()] == [[], ["other"]]
    assert not list(desk.project.rglob("*.bak"))
    async with desk.launch("claude-code", cwd=inner) as bridge:
        assert await bridge.servers() == {"git", "local", "db"}
        assert (await bridge.process("db"))["cwd"] == str(desk.project)
    async with desk.launch("claude-code", cwd=desk.folder) as bridge:
        assert await bridge.servers() == {"git"}

    desk.run("connect", "claude-code", "--undo")
    assert (state.read_bytes(), committed.read_bytes()) == before


async def test_the_rules_of_each_project_that_the_client_knows_hold_only_there(desk):
    shop = desk.folder / "shop"
    desk.write(shop / ".claude/settings.json", {"permissions": {"deny": ["mcp__git__delete"]}})
    servers = {"git": desk.server(), "db": desk.server("db")}
    desk.install("claude-code", servers, projects={str(shop): {"disabledMcpServers": ["db"]}})
    desk.connect("claude-code")
    async with desk.launch("claude-code", cwd=shop) as inside, desk.launch("claude-code") as outside:
        hidden = await outside.tools() - await inside.tools()
    assert {name for name in hidden if not name.startswith("db__")} == {"git__delete"}
    assert "db__now" in hidden


def test_a_server_that_a_project_overrides_stays_direct(desk):
    desk.install("cursor", {"db": desk.server("live")})
    override = desk.write(desk.project / ".cursor/mcp.json", {"mcpServers": {"db": desk.server("test")}})
    assert f"db stays direct: {override} has another entry of that name" in desk.connect("cursor")
    assert "db" in desk.servers("cursor")


def test_an_unreadable_project_file_is_reported_with_its_line(desk):
    desk.install("cursor", {"git": desk.server()})
    broken = desk.write(desk.project / ".cursor/mcp.json", '{\n"mcpServers": oops}')
    assert f"{broken}: is not valid JSON" in desk.connect("cursor", "--project", code=2)
    assert "line 2" in desk.connect("cursor")
    assert broken.read_text() == '{\n"mcpServers": oops}'


def test_a_second_run_keeps_a_projects_server_that_another_project_has_a_namesake_of(desk):
    folders = (desk.project, desk.folder / "other")
    projects = {str(folder): {"mcpServers": {"db": desk.server(folder.name)}} for folder in folders}
    desk.install("claude-code", {}, projects=projects)
    desk.connect("claude-code", "--project")
    assert "connected already" in desk.connect("claude-code", "--project")
    assert "TOOLBRIDGE_SKIP" not in desk.servers("claude-code")["toolbridge"]["env"]


ALL = {"enableAllProjectMcpServers": True}
ACCEPTED = {"projects": {"PROJECT": {"hasTrustDialogAccepted": True}}}
LOCAL = "../project/.claude/settings.local.json"
FOLDERS = ".gemini/trustedFolders.json"
PROJECT_FILES = {
    "claude-code": ".mcp.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
}


def qwen_choice(status="approved", digest="HASH"):
    return {".qwen/mcpApprovals.json": {"PROJECT": {"db": {"hash": digest, "status": status}}}}


@pytest.mark.parametrize(
    ("client", "files", "moves"),
    [
        ("claude-code", {}, False),
        ("claude-code", {"claude-code": ACCEPTED}, False),
        ("claude-code", {"../project/.claude/settings.json": ALL}, False),
        ("claude-code", {LOCAL: ALL}, False),
        ("claude-code", {"claude-code": ACCEPTED, LOCAL: {"enabledMcpjsonServers": ["other"]}}, False),
        ("claude-code", {"claude-code": ACCEPTED, LOCAL: {"enabledMcpjsonServers": ["db"]}}, True),
        ("claude-code", {".claude/settings.json": ALL}, True),
        (
            "claude-code",
            {
                "claude-code": ACCEPTED,
                ".claude/settings.json": ALL,
                LOCAL: {"enableAllProjectMcpServers": False},
            },
            False,
        ),
        ("claude-code", {"claude-code": {"projects": {"PROJECT": {"enabledMcpjsonServers": ["db"]}}}}, True),
        ("claude-code", {"claude-code": {"projects": {"PROJECT/..": ALL}}}, False),
        ("codex", {}, False),
        ("codex", {"codex": {"projects": {"PROJECT": {"trust_level": "untrusted"}}}}, False),
        ("codex", {"codex": {"projects": {"PROJECT": {"trust_level": "trusted"}}}}, True),
        ("gemini", {}, False),
        ("gemini", {FOLDERS: {"/": "TRUST_FOLDER", "PROJECT": "DO_NOT_TRUST"}}, False),
        ("gemini", {FOLDERS: {"PROJECT/../other": "TRUST_PARENT"}}, True),
        ("gemini", {"gemini": {"security": {"folderTrust": {"enabled": False}}}}, True),
        ("qwen", {}, False),
        ("qwen", qwen_choice(), True),
        ("qwen", qwen_choice("rejected"), False),
        ("qwen", qwen_choice(digest="of an earlier entry"), False),
        ("qwen", qwen_choice() | {"qwen": {"security": {"folderTrust": {"enabled": True}}}}, False),
    ],
)
def test_a_projects_server_is_started_and_moved_only_if_the_client_would_start_it(desk, client, files, moves):
    entry = desk.server("db")
    digest = hashlib.sha256(json.dumps(entry, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    for name, content in files.items():
        text = json.dumps(content).replace("PROJECT", str(desk.project)).replace("HASH", digest)
        desk.write(name, json.loads(text))
    own = {section(client): {"db": entry}, "security": {"folderTrust": {"enabled": False}}}
    desk.write(desk.project / PROJECT_FILES[client], own | ALL)
    said = desk.connect(client, "--project")
    assert ("db moves behind" if moves else "db stays direct: you have not") in said
    assert bool((desk.folder / "db.log").read_text()) == moves


@pytest.mark.parametrize(("answers", "code"), [("n\n", 1), ("y\ny\n", 0)])
def test_where_the_clients_approval_cannot_be_read_the_user_is_asked_before_a_start(desk, answers, code):
    desk.write(desk.project / ".vscode/mcp.json", {"servers": {"db": desk.server("db")}})
    said = desk.run("connect", "vscode", "--project", input=answers, code=code)
    assert "whether you approved this project's servers: db." in said
    assert bool((desk.folder / "db.log").read_text()) == (code == 0)
