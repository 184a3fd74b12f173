"""Real coding agents, each in a home of its own, with updates and telemetry off and a scripted model."""

import json
import os
import platform
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat
from pathlib import Path

import tomlkit
from aiohttp import web

from support.model import Model, Says

AI_SDK = [
    "ai@6.0.357",
    "@ai-sdk/openai@3.0.141",
    "@ai-sdk/anthropic@3.0.146",
    "@ai-sdk/openai-compatible@2.0.92",
]
_QUIET = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


class Agent:
    """`config` is the user's own file, in `home`. The agent works in `project`."""

    # The options of `say` that go on with the last conversation.
    again = ("--continue",)

    def __init__(self, folder, config, **variables):
        self.home, self.project = Path(folder) / "home", Path(folder) / "project"
        self.config = self.home / config
        for needed in (self.config.parent, self.project):
            needed.mkdir(parents=True, exist_ok=True)
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "DO_NOT_TRACK": "1",
        } | variables

    @contextmanager
    def conversation(self):
        """Gives a function like `say`, whose prompts are all in one conversation."""
        options = chain([()], repeat(self.again))
        yield lambda prompt: self.say(prompt, *next(options))

    @contextmanager
    def start(self, *command):
        """A process to talk to, a line at a time."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(command, cwd=self.project, env=self.environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command):
        run = subprocess.run(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout


class Opencode(Agent):
    """It speaks chat completions. Before each turn it also asks for a title, in a request without tools."""

    def __init__(self, npm_package, folder, model_url, servers, model="m"):
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        off = {f"OPENCODE_DISABLE_{name}": "1" for name in switches}
        super().__init__(folder, ".config/opencode/opencode.json", npm_config_offline="true", **off)
        machine = "x64" if platform.machine() == "x86_64" else "arm64"
        self._program = npm_package("opencode-ai@1.19.5") / f"opencode-{sys.platform}-{machine}/bin/opencode"
        options = {"baseURL": model_url, "apiKey": "x"}
        settings = {
            "autoupdate": False,
            "share": "disabled",
            "enabled_providers": ["local"],
            "model": f"local/{model}",
            "provider": {
                "local": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {model: {}}}
            },
            "mcp": servers,
        }
        self.config.write_text(json.dumps(settings, indent=2))

    def say(self, prompt, *options):
        return self.run(self._program, "run", "--pure", *options, prompt)


class Codex(Agent):
    """It speaks Responses. With nobody to ask, it runs only tools that are marked read-only."""

    again = ("resume", "--last")

    def __init__(self, npm_package, folder, model_url, servers, model="m"):
        super().__init__(folder, ".codex/config.toml", MODEL_KEY="x")
        self._program = npm_package("@openai/codex@0.177.4") / ".bin/codex"
        features = "plugins apps remote_plugin daemon_auto_start daemon_updates in_app_updates".split()
        provider = {"name": "local", "base_url": model_url, "env_key": "MODEL_KEY", "wire_api": "responses"}
        settings = {
            "model": model,
            "model_provider": "local",
            "check_for_update_on_startup": False,
            "web_search": "disabled",
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "otel": {"metrics_exporter": "none"},
            "features": dict.fromkeys(features, False),
            "model_providers": {"local": provider},
            "mcp_servers": servers,
        }
        self.config.write_text(tomlkit.dumps(settings))

    def say(self, prompt, *options):
        return self.run(self._program, "exec", "--skip-git-repo-check", *options, prompt)


class Gemini(Agent):
    """It speaks Gemini's own API. With nobody to ask, it offers the model only the tools that it trusts."""

    name, prefix = "gemini", "mcp_{}_"

    def __init__(self, npm_package, folder, model_url, servers, **settings):
        api = {"GEMINI_API_KEY": "x", "GOOGLE_GEMINI_BASE_URL": model_url.removesuffix("/v1")}
        super().__init__(folder, ".gemini/settings.json", GEMINI_CLI_TRUST_WORKSPACE="true", **api)
        self._program = npm_package("@google/gemini-cli@0.72.0") / ".bin/gemini"
        own = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "mcpServers": servers}
        self.config.write_text(json.dumps(_QUIET | own | settings, indent=2))

    def say(self, prompt):
        return self.run(self._program, "--model", "gemini-2.5-flash", "--prompt", prompt)


class Qwen(Agent):
    """It speaks chat completions. With nobody to ask, it runs only the tools that it trusts."""

    name, prefix = "qwen", "mcp__{}__"

    def __init__(self, npm_package, folder, model_url, servers, model="m", **settings):
        api = {"OPENAI_API_KEY": "x", "OPENAI_BASE_URL": model_url, "OPENAI_MODEL": model}
        super().__init__(folder, ".qwen/settings.json", **api)
        self._program = npm_package("@qwen-code/qwen-code@0.35.1", node=22) / ".bin/qwen"
        own = {"security": {"auth": {"selectedType": "openai"}}, "mcpServers": servers}
        self.config.write_text(json.dumps(_QUIET | own | settings, indent=2))

    def say(self, prompt, *options):
        return self.run(self._program, "--approval-mode", "default", *options, "--prompt", prompt)


