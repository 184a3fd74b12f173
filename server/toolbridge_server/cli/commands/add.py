"""`toolbridge add`: tries a server, and writes its entry into the config."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from toolbridge.config.documents import user_config_folder
from toolbridge.config.literal_tokens import literal_tokens
from toolbridge.config.servers import build_entry, is_the_bridge
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge_server.cli.ides.user_config import UserConfig
from toolbridge_server.cli.probing import last_stderr_lines, probed, why_down
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import confirmed, print_lines
from toolbridge_server.cli.tool_table import print_tool_table
from toolbridge_server.cli.wording import counted

_is_url = re.compile(r"https?://", re.IGNORECASE).match


def command(
    name: str | None = None,
    /,
    *target: str,
    env: Annotated[Sequence[str], Parameter(name=("--env", "-e"))] = (),
    header: Annotated[Sequence[str], Parameter(name=("--header", "-H"))] = (),
    registry: str | None = None,
    config: ConfigOption = None,
    yes: bool = False,
    force: bool = False,
) -> int:
    """
    Parameters
    ----------
    name
        What to call the server. Its tools' names start with this.
    target
        Its URL, or after -- its command and arguments.
    env
        NAME=value, a variable for the command. May be repeated.
    header
        'Name: value', a header for the URL. May be repeated.
    registry
        Take the server from the MCP registry, by its name there, such as io.github.ada/weather.
    yes
        Run a server of the registry without being asked.
    force
        Add the server even if it does not start.
    """

    async def add() -> int:
        file = UserConfig(config, working_folder=True)
        given = {
            "env": _pairs(env, "=", "--env NAME=value"),
            "headers": _pairs(header, ":", "--header 'Name: value'"),
        }
        if registry is None:
            return await _add(file, _free_name(name, file), _entry(target, given), force=force)
        if target:
            raise ConfigError("--registry goes with neither a URL nor a command")
        return await _add_published(file, name, registry, given, yes=yes, force=force)

    return run_command(add())


def _pairs(written: Sequence[str], separator: str, form: str) -> dict[str, str]:
    pairs = [each.partition(separator) for each in written]
    if not all(found and re.fullmatch(r"[^\s=:]+", key) for key, found, _ in pairs):
        raise ConfigError(f"write {form}")
    return {key: value.strip() if separator == ":" else value for key, _, value in pairs}


def _free_name(name: str | None, file: UserConfig) -> str:
    if not name or _is_url(name):
        raise ConfigError("write `toolbridge add NAME -- COMMAND…`, `add NAME URL` or `add --registry ID`")
    if not re.fullmatch(r"[^\W_][\w.-]*", name) or "__" in name:
        raise ConfigError(f"{name!r} cannot name a server; use letters, digits, - and single _")
    if name in file.servers():
        raise ConfigError(
            f"{file.path} has {name} already; take another name, or run `toolbridge remove {name}`"
        )
    return name


def _entry(target: Sequence[str], given: dict[str, dict[str, str]]) -> Json:
    if not target:
        raise ConfigError("give the server's URL, or -- and then its command")
    first, *arguments = target
    entry: Json
    if _is_url(first):
        if arguments or given["env"]:
            raise ConfigError("a URL takes no arguments and no --env; send a token with --header")
        entry = {"url": first, "headers": given["headers"]}
    else:
        if given["headers"]:
            raise ConfigError("--header goes with a URL; give a command its token with --env")
        entry = {"command": first, "args": arguments, "env": given["env"]}
        if _has_relative_path(target):
            # An IDE starts the bridge in some other folder.
            entry["cwd"] = str(Path.cwd())
    return {key: value for key, value in entry.items() if value}


def _has_relative_path(words: Sequence[str]) -> bool:
    # A bare program and subcommand, as in `toolbridge-tools files`, are no paths just because folders have those names.
    candidates = [word for place, word in enumerate(words) if place > 1 or re.search(r"[./\\]", word)]
    # Unlike `Path.exists`, this does not raise for a word that is too long to be a name.
    return any(os.path.exists(word) and not Path(word).anchor for word in candidates)  # noqa: PTH110


async def _add_published(
    file: UserConfig,
    name: str | None,
    wanted: str,
    given: dict[str, dict[str, str]],
    *,
    yes: bool,
    force: bool,
) -> int:
    from toolbridge_server.cli.registry.api import find_server
    from toolbridge_server.cli.registry.entries import entry_for
    from toolbridge_server.cli.registry.questions import Questions

    published = await find_server(wanted)
    name = _free_name(name or published.short_name, file)
    print_lines(f"{published.name} {published.version}: {published.description}", *published.warnings)
    questions = Questions(name, may_use_keyring=file.scope.secrets.is_users_own)
    entry = entry_for(published, questions, given)
    line = shlex.join([entry["command"], *entry["args"]]) if "command" in entry else entry["url"]
    print_lines(f"It {'runs' if 'command' in entry else 'is reached at'}: {line}")
    print_lines(
        *(f"  with {key}={value}" for key, value in entry.get("env", {}).items() if key not in given["env"])
    )
    if not yes and not confirmed("Try it and add it?"):
        print("Nothing was changed. Add --yes to go on without being asked.", file=sys.stderr)
        return 1
    status = 1
    try:
        print_lines(*questions.store_secrets())
        status = await _add(file, name, entry, force=force)
    finally:
        if status:
            print_lines(*questions.take_back_secrets())
    return status


async def _add(file: UserConfig, name: str, entry: Json, *, force: bool) -> int:
    if is_the_bridge(name, entry):
        raise ConfigError("that is toolbridge itself, which cannot be its own server")
    file.add_server(name, entry, None)
    problem = await _try(file, name, entry, force=force)
    # The login needs the entry to be there.
    if problem and not force and "toolbridge login" not in problem:
        print_lines(
            f"{name} was not added: {problem}", "To add it all the same, give --force.", file=sys.stderr
        )
        return 1
    tokens = literal_tokens(entry)
    # A bridge that runs as another user has to go on reading it.
    file.save(keep_mode=not tokens)
    print_lines(f"Added {name} to {file.path}.", *([f"It gives no tools yet: {problem}"] if problem else []))
    if file.path.parent == Path.cwd() != user_config_folder():
        print_lines("An IDE reads that file only if its `toolbridge stdio` has --config for it.")
    if tokens:
        print_lines(f"{', '.join(tokens)} stands there in plain text; see `toolbridge secret set --help`.")
    return 0


async def _try(file: UserConfig, name: str, entry: Json, *, force: bool) -> str | None:
    """Start the server and show its tools, or say why it gives none."""
    try:
        built = build_entry(entry, name, file.scope).with_secrets_from(file.scope.secrets)
    except ConfigError as error:
        if force:
            return str(error)
        raise
    async with probed({name: built}) as servers:
        server = servers[name]
        if server.tools is None:
            print_lines(*(f"  {line}" for line in last_stderr_lines(server)), file=sys.stderr)
            return why_down(server)
        tools = Catalogue.build({name: server.tools})
    rows = [
        {"name": tool.name, "effect": tool.effect, "tokens": tool.tokens, "description": tool.description}
        for tool in tools.values()
    ]
    footer = f"{counted(len(tools), 'tool')}, {tools.tokens} tokens if all are sent"
    print_tool_table(rows, ["name", "effect", "tokens"], footer)
    return None
