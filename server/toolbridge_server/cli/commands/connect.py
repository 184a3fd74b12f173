"""`toolbridge connect`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from toolbridge.config import keychain
from toolbridge.config.loading import MASTER_KEY, TRUSTED_SERVERS
from toolbridge.config.servers import BRIDGE
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.ides.clients import Client, client_named
from toolbridge_server.cli.ides.connect_plan import ConnectPlan
from toolbridge_server.cli.ides.rule_migration import rules_left_behind
from toolbridge_server.cli.ides.shared_plan import SharedPlan
from toolbridge_server.cli.ides.undo import UndoLog, has_bridge
from toolbridge_server.cli.running import run_command
from toolbridge_server.cli.terminal import confirmed, print_lines
from toolbridge_server.cli.wording import counted


def command(
    client: str,
    /,
    *,
    yes: bool = False,
    undo: bool = False,
    project: bool = False,
    keyring: bool = False,
    config: Path | None = None,
    url: str | None = None,
) -> int:
    """
    Parameters
    ----------
    client
        claude-desktop, claude-code, cursor, vscode, windsurf, cline, gemini, qwen, codex or opencode.
    yes
        Make the change without asking.
    undo
        Put the client's own entries back, and remove the bridge's.
    project
        Also move the servers of the project in this folder. This edits the project's file.
    keyring
        Move the servers' literal tokens into the system's keyring, without being asked.
    config
        The config that gets the servers. Default: the one in your config folder.
    url
        Point the client at the shared bridge at this address, and move no server. Its key is read from TOOLBRIDGE_KEY.
    """
    if url is not None and not undo:
        return run_command(
            _connect_to(client, url, yes=yes, has_local_options=project or keyring or bool(config))
        )
    return run_command(
        _undo(client) if undo else _connect(client, config, yes=yes, with_project=project, keyring=keyring)
    )


async def _connect(name: str, config: Path | None, *, yes: bool, with_project: bool, keyring: bool) -> int:
    client = client_named(name)
    if keyring:
        keychain.require()
    plan = ConnectPlan(client, config, with_project=with_project)
    if names := ", ".join(plan.unvouched):
        print_lines(
            f"{client.title}'s files do not say whether you approved this project's servers: {names}."
        )
        if not _is_agreed(yes=yes, question="Start them, to list their tools?"):
            return 1
    await plan.prepare()
    print_lines(*_describe(plan))
    if not plan.changed_files and not plan.config.is_changed and not (keyring and plan.literal_tokens):
        print_lines(f"{client.title} is connected already. Nothing to change.")
        return 0
    print_lines(*_cautions(plan, client))
    if plan.literal_tokens:
        print_lines(f"These tokens are in plain text: {', '.join(plan.literal_tokens)}.")
    if not _is_agreed(yes=yes):
        return 1
    is_to_move = bool(plan.literal_tokens) and (keyring or _offer_keyring(yes=yes))
    if is_to_move:
        print_lines(*(f"Moved to your keyring: {secret}" for secret in plan.move_tokens()))
    return _finish(plan, client)


def _offer_keyring(*, yes: bool) -> bool:
    if yes:
        print_lines("To move them into your keyring, run this again with --keyring.")
        return False
    if not keychain.is_available():
        print_lines("There is no keyring here to move them to.")
        return False
    return confirmed("Move them into your keyring, and out of the backups?")


async def _connect_to(name: str, url: str, *, yes: bool, has_local_options: bool) -> int:
    if has_local_options:
        raise ConfigError(
            "--url moves no server, so it goes with neither --project nor --config nor --keyring"
        )
    client = client_named(name)
    plan = SharedPlan(client, url)
    if not plan.entries:
        print_lines(f"{client.title} is connected already. Nothing to change.")
        return 0
    for file, entry in plan.entries.items():
        print_lines(f"{file.path}:", *_describe_entry(entry))
    if problem := await plan.problem():
        print_lines(f"Warning: {plan.url} gives no tools from here: {problem}")
    if plan.key is None:
        print_lines(f"If that bridge wants a key, set {MASTER_KEY} and run this again.")
    elif client.fills_in_headers:
        print_lines(f"{client.title} needs {MASTER_KEY} in its own environment too.")
    else:
        print_lines(
            f"{client.title} cannot read a header from the environment, so your key is written into its file."
        )
    return _finish(plan, client) if _is_agreed(yes=yes) else 1


def _is_agreed(*, yes: bool, question: str = "Make this change?") -> bool:
    if not yes and not confirmed(question):
        print("Nothing was changed. Add --yes to make the change without being asked.", file=sys.stderr)
        return False
    return True


def _finish(plan: ConnectPlan | SharedPlan, client: Client) -> int:
    print_lines(*(f"Backup: {path}" for path in plan.save()))
    print_lines(f"Done. Restart {client.title}. To go back: toolbridge connect {client.name} --undo")
    return 0


async def _undo(name: str) -> int:
    client = client_named(name)
    undo_log = UndoLog(client)
    if undo_log.is_empty:
        if has_bridge(client):
            raise ConfigError(
                f'{client.title} has an entry named "{BRIDGE}", but there is no record of what it replaced; '
                "remove it by hand, and take any servers from the .bak file beside the client's"
            )
        print_lines(f"Nothing to undo: {client.title} is not connected.")
        return 0
    for line in undo_log.undo():
        print_lines(line)
    for rule in rules_left_behind(client):
        print_lines(
            f"Warning: {rule} names the bridge's tools, and no longer holds; write it for the server itself"
        )
    print_lines(
        f"Done. Restart {client.title}. Your toolbridge config keeps its copies of the servers and their rules."
    )
    return 0


def _describe(plan: ConnectPlan) -> Iterator[str]:
    """The change by name only: the entries themselves hold tokens."""
    config = plan.config
    for file in plan.changed_files:
        yield f"{file.path}:"
        for move in plan.moves:
            if move.server.file is file:
                renamed = f' as "{move.name}"' if move.name != move.server.name else ""
                count = counted(len(move.tools), "tool")
                yield f"  - {move.server.name} moves behind the bridge{renamed} ({count})"
        for keys, lines in plan.approved.get(file, ()):
            yield f"  + {'.'.join(keys)}: {', '.join(lines)}"
        if file in plan.new_entries:
            yield from _describe_entry(plan.new_entries[file])
        elif any(move.server.file is file for move in plan.moves):
            yield "  If this file is committed, others who use it will lose these servers."
    if config.is_changed:
        yield f"{config.path}:"
        yield from (f"  + {addition}" for addition in config.additions)
        yield from (f"  {change}" for change in config.changes)
    yield from (f"{server.name} stays direct: {reason}" for server, reason in plan.direct.items())
    yield from (f"Warning: {warning}" for warning in plan.warnings)


def _describe_entry(entry: Json) -> Iterator[str]:
    yield f"  + {BRIDGE}"
    yield from (f"      {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())


def _cautions(plan: ConnectPlan, client: Client) -> Iterator[str]:
    if plan.moves and client.hides_tool_switches:
        yield f"Tools that you switched off in {client.title}'s window are not in its files; list them in policy.deny."
        yield f"The tools get new names, so {client.title} may ask again about those that you approved in its window."
    if plan.gained:
        yield f"{client.title} also gets these servers of your config: {', '.join(plan.gained)}."
    if plan.becomes_trusted:
        yield f"The bridge is trusted as these servers were. A server that is not in {TRUSTED_SERVERS} needs approval."
    if plan.moves and client.inherits:
        yield 'Behind the bridge a server gets only the variables in its "env", not your whole environment.'
    if not client.can_ask and any(each.startswith("policy.ask") for each in plan.config.additions):
        yield f"{client.title} cannot show a question, so a call under policy.ask waits for `toolbridge approve`."
    if plan.config.additions and (others := [each.title for each in plan.other_clients.clients]):
        yield f"What is added for all clients also holds in {', '.join(others)}."
