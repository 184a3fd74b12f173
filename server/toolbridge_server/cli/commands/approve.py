"""`toolbridge approve`."""

import sys
from pathlib import Path

import psutil

from toolbridge.config import Config, load_config
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, loads
from toolbridge.execution.approvals import spell_call
from toolbridge.execution.held_calls import Decision, HeldCalls
from toolbridge_server.cli.running import ConfigOption, run_command
from toolbridge_server.cli.stored import the_store
from toolbridge_server.cli.terminal import answer_to, discard_typed_keys, print_lines

_DECISIONS: dict[str, Decision] = {"y": "approved", "yes": "approved", "n": "refused", "no": "refused"}
_NEXT = {
    "approved": "Approved. Tell the model to make the same call again, and it runs once.",
    "refused": "Refused.",
}


def command(*, config: ConfigOption = None) -> int:
    # The model that is told of this command may have a shell, whose input is a pipe.
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("toolbridge: approve asks a person, so it runs only in a terminal.", file=sys.stderr)
        return 2
    return run_command(_approve(config))


async def _approve(config_path: Path | None) -> int:
    config = load_config(config_path, tools_only=True)
    async with the_store(config) as store:
        held = HeldCalls(store)
        cards = [
            card
            for card in await held.waiting(config)
            if card.get("can_approve") and not card["decision"] and not card.get("needs_admin")
        ]
        if not cards:
            print("No call is waiting for approval.")
        for card in reversed(cards):
            await _ask_about(card, held, config)
    return 0


async def _ask_about(card: Json, held: HeldCalls, config: Config) -> None:
    calls = [card, *card["others"]]
    whose = "".join(f", {field} {card[field]}" for field in ("key", "user") if card[field])
    discard_typed_keys(sys.stdin.fileno())
    print_lines("", f"Waiting for approval{whose}:")
    print_lines(*(f"  {spell_call(call['tool'], loads(call['arguments'].encode()))}" for call in calls))
    if decision := _DECISIONS.get(answer_to("Run once? [y]es, [n]o, or Enter to leave it waiting: ").lower()):
        # Unlike `getpass`, this gives the number of a uid that has no name, as in many containers.
        user = psutil.Process().username()
        try:
            await held.decide(card["id"], decision, config, by=f"{user} at a terminal")
            print(_NEXT[decision])
        except BridgeError as error:
            print(error)
