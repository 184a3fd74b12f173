"""Starts a bridge and runs every check on it. The checks of the config, the store and the servers are here."""

import asyncio
import secrets
from collections.abc import Iterator
from pathlib import Path

from toolbridge.config import Config, load_config
from toolbridge.config.documents import parse_document, read_text
from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError, ConfigError
from toolbridge.engine import Engine
from toolbridge.policy.differences import visible
from toolbridge.selection.ranking.models import NoRuntime, load_model, open_vector_cache
from toolbridge.servers.server import Server
from toolbridge.store import Entry, Store, StoreError
from toolbridge_server.cli.doctor.catalogue import review
from toolbridge_server.cli.doctor.findings import Finding
from toolbridge_server.cli.doctor.likeness import Embed
from toolbridge_server.cli.doctor.upstreams import check_upstreams
from toolbridge_server.cli.ides.token_moving import token_places
from toolbridge_server.cli.probing import last_stderr_lines, why_down
from toolbridge_server.cli.rules import unmatched_rules
from toolbridge_server.cli.wording import counted, listed

_CHANGES_SHOWN = 8

Report = dict[str, list[Finding]]
"""By section."""


async def check_up(path: Path | None, model: str | None, *, with_upstreams: bool) -> Report:
    try:
        config = load_config(path)
        async with Engine.inspecting(config) as engine:
            store, of_issuer, _, (of_upstreams, profiles) = await asyncio.gather(
                _check_store(engine.store),
                _check_issuer(config),
                engine.wait_for_servers(),
                check_upstreams(engine, model, may_ask=with_upstreams),
            )
            report = {
                "config": [
                    *_check_file(config),
                    store,
                    *of_issuer,
                    *_check_rules(engine),
                    *_check_sandbox(engine),
                ],
                "servers": [*_check_servers(engine), *await _check_changes(engine)],
                "upstreams": of_upstreams,
            }
            tools = engine.toolbox(Caller()).tools
    except ConfigError as error:
        fix = "Correct the config, and run this again for the other checks."
        return {"config": [Finding("failure", "config", str(error), fix)]}
    embed, of_model = _load_ranking_model(config) if len(tools) > 1 else (None, [])
    return report | {"catalogue": [*of_model, *review(tools, config, profiles, embed)]}


async def _check_changes(engine: Engine) -> list[Finding]:
    try:
        changes = await (await engine.changes.review()).changes()
    except StoreError:
        # The store has a finding of its own.
        return []
    if not changes:
        return []
    hides = engine.config.policy.on_change == "hide"
    names = [change.name for change in changes]
    lines = [f"{visible(change.name)} {change.summary(hides=hides)}" for change in changes[:_CHANGES_SHOWN]]
    message = f"{counted(len(changes), 'tool')} changed: {listed(map(visible, names))}."
    fix = "Read the differences with `toolbridge review`, and then accept them with --accept."
    return [Finding("warning", "changed_tools", message, fix, names, "\n".join(lines))]


def _load_ranking_model(config: Config) -> tuple[Embed | None, list[Finding]]:
    source = config.selection.model
    # The bundled servers are no reason to download a model.
    if not source or not config.path:
        return None, []
    try:
        encoder, cache = load_model(source), open_vector_cache()
    except Exception as error:
        message = f"The ranking model {source} could not be loaded, so tools are ranked by words alone."
        fix = (
            "Set selection.model to false, or run toolbridge in its Docker image."
            if isinstance(error, NoRuntime)
            else "Let this machine reach huggingface.co once, or set selection.model to the model's folder."
        )
        return None, [Finding("warning", "ranking_model", message, fix, detail=str(error).partition("\n")[0])]
    loads = Finding("ok", "ranking_model", f"The ranking model {source} loads.")
    return lambda texts: cache.embed(encoder, texts).astype("float32"), [loads]


def _check_file(config: Config) -> Iterator[Finding]:
    if config.path is None:
        fix = "Run `toolbridge import` to bring in your IDEs' servers, or write a toolbridge.json."
        yield Finding("note", "config", "There is no config file, so the bundled servers run.", fix)
    else:
        yield Finding("ok", "config", f"{config.path} loads.")
        yield from _check_tokens(config.path)
    if not config.servers and not config.broken_servers:
        fix = 'Add one to "mcpServers", or run `toolbridge import`.'
        yield Finding("warning", "no_servers", "The config has no servers.", fix)


