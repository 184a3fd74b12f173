"""Installs and starts toolbridge and its peers, each with default settings over the same tool server."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import platformdirs

from support.programs import free_port, is_listening
from support.sidecar import COMMAND, eventually, isolated_environment

RIVALS = Path(__file__).with_name("rivals")
KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
# No peer may report home or look for updates.
ENVIRONMENT = {
    "OPENAI_API_KEY": KEY,
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LITELLM_MASTER_KEY": KEY,
} | dict.fromkeys(
    """LITELLM_ENABLE_MCP_STDIO LITELLM_TELEMETRY_DISABLED LITELLM_LOCAL_MODEL_COST_MAP LITELLM_LOCAL_BLOG_POSTS
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS LITELLM_LOCAL_AUTOROUTER_PRESETS LITELLM_LOCAL_POLICY_TEMPLATES""".split(),
    "true",
)


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple
    """The port is added at the end."""
    packages: tuple = ()
    chat_fields: dict | None = field(default_factory=dict)
    """What each chat request must hold. None if it has no chat door."""
    mcp_path: str | None = None

    def install(self):
        """The folder of its commands."""
        if not self.packages:
            return Path(COMMAND).parent
        home = platformdirs.user_cache_path("toolbridge-tests") / "peers" / self.packages[0]
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, home], check=True)
        subprocess.run(
            [*uv, "pip", "install", "--compile-bytecode", "--python", home, *self.packages], check=True
        )
        return home / "bin"


_LITELLM_TOOLS = {
    "type": "mcp",
    "server_url": "litellm_proxy",
    "server_label": "litellm",
    "require_approval": "never",
}
CONTENDERS = [
    Contender("toolbridge", ("toolbridge", "serve", "--config", "mcp.json", "--port"), mcp_path="/mcp"),
    Contender("floor", ("python", RIVALS / "floor.py")),
    Contender(
        "openai-agents",
        ("python", RIVALS / "agents_proxy.py"),
        ("openai-agents==0.30.0", "uvicorn[standard]"),
    ),
    Contender("FastMCP", ("python", RIVALS / "fastmcp_proxy.py"), ("fastmcp==4.2.12",), None, "/mcp"),
    Contender(
        "mcp-proxy",
        ("mcp-proxy", "--host", "127.0.0.1", "--named-server-config", "mcp.json", "--port"),
        ("mcp-proxy==0.13.0",),
        None,
        "/servers/rig/mcp",
    ),
    Contender(
        "LiteLLM",
        ("litellm", "--config", "litellm.json", "--host", "127.0.0.1", "--port"),
        ("litellm[proxy]==1.108.22",),
        {"tools": [_LITELLM_TOOLS]},
        "/mcp/",
    ),
]


class Running:
    """Every reply is checked, so that no failure is timed as a success."""

    def __init__(self, contender, pid, http):
        self.contender, self.pid, self.http = contender, pid, http
        self._mcp_headers = {"accept": "application/json, text/event-stream"}
        self._add = None
        self.must_remember = False

    def chat(self, messages, expected="Done.", **fields):
        body = {"model": "m", "messages": messages} | self.contender.chat_fields | fields
        return self._ask("/v1/chat/completions", body, expected)

    def create_message(self, messages, expected="Done.", **fields):
        return self._ask(
            "/v1/messages", {"model": "claude-sonnet-4-5", "messages": messages} | fields, expected
        )

    def _ask(self, path, body, expected):
        reply = self.http.post(path, json=body)
        assert reply.is_success and expected in reply.text, reply.text[-500:]
        assert "x-toolbridge-memory" not in reply.headers or not self.must_remember
        return reply

    def list_over_mcp(self):
        client = {"name": "benchmark", "version": "1"}
        greeted = self._mcp("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._mcp_headers["mcp-protocol-version"] = "2025-06-18"
        if "mcp-session-id" in greeted.headers:
            self._mcp_headers["mcp-session-id"] = greeted.headers["mcp-session-id"]
        self._mcp("notifications/initialized")
        listed = self._mcp("tools/list").text
        self._add = next(name for name in ("rig__add", "rig-add", "add") if f'"{name}"' in listed)

    def call_over_mcp(self):
        reply = self._mcp("tools/call", name=self._add, arguments={"x": 41})
        assert '"42"' in reply.text, reply.text[:500]

    def _mcp(self, method, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = time.monotonic_ns() % 2**40
        return self.http.post(self.contender.mcp_path, json=message, headers=self._mcp_headers)


@contextmanager
def running(contender, commands, folder, config, upstream_url):
    (folder / "mcp.json").write_text(json.dumps(config))
    upstream = {"model": "openai/m", "api_base": upstream_url, "api_key": KEY}
    servers = {name: entry | {"transport": "stdio"} for name, entry in config["mcpServers"].items()}
    litellm = {"model_list": [{"model_name": "m", "litellm_params": upstream}], "mcp_servers": servers}
    (folder / "litellm.json").write_text(json.dumps(litellm))
    program, *arguments = contender.command
    port = free_port()
    with (
        (folder / f"{contender.name}.log").open("ab") as log,
        subprocess.Popen(
            [commands / program, *arguments, str(port)],
            cwd=folder,
            env=isolated_environment(folder, OPENAI_BASE_URL=upstream_url, **ENVIRONMENT),
            stdout=log,
            stderr=log,
        ) as process,
        httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"authorization": f"Bearer {KEY}"}, timeout=120
        ) as http,
    ):
        try:
            eventually(lambda: is_listening(port), timeout=120)
            yield Running(contender, process.pid, http)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
