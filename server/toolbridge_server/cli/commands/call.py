"""`toolbridge call`."""

import json
import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Outcome, Result
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import object_at
from toolbridge.core.tools import Effect
from toolbridge.engine import Engine
from toolbridge.execution.approvals import HELD, ONCE, Verdict, awaiting_admin
from toolbridge.execution.planning import ValidatedCall
from toolbridge.telemetry import logs
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.terminal import confirmed, printable

# The executor words its advice for a model.
_FOR_A_PERSON = {
    "Use one of the tools that you were given.": "`toolbridge tools` lists them.",
    "Tell the user, or try again later.": "`toolbridge servers` shows its state.",
}


def command(
    name: str,
    /,
    *arguments: str,
    config: ConfigOption = None,
    yes: bool = False,
    json: bool = False,
) -> int:
    """
    Parameters
    ----------
    name
        The tool's public name, such as calc__evaluate.
    arguments
        Pairs such as path=notes.txt limit=5, or one JSON object, or - to read that from standard input.
    yes
        Approve the call, if it needs approval.
    json
        Print the server's whole result, as JSON.
    """
    return run_command(_call_tool(name, arguments, config, yes=yes, as_json=json))


async def _call_tool(
    name: str, words: Sequence[str], config_path: Path | None, *, yes: bool, as_json: bool
) -> int:
    call = Call("call", name, _arguments_in(words))
    config = load_config(config_path)
    # Only the server that the name belongs to is started, where the name shows which that is.
    owners = {server: entry for server, entry in config.servers.items() if name.startswith(f"{server}__")}
    async with Engine.running(config.model_copy(update={"servers": owners or config.servers})) as engine:
        await engine.wait_for_servers()
        if (tool := engine.catalogue(Caller()).get(name)) and tool.effect is not Effect.READ:
            # A command keeps quiet about its work, but no write goes without its line in the log.
            logs.log.setLevel(logging.INFO)
        execution = await engine.call_tool(Caller(), call, partial(_approve, yes=yes), door="cli")
    if execution.held:
        need = awaiting_admin(execution.held) or f"{name} needs your approval. Add --yes to give it."
        outcome = Outcome(Result(f"Not run: {need}", is_error=True))
    else:
        outcome = execution.outcomes[call.id]
    result = outcome.result if outcome.result.ran else _reworded(outcome.result)
    if as_json:
        whole = object_at(outcome.response, "result") or {"content": [{"type": "text", "text": result.text}]}
        print(json.dumps(whole | {"isError": result.is_error}, indent=2))
    else:
        print(printable(result.text), file=sys.stderr if result.is_error else sys.stdout)
    return 1 if result.is_error else 0


def _reworded(result: Result) -> Result:
    text = result.text
    for for_a_model, for_a_person in _FOR_A_PERSON.items():
        text = text.replace(for_a_model, for_a_person)
    return replace(result, text=text)


def _arguments_in(words: Sequence[str]) -> str:
    """As JSON. A pair's value stays text here: the executor reads it as the type that the tool's schema asks for."""
    if list(words) == ["-"]:
        return sys.stdin.read()
    pairs = [word.partition("=") for word in words]
    are_pairs = all(equals and re.fullmatch(r"[^\s{\[\"']+", key) for key, equals, _ in pairs)
    if len(words) == 1 and not are_pairs:
        return words[0]
    arguments = {key: value for key, _, value in pairs}
    if not are_pairs or len(arguments) < len(words):
        raise ConfigError(
            "write each argument once, as key=value, with quotes around a value that has spaces"
        )
    return json.dumps(arguments)


async def _approve(asked: ValidatedCall, *, yes: bool) -> Verdict:
    question = f"{asked.tool.name} needs your approval. Run it?"
    return ONCE if yes or (sys.stdin.isatty() and confirmed(question, sys.stderr)) else HELD
