"""A user's home folder with IDEs' files in it, and a stand-in for an IDE that starts the bridge's entry."""

import json
import re
import sys
import tomllib
from contextlib import asynccontextmanager

import pyjson5
import tomlkit
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ListRootsResult, Root

from support.forked import run_forked
from support.rig import Rig
from support.sidecar import isolated_environment, toolbridge

APPS = "Library/Application Support" if sys.platform == "darwin" else ".config"
FILES = {
    "claude-desktop": f"{APPS}/Claude/claude_desktop_config.json",
    "claude-code": ".claude.json",
    "cursor": ".cursor/mcp.json",
    "vscode": f"{APPS}/Code/User/mcp.json",
    "windsurf": ".codeium/windsurf/mcp_config.json",
    "cline": f"{APPS}/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
    "codex": ".codex/config.toml",
    "opencode": ".config/opencode/opencode.json",
}
SECTIONS = {"vscode": "servers", "codex": "mcp_servers", "opencode": "mcp"}
MOVED_HOMES = """
    CLAUDE_CONFIG_DIR CLINE_DATA_DIR CLINE_DIR CLINE_MCP_SETTINGS_PATH CODEX_HOME COPILOT_HOME GEMINI_CLI_HOME QWEN_HOME
""".split()


def section(client):
    return SECTIONS.get(client, "mcpServers")


def spelled(client, entry):
    if client != "opencode" or "command" not in entry:
        return entry
    rest = {"environment" if key == "env" else key: value for key, value in entry.items() if key != "args"}
    return {"type": "local"} | rest | {"command": [entry["command"], *entry.get("args", ())]}


class Desk:
    def __init__(self, folder):
        self.folder, self.home, self.project = folder, folder / "home", folder / "project"
        (self.project / ".git").mkdir(parents=True)
        self.config = self.write(".config/toolbridge/toolbridge.json", {"selection": {"model": False}})
        self.variables = dict.fromkeys(MOVED_HOMES, "") | {
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_STATE_HOME": str(self.home / ".local/state"),
        }

    def server(self, name="git", *flags, **settings):
        return Rig(self.folder, name, *flags, **settings).entry

    def write(self, name, content):
        path = self.home / FILES.get(name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = tomlkit.dumps(content) if path.suffix == ".toml" else json.dumps(content, indent=2)
        path.write_bytes(content.encode())
        return path

    def read(self, name):
        path = self.home / FILES.get(name, name)
        return (tomllib.loads if path.suffix == ".toml" else pyjson5.decode)(path.read_text("utf-8-sig"))

    def install(self, client, servers, **settings):
        entries = {name: spelled(client, entry) for name, entry in servers.items()}
        return self.write(client, settings | {section(client): entries})

    def servers(self, client):
        return self.read(client).get(section(client), {})

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if _is_a_setting(path)}

    def run(self, *arguments, code=0, folder=None, **variables):
        """What the installed command printed."""
        ran = toolbridge(*arguments, folder=folder or self.project, **self.variables | variables)
        return _printed(ran, code)

    def undo(self, client, **variables):
        return self.connect(client, "--undo", **variables)

    def connect(self, client, *arguments, code=0, folder=None, **variables):
        folder = folder or self.project
        environment = isolated_environment(folder, **self.variables | variables)
        return _printed(run_forked(["connect", client, "--yes", *arguments], folder, environment), code)

    @asynccontextmanager
    async def launch(self, client, *, cwd=None, workspace=None, roots=None, **variables):
        """Start the entry as a desktop app would: with a bare PATH, and no variable but those that it lists."""
        entry = self.servers(client)["toolbridge"]
        command, *arguments = entry["command"] if client == "opencode" else [entry["command"], *entry["args"]]
        known = variables | {"workspaceFolder": str(workspace)}

        def filled(value):
            return re.sub(r"\$\{(?:env:)?(\w+)\}", lambda found: known.get(found[1], ""), value)

        async def list_roots(_):
            return ListRootsResult(roots=[Root(uri=root.as_uri()) for root in roots])

        env = {name: filled(value) for name, value in entry.get("env", entry.get("environment")).items()}
        named = variables if client in ("claude-code", "vscode", "opencode") else entry.get("env_vars", ())
        env = {"HOME": str(self.home), "PATH": "/nowhere"} | {name: variables[name] for name in named} | env
        process = StdioServerParameters(command=command, args=arguments, env=env, cwd=cwd or self.project)
        options = {} if roots is None else {"list_roots_callback": list_roots}
        async with Client(stdio_client(process, errlog=sys.__stderr__), mode="legacy", **options) as session:
            yield Bridge(session)


class Bridge:
    def __init__(self, session):
        self._session = session

    async def tools(self):
        return {tool.name for tool in (await self._session.list_tools()).tools}

    async def servers(self):
        return {name.partition("__")[0] for name in await self.tools() if "__" in name}

    async def call(self, name, **arguments):
        return (await self._session.call_tool(name, arguments)).content[0].text

    async def call_through(self, carrier, name, arguments):
        return await self._session.call_tool(carrier, {"name": name, "arguments": arguments})

    async def process(self, server):
        return json.loads(await self.call(f"{server}__process"))


def _printed(ran, code):
    assert ran.returncode == code, ran.stdout + ran.stderr
    assert "Traceback" not in ran.stderr
    return ran.stdout + ran.stderr


def _is_a_setting(path):
    return path.suffix in (".json", ".jsonc", ".toml", ".bak") and "servers" not in path.parts