async def _check_issuer(config: Config) -> list[Finding]:
    if config.auth is None:
        return []
    from toolbridge_server.web.issuer import Issuer

    try:
        await Issuer(config.auth).check()
    except BridgeError as error:
        return [
            Finding(
                "failure", "issuer", str(error), 'Set auth.issuer to the "iss" of your provider\'s tokens.'
            )
        ]
    return [Finding("ok", "issuer", f"The issuer {config.auth.issuer} publishes its keys.")]


def _check_tokens(path: Path) -> Iterator[Finding]:
    if places := token_places(parse_document(read_text(path), path)):
        fix = (
            "Run `toolbridge secret set NAME` and write ${keyring:NAME} in its place, or use ${VAR}. "
            "`toolbridge connect CLIENT --keyring` moves them all."
        )
        yield Finding("warning", "literal_token", f"The config spells out a token: {listed(places)}.", fix)


async def _check_store(store: Store) -> Finding:
    try:
        await store.add([Entry(f"doctor:{secrets.token_hex(8)}", "probe", b"")])
        risks = await store.risks()
    except StoreError as error:
        message = f"The store cannot be written, so the sidecar has no memory and takes no approvals: {error}"
        return Finding("failure", "store", message, 'Start its server, or point "store" at a writable file.')
    if risks:
        message = (
            "The store may lose what it was told, so an approved call or a retried write could run twice."
        )
        return Finding("failure", "store", message, " ".join(risks))
    return Finding("ok", "store", "The store can be written.")


def _check_sandbox(engine: Engine) -> Iterator[Finding]:
    if engine.config.loop.scripts and engine.why_no_sandbox:
        message = f"Models get no run_script: {engine.why_no_sandbox}."
        yield Finding("warning", "scripts", message, "Set loop.scripts to false to do without it.")


def _check_rules(engine: Engine) -> Iterator[Finding]:
    for rule in unmatched_rules(engine):
        if not rule.is_precaution:
            yield Finding("warning", "unmatched_rule", rule.problem, rule.fix)
    config, tools = engine.config, engine.catalogue(Caller())
    pinned = engine.selector.pinned(tools)
    cost, budget = sum(tools[name].tokens for name in pinned), config.selection.budget_tokens
    if cost > budget:
        message = f"The pinned tools take {cost:,} tokens of a budget of {budget:,}, which leaves none to select with."
        yield Finding("warning", "pinned", message, "Pin fewer, or raise selection.budget_tokens.", pinned)


def _check_servers(engine: Engine) -> Iterator[Finding]:
    for name, problem in engine.config.broken_servers.items():
        message = f"{name} is left out: {problem.removeprefix(f'{engine.config.path}: ')}"
        yield Finding("failure", "server", message, "Correct its entry in the config, or remove it.")
    yield from map(_check_server, engine.servers.values())


def _check_sign_in(server: Server) -> Finding:
    from toolbridge.servers.token_store import SECRET, has_secret

    if server.entry.signs_users_in and not has_secret():
        fix = "Set it to the output of `openssl rand -hex 32`, the same on every replica."
        return Finding(
            "failure", "server", f"{server.name} wants each user to sign in, and {SECRET} is not set.", fix
        )
    return Finding("ok", "server", f"{server.name} answers, and lists its tools only to a user.")


def _check_server(server: Server) -> Finding:
    name, entry = server.name, server.entry
    if entry.per_user and server.state == "idle" and not server.tools:
        return _check_sign_in(server)
    if server.state in ("ready", "idle") and server.tools:
        hidden = len(server.known("tools")) - len(server.tools)
        more = f" ({hidden:,} more hidden)" if hidden else ""
        return Finding("ok", "server", f"{name} is up, with {counted(len(server.tools), 'tool')}{more}.")
    if server.state in ("ready", "idle"):
        fix = (
            'Widen its "include_tools" or "exclude_tools".'
            if server.known("tools")
            else "Check its arguments and credentials, unless it serves only prompts or resources."
        )
        return Finding("warning", "server", f"{name} is up, but gives no tools.", fix)
    problem = why_down(server)
    if entry.forward_headers and ("credentials" in problem or "login" in problem):
        message = f"{name} answers, but wants a client's own {', '.join(entry.forward_headers)} header."
        return Finding("note", "server", message, "To check it, call one of its tools with that header.")
    # Where the bridge knows the remedy, it follows the problem.
    problem, _, remedy = problem.partition("; ")
    fix = (
        'Run its command by hand to see why, and check "args" and "env": it inherits few of your variables.'
        if entry.command
        else 'Check that it is running, and check its "url" and "headers".'
    )
    detail = "\n".join(last_stderr_lines(server))
    fix = f"{remedy[0].upper()}{remedy[1:]}." if remedy else fix
    return Finding("failure", "server", f"{name} is down: {problem}.", fix, detail=detail or None)
