"""Tells by its name whether a tool with no annotations only reads. A mistake runs a change unasked, so doubt means no.

A name reads if a reading verb leads it and no other word of it changes anything. Before the verb may stand the
server's name (`maps_search`), or an object that the server's other tools share (`user_list`, beside `user_create`).
"""

import re
from collections import defaultdict
from collections.abc import Iterable

Words = tuple[str, ...]

_READING = frozenset(
    "browse count describe fetch find get grep inspect list lookup ls read retrieve search show view".split()
)
_CHANGING = frozenset(
    """
    add and append apply approve archive assign buy cancel clear close commit create decrement delete deploy destroy
    disable drop edit empty enable erase exec execute flush increment insert install kill lock make mark merge modify
    move or overwrite patch pay pop post publish purge push put remove rename replace reset restart revoke rm run save
    sell send set start stop submit subscribe sync then transfer truncate unsubscribe update upload upsert wipe write
    """.split()
)
_REMOVING = frozenset(
    "cancel clear delete destroy discard drop erase forget purge remove revoke rm truncate unlink wipe".split()
)
_VERBS = _READING | _CHANGING
# These also name things, so they may be what a verb before them acts on: `shuffle_list`, `like_post`.
_ALSO_NOUNS = frozenset(
    "archive commit count list lock lookup mark merge patch post read run search set show transfer view".split()
)
# What stands before one of these is a verb, not an object: `opt_out_of_list`.
_PREPOSITIONS = frozenset("as at by for from in into of off on out to up with".split())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LONGEST_PREFIX = 4


class ToolNames:
    """The names of one server's tools, each of which is understood beside the others."""

    def __init__(self, server: str = "", names: Iterable[str] = ()) -> None:
        self._server = set(_words(server))
        self._next_words: dict[Words, list[str]] = defaultdict(list)
        for words in map(_words, names):
            for length, word in enumerate(words[1 : _LONGEST_PREFIX + 1], 1):
                self._next_words[words[:length]].append(word)

    def only_reads(self, name: str) -> bool:
        words = _words(name)
        if _READING.isdisjoint(words) or not _CHANGING.isdisjoint(words):
            return False
        at = next(at for at, word in enumerate(words) if word in _READING)
        if words[at] in _ALSO_NOUNS and self._is_object(words[: at + 1], _CHANGING - _ALSO_NOUNS):
            # Beside `list_create`, `list_shuffle` does something to a list.
            return not _READING.isdisjoint(words[at + 1 : at + 2])
        prefix = words[:at]
        if self._server.issuperset(prefix):
            return True
        is_last = at == len(words) - 1
        return self._is_object(prefix, _VERBS - _ALSO_NOUNS if is_last else _VERBS)

    def _is_object(self, prefix: Words, verbs: frozenset[str]) -> bool:
        """Whether several names start with `prefix`, and one of `verbs` shows that it is not their verb itself."""
        following = self._next_words.get(prefix, ())
        return len(following) > 1 and _PREPOSITIONS.isdisjoint(prefix) and not verbs.isdisjoint(following)


def removes(text: str) -> bool:
    """Whether a tool's name, or a request, speaks of removing something."""
    return not _REMOVING.isdisjoint(_words(text))


def only_looks(request: str) -> bool:
    """Whether a request has a reading verb, and no verb that changes anything."""
    words = _words(request)
    return not _READING.isdisjoint(words) and _CHANGING.isdisjoint(words)


def _words(name: str) -> Words:
    return tuple(word.lower() for word in _WORD.findall(name))
