"""What a server's process inherits, and how it and all that it started are ended."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
import psutil
from mcp.client.stdio import get_default_environment

from toolbridge.servers.cycles import CONFIGS_ABOVE

# What `npx` and `uvx` need in order to work behind a proxy or a mirror, and a browser or Docker to find
# the user's session. Names are listed one by one, since the families also hold publishing tokens.
_INHERITED = frozenset(
    """
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO PIP_CERT
    NPM_CONFIG_CACHE NPM_CONFIG_CAFILE NPM_CONFIG_OFFLINE NPM_CONFIG_PREFIX NPM_CONFIG_REGISTRY
    PIP_CACHE_DIR PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_INDEX_URL
    UV_CACHE_DIR UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_NATIVE_TLS UV_OFFLINE
    UV_PYTHON_INSTALL_DIR UV_SYSTEM_CERTS UV_TOOL_DIR
    XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR XDG_STATE_HOME
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS DOCKER_CONTEXT DOCKER_HOST
    LANG LC_ALL LC_CTYPE TMPDIR TZ DO_NOT_TRACK
    """.split()
) | {CONFIGS_ABOVE}

# How long a server gets to leave after its input closes, and again after SIGTERM.
_GRACE_S = 1.5

MARK = "TOOLBRIDGE_PROCESS_TREE"
"""A server's descendants inherit this variable. On Linux it finds those that left its group and lost their parent."""
_WATCHDOG = """
read _ || { kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"; }
for path in $(grep -lzxF "$1" /proc/[0-9]*/environ); do path=${path#/proc/}; kill -s KILL "${path%/*}"; done
"""


def child_environment(own: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    environment = get_default_environment() | inherited
    # `toolbridge-tools` lies beside our Python, which is on no PATH when the environment is not activated.
    folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))  # noqa: PTH120
    return environment | {"PATH": os.pathsep.join(folders)} | dict(own)


@asynccontextmanager
async def watched(group: int, mark: str) -> AsyncIterator[None]:
    """Keep a shell waiting on a pipe from us, which clears up after a server even if we are killed outright."""
    if sys.platform == "win32":
        yield
        return
    quiet = subprocess.DEVNULL
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(group), f"{MARK}={mark}"],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={"PATH": os.defpath},
        start_new_session=True,
    )
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True), suppress(subprocess.TimeoutExpired):
            await anyio.to_thread.run_sync(watchdog.communicate, b"ended\n", _GRACE_S)


async def end_process_tree(pid: int, stdin: asyncio.BaseTransport, exited: asyncio.Event) -> None:
    """Close a server's input, then terminate and finally kill whatever is left of it."""
    family = []
    if not exited.is_set():
        # Browsers and the like leave the process group, and can be traced only while their parent lives.
        with suppress(psutil.Error):
            leader = psutil.Process(pid)
            family = [leader, *leader.children(recursive=True)]
    stdin.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(exited.wait(), _GRACE_S)
    _signal(pid, family, kill=False)
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_S):
            while any(map(_is_alive, family)):
                await asyncio.sleep(0.02)
    _signal(pid, family, kill=True)


def _signal(group: int, family: list[psutil.Process], *, kill: bool) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL if kill else signal.SIGTERM)
    for process in family:
        with suppress(psutil.Error):
            process.kill() if kill else process.terminate()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
