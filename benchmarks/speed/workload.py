"""Made-up tools and conversations of any size, the same in every run."""

import itertools
import random

from support.rig_server import READ, TOOLS

VERBS = "get list search create update archive export compare validate schedule".split()
NOUNS = """invoice customer ticket repository branch calendar contact document dashboard alert cluster bucket
    pipeline playlist shipment warehouse payment survey campaign sensor recipe flight lesson patient policy
    contract forecast backup certificate domain""".split()
QUALITIES = "recent shared archived private draft overdue regional weekly external pending".split()
_FILLER = "This is an earlier message of the conversation, of about the length that people write. " * 10
_serial = itertools.count()


def tools(count):
    """The rig's `add` and `repeat`, and others of about 850 bytes each."""
    listed = [tool for tool in TOOLS if tool["name"] in ("add", "repeat")]
    for quality, noun, verb in itertools.islice(
        itertools.product(QUALITIES, NOUNS, VERBS), count - len(listed)
    ):
        fields = {
            f"{noun}_{field}": {
                "type": "string",
                "description": f"The {field} of the {noun} that is to be matched, in full.",
            }
            for field in ("id", "owner", "label", "status", "period")
        }
        about = (
            f"{verb.title()} a {quality} {noun}. Gives its fields, its history and the people who follow it."
        )
        schema = {"type": "object", "properties": fields, "required": [f"{noun}_id"]}
        listed.append(
            {
                "name": f"{verb}_{quality}_{noun}",
                "description": about,
                "inputSchema": schema,
                "annotations": READ,
            }
        )
    return listed


def question(task="Answer", characters=0):
    """A user's message that no cache has seen, filled up to `characters`."""
    serial = next(_serial)
    verb, quality, noun = map(random.Random(serial).choice, (VERBS, QUALITIES, NOUNS))
    text = f"{task}: could you {verb} the {quality} {noun} number {serial} for me?"
    return {"role": "user", "content": f"{text} {_FILLER}"[: max(characters, len(text))]}


def history(length, characters=180):
    return [
        {"role": ("user", "assistant")[i % 2], "content": f"{i}. {_FILLER}"[:characters]}
        for i in range(length)
    ]
