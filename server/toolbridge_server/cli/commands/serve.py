"""`toolbridge serve`."""

import asyncio
import json
import logging
import math
import os
import shlex
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn

from toolbridge.config import Config, load_config
from toolbridge.config.loading import MASTER_KEY
from toolbridge.config.model import is_loopback
from toolbridge.config.watching import watch_config
from toolbridge.core.errors import ConfigError
from toolbridge.engine import Engine
from toolbridge_server.app import create_app
from toolbridge_server.cli.rules import log_unmatched_rules
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.console import Console
from toolbridge_server.web.connections import impatient_protocol
from toolbridge_server.web.middleware import Draining

# Longer than the pools of common clients and load balancers keep an idle connection, so they close it first.
_KEEP_ALIVE_S = 75
_LAST_WORDS_S = 1
# The requests that waited for the start come first, and a short run is spared the work.
_PREPARE_AFTER_S = 5


def command(
    *, config: ConfigOption = None, host: str = "127.0.0.1", port: int = 8765, verbose: bool = False
) -> int:
    """
    Parameters
    ----------
    host
        The address to listen on. Any beyond loopback needs TOOLBRIDGE_KEY or keys in the config.
    port
        The port to listen on. 0 takes any free one.
    verbose
        Log more.
    """
    return run_command(_serve(config, host, port), logging.DEBUG if verbose else logging.INFO)


class _Server(uvicorn.Server):
    def __init__(self, settings: uvicorn.Config, stopping: asyncio.Event) -> None:
        super().__init__(settings)
        self._stopping = stopping

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # An MCP client's stream of notifications never ends by itself, and the drain would wait for it.
        self._stopping.set()
        await super().shutdown(sockets)
        # Requests that were cancelled have yet to journal their writes and to answer.
        if cancelled := self.server_state.tasks:
            await asyncio.wait(cancelled, timeout=_LAST_WORDS_S)


async def _serve(config_path: Path | None, host: str, port: int) -> int:
    config = load_config(config_path)
    _require_keys_beyond_loopback(config, host)
    _refuse_loop(config, host, port)
    _raise_file_limit()
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        async with Engine.running(config) as engine:
            console = Console(engine)
            app = create_app(engine, console, is_exposed=not is_loopback(host))
            settings = uvicorn.Config(
                Draining(app),
                http=impatient_protocol(lambda: engine.config.http.client_timeout_s),
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=math.ceil(config.http.drain_timeout_s),
            )
            server = _Server(settings, app.state.stopping)
            # uvicorn raises the signal again when it has drained, and the servers have yet to be stopped then.
            for stop in _stop_signals():
                signal.signal(stop, server.handle_exit)

            def reload(changed: Config) -> None:
                _refuse_loop(changed, host, port)
                engine.reload(changed)

            watchers = [asyncio.create_task(work(engine)) for work in (log_unmatched_rules, _prepare_scripts)]
            if config.path:
                watchers.append(
                    asyncio.create_task(
                        watch_config(config.path, reload, config.secret_sources, report=console.config_saved)
                    )
                )
            print(_welcome(config, console, host, port), flush=True)
            await server.serve([listener])
            for watcher in watchers:
                watcher.cancel()
    return 0


async def _prepare_scripts(engine: Engine) -> None:
    await engine.wait_ready()
    await asyncio.sleep(_PREPARE_AFTER_S)
    await engine.prepare_scripts()


def _stop_signals() -> list[signal.Signals]:
    stops = [signal.SIGINT, signal.SIGTERM]
    # A closed terminal stops the bridge too, except under `nohup`.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        stops.append(signal.SIGHUP)
    return stops


def _require_keys_beyond_loopback(config: Config, host: str) -> None:
    if not is_loopback(host) and not config.needs_key:
        raise ConfigError(
            f"listening on {host} would let other machines run your tools; set {MASTER_KEY} to a long secret, "
            'or add "keys" or "auth" to the config'
        )


def _refuse_loop(config: Config, host: str, port: int) -> None:
    for name, entry in config.upstreams.items():
        url = urlsplit(entry.base_url)
        if url.port == port and url.hostname in (host, "localhost", "127.0.0.1", "0.0.0.0"):
            raise ConfigError(
                f"the upstream {name} is the bridge itself; point its base_url, or OPENAI_BASE_URL, at a model provider"
            )


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"cannot listen on {host} port {port}: {error}; try another --port or --host"
        ) from None


def _raise_file_limit() -> None:
    # Each open stream takes two descriptors, and many systems start a process with 1,024.
    with suppress(ImportError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 16384 if hard == resource.RLIM_INFINITY else min(16384, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _welcome(config: Config, console: Console, host: str, port: int) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"http://{reachable}:{port}"
    secret = f"${MASTER_KEY}" if os.environ.get(MASTER_KEY) else "YOUR_TOKEN" if config.auth else "YOUR_KEY"
    key = f' -H "Authorization: Bearer {secret}"' if config.needs_key else ""

    def curl(path: str, body: object) -> str:
        return f"  curl {url}/v1/{path}{key} -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}"

    messages = [{"role": "user", "content": "What is 48213 * 9377?"}]
    function = {"name": "calc__evaluate", "arguments": json.dumps({"expression": "48213 * 9377"})}
    call = curl("tools/call", {"tool_calls": [{"id": "1", "type": "function", "function": function}]})
    lines = [
        f"toolbridge is listening on {url}",
        f"  config:   {config.path or 'none found, so the bundled servers run'}",
        f"  servers:  {', '.join(config.servers) or 'none'}",
        f"  base URL: {url}/v1",
        f"  MCP:      {url}/mcp",
        f"  console:  {console.link(url)}",
        "",
        "These need no model:",
        f"  curl {url}/v1/tools{key}",
        curl("tools/select", {"messages": messages}),
        *([call] if "calc" in config.servers else []),
        "",
        "This asks a model, through OPENAI_API_KEY, OPENAI_BASE_URL or an upstream in the config:",
        curl("chat/completions", {"model": "gpt-5.5", "messages": messages}),
        "",
    ]
    return "\n".join(lines)
