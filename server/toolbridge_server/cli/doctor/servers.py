"""Whether each server came up."""

from collections.abc import Iterator

from toolbridge.engine import Engine
from toolbridge.servers.server import Server
from toolbridge_server.cli.doctor.findings import Finding, counted

_LAST_LINES = 8
_LINE_LENGTH = 300


def check_servers(engine: Engine) -> Iterator[Finding]:
    for name, problem in engine.config.broken_servers.items():
        message = f"{name} is left out: {problem.removeprefix(f'{engine.config.path}: ')}"
        yield Finding("failure", "server", message, "Correct its entry in the config, or remove it.")
    yield from map(_check, engine.pool.servers.values())


def _check(server: Server) -> Finding:
    name, entry = server.name, server.entry
    if server.state == "ready" and server.tools:
        hidden = len(server.known("tools")) - len(server.tools)
        more = f" ({hidden:,} more hidden)" if hidden else ""
        return Finding("ok", "server", f"{name} is up, with {counted(len(server.tools), 'tool')}{more}.")
    if server.state == "ready":
        fix = (
            'Widen its "include_tools" or "exclude_tools".'
            if server.known("tools")
            else "Check its arguments and credentials, unless it serves only prompts or resources."
        )
        return Finding("warning", "server", f"{name} is up, but gives no tools.", fix)
    problem = server.problem or "it stopped as soon as it had started"
    if entry.forward_headers and ("credentials" in problem or "login" in problem):
        message = f"{name} answers, but wants a client's own {', '.join(entry.forward_headers)} header."
        return Finding(
            "note", "server", message, "To check it, send that header to /v1/tools on a running bridge."
        )
    # Where the bridge knows the remedy, it follows the problem.
    problem, _, remedy = problem.partition("; ")
    fix = (
        'Run its command by hand to see why, and check "args" and "env": it inherits few of your variables.'
        if entry.command
        else 'Check that it is running, and check its "url" and "headers".'
    )
    last_lines = [line[:_LINE_LENGTH] for line in server.stderr_tail().splitlines() if line.strip()]
    # Each attempt to start it has printed the same.
    detail = "\n".join(dict.fromkeys(last_lines[-_LAST_LINES:]))
    fix = f"{remedy[0].upper()}{remedy[1:]}." if remedy else fix
    return Finding("failure", "server", f"{name} is down: {problem}.", fix, detail=detail or None)
