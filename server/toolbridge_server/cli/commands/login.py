"""`toolbridge login`."""

import sys
from pathlib import Path

from mcp.client.oauth import OAuthError

from toolbridge.config import Config, ServerEntry, load_config
from toolbridge.core.errors import ConfigError
from toolbridge.servers.oauth import explain_failure, log_in, log_out
from toolbridge_server.cli.probing import probed
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import printable
from toolbridge_server.cli.wording import counted

_REGISTRATION = '"oauth": {"client_id": ..., "redirect_uri": "http://127.0.0.1:PORT/callback"} in the entry'


def command(server: str, /, *, config: ConfigOption = None, logout: bool = False) -> int:
    """
    Parameters
    ----------
    server
        The name of a server that has a url in the config.
    logout
        Revoke and delete the stored tokens instead.
    """
    return run_command(_run(server, config, logout=logout))


async def _run(name: str, config_path: Path | None, *, logout: bool) -> int:
    entry = _entry(load_config(config_path), name)
    try:
        if logout:
            print(f"Logged out of {name}." if await log_out(entry) else f"You were not logged in to {name}.")
            return 0
        await log_in(entry)
    except OAuthError as error:
        print(
            printable(f"toolbridge: the login to {name} failed: {explain_failure(error, _REGISTRATION)}"),
            file=sys.stderr,
        )
        return 1
    return await _try_out(name, entry)


def _entry(config: Config, name: str) -> ServerEntry:
    if name in config.broken_servers:
        raise ConfigError(config.broken_servers[name])
    entry = config.servers.get(name)
    if entry is None:
        remote = ", ".join(other for other, each in config.servers.items() if each.url) or "none"
        raise ConfigError(
            f"there is no server named {name!r}; the remote servers in the config are: {remote}"
        )
    if entry.url is None:
        raise ConfigError(f'{name} is a local command, and takes its credentials from "env" in its entry')
    if not entry.can_log_in:
        fix = 'take "oauth": false or the Authorization header out of its entry'
        raise ConfigError(f"{name} would not use a login; {fix}")
    if entry.has_client_credentials:
        raise ConfigError(
            f"{name} needs no login: the bridge gets its tokens with the client's own credentials"
        )
    if entry.per_user:
        raise ConfigError(
            f'{name} is "per_user": each user signs in by the link that their first call gives them'
        )
    return entry


async def _try_out(name: str, entry: ServerEntry) -> int:
    async with probed({name: entry}) as servers:
        tools, problem = servers[name].tools, servers[name].problem
    if tools is None:
        print(
            printable(f"toolbridge: the login was stored, but {name} did not connect: {problem}"),
            file=sys.stderr,
        )
        return 1
    print(f"Logged in to {name}, which has {counted(len(tools), 'tool')}.")
    return 0