class Cline(Agent):
    """It speaks chat completions. Given a prompt, it runs every tool unasked."""

    name, prefix = "cline", "{}__"

    def __init__(self, npm_package, folder, model_url, servers, model="m"):
        switches = {"CLINE_NO_AUTO_UPDATE": "1", "CLINE_TELEMETRY_DISABLED": "1"}
        switches |= {"CLINE_API_KEY": "x", "CLINE_PROVIDER": "openai-compatible", "CLINE_MODEL": model}
        # Otherwise it leaves a daemon running.
        switches["CLINE_SESSION_BACKEND_MODE"] = "local"
        super().__init__(folder, ".cline/data/settings/cline_mcp_settings.json", **switches)
        machine = "x64" if platform.machine() == "x86_64" else "arm64"
        self._program = npm_package("cline@3.0.76") / f"@cline/cli-{sys.platform}-{machine}/bin/cline"
        self.config.write_text(json.dumps({"mcpServers": servers}, indent=2))
        provider = ["--provider", "openai-compatible", "--apikey", "x", "--modelid", model]
        self.run(self._program, "auth", *provider, "--baseurl", model_url)

    def say(self, prompt):
        return self.run(self._program, "--act", prompt)

    @contextmanager
    def conversation(self):
        """It goes on with one only in a terminal or for an editor, so this speaks the Agent Client Protocol."""

        def request(method, **params):
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                file=process.stdin,
            )
            said = ""
            while "method" in (message := json.loads(process.stdout.readline())):
                if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                    said += update["content"]["text"]
            assert "result" in message, message
            return said or message["result"]

        with self.start(self._program, "--acp", "--auto-approve", "true") as process:
            request("initialize", protocolVersion=1)
            session = request("session/new", cwd=str(self.project), mcpServers=[])["sessionId"]
            request("session/set_model", sessionId=session, modelId=self.environment["CLINE_MODEL"])
            yield lambda text: request(
                "session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}]
            )


class ClaudeCode(Agent):
    """It speaks Messages. With nobody to ask, it runs only tools that read."""

    def __init__(self, npm_package, folder, model_url, servers, model):
        api = {"ANTHROPIC_API_KEY": "x", "ANTHROPIC_BASE_URL": model_url.removesuffix("/v1")}
        off = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
        super().__init__(folder, ".claude.json", ANTHROPIC_MODEL=model, **api, **off)
        machine = "x64" if platform.machine() == "x86_64" else "arm64"
        packages = npm_package("@anthropic-ai/claude-code@2.1.358")
        self._program = packages / f"@anthropic-ai/claude-code-{sys.platform}-{machine}/claude"
        self.config.write_text(json.dumps({"mcpServers": servers}, indent=2))

    def say(self, prompt, *options):
        return self.run(self._program, "--print", *options, prompt)


class Program(Agent):
    """A program on a framework, which answers each line of its input with a line of JSON."""

    def __init__(self, folder, *command):
        super().__init__(folder, ".config/none", OPENAI_AGENTS_DISABLE_TRACING="1")
        self._command = command

    @contextmanager
    def conversation(self):
        def say(prompt):
            print(prompt, file=process.stdin)
            return json.loads(process.stdout.readline())

        with self.start(*self._command) as process:
            yield say


def after_the_title(*replies):
    """For `Model.script(then=...)`: the replies of opencode's turn, whenever its request for a title comes."""
    replies = list(replies)

    def reply(body):
        upcoming = replies.pop(0) if body.get("tools") else "A title"
        return upcoming(body) if callable(upcoming) else upcoming

    return reply


class GeminiModel(Model):
    """The scripted model, also behind Gemini's API. Its replies see such a request as a chat's tools and results."""

    def _routes(self):
        return [*super()._routes(), web.post("/v1beta/models/{model}:streamGenerateContent", self._generate)]

    async def _generate(self, request):
        sent = await request.json()
        declared = [each for tool in sent.get("tools", ()) for each in tool.get("functionDeclarations", ())]
        parts = [part for content in sent["contents"] for part in content["parts"]]
        results = [json.dumps(part["functionResponse"]) for part in parts if "functionResponse" in part]
        body = {
            "tools": [{"function": each} for each in declared],
            "messages": [{"role": "tool", "content": text} for text in results],
        }
        self.requests.append(body)
        reply = self._then(body)
        reply = Says(reply) if isinstance(reply, str) else reply
        functions = [entry["function"] for entry in reply.tool_calls]
        parts = [{"functionCall": {"name": f["name"], "args": json.loads(f["arguments"])}} for f in functions]
        content = {"role": "model", "parts": parts or [{"text": reply.content}]}
        event = json.dumps({"candidates": [{"content": content, "finishReason": "STOP"}]})
        return web.Response(text=f"data: {event}\n\n", content_type="text/event-stream")


def codex_call(server, tool, /, **arguments):
    return {
        "type": "function_call",
        "namespace": f"mcp__{server}",
        "name": tool,
        "arguments": json.dumps(arguments),
    }


class CodexModel(ThreadingHTTPServer):
    """Answers each request with the next of `replies`: a text, a `codex_call`, or a function that gives one."""

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Responses)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.requests = list(replies), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def results(self):
        """Each tool's output in the last request, as JSON text."""
        items = self.requests[-1]["input"]
        return [json.dumps(item["output"]) for item in items if item.get("type") == "function_call_output"]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Responses(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        reply, number = self.server.replies.pop(0), len(self.server.requests)
        reply = reply() if callable(reply) else reply
        if isinstance(reply, str):
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": reply}],
            }
        else:
            item = reply | {"call_id": f"call_{number}"}
        response = {"response": {"id": f"resp_{number}"}}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for kind, fields in {
            "created": response,
            "output_item.done": {"output_index": 0, "item": item},
            "completed": response,
        }.items():
            self.wfile.write(f"data: {json.dumps({'type': f'response.{kind}'} | fields)}\n\n".encode())

    def log_message(self, *_):
        pass
