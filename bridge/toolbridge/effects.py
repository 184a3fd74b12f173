"""Whether a tool reads, writes or destroys. Call order and approval both rest on this one decision."""

import re
from enum import StrEnum

from toolbridge.wire import Json


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    DESTRUCTIVE = "destructive"


_READING_VERBS = frozenset(
    "browse count describe fetch find get grep inspect list lookup ls read retrieve search show view".split()
)
# A name that holds one of these does more than read: `get_or_create_user`, `delete_list`, `mark_read`.
_CHANGING_WORDS = frozenset(
    """
    add and append apply approve archive assign buy cancel clear close commit create delete deploy destroy
    disable drop edit enable erase exec execute flush insert install kill lock make mark merge modify move or
    overwrite patch pay pop post publish purge push put remove rename replace reset restart revoke rm run save
    sell send set start stop submit sync then transfer truncate update upload upsert wipe write
    """.split()
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def effect_of(listing: Json) -> Effect:
    """Classify a tool as its server lists it. What is not known to be safe is destructive."""
    hints = listing.get("annotations")
    if not isinstance(hints, dict):
        hints = {}
    if hints.get("readOnlyHint") is True:
        return Effect.READ
    if hints.get("destructiveHint") is False:
        return Effect.WRITE
    # A title is a label, not a claim about behaviour.
    annotated = any(value is not None for key, value in hints.items() if key != "title")
    return Effect.READ if not annotated and _name_only_reads(listing["name"]) else Effect.DESTRUCTIVE


def _name_only_reads(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    return not _READING_VERBS.isdisjoint(words) and _CHANGING_WORDS.isdisjoint(words)
