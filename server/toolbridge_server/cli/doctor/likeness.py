"""Finds tools that do the same job, between which a model can only guess.

Nearness of meaning alone will not do: `create_issue` is nearer to `delete_issue` than `search_code` is to
`find_in_files`. So a pair must also have the same kind of action, and must not be siblings by one naming pattern.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from toolbridge.core.tools import Effect, Tool
from toolbridge.selection.ranking.documents import Document, documents
from toolbridge.selection.ranking.terms import terms
from toolbridge.selection.ranking.vectors import Floats, best, unit

Embed = Callable[[list[str]], Floats]

_SAME_WORDS = 0.5
_SAME_MEANING = 0.65
# Weaker signs count when they agree.
_SAME_TOGETHER = 0.85
# A few of each tool's nearest are enough, and keep a catalogue of copies from making millions of pairs.
_NEAREST = 12
_ROWS_AT_ONCE = 256


def _synonyms(*groups: str) -> dict[str, str]:
    return {term: terms(group)[0] for group in reversed(groups) for term in terms(group)}


# A word may be in several groups: to look up is to search or to read.
_READING = "read get fetch retrieve view load return lookup look open cat"
_LISTING = "list enumerate ls"
_ACTION_GROUPS = (
    "search find grep lookup look locate query",
    _READING,
    _LISTING,
    "create add insert make open",
    "update edit modify change patch",
    "write save store",
    "delete remove erase drop destroy rm",
    "send post publish deliver",
    "run execute exec evaluate query",
)
_ACTIONS = _synonyms(*_ACTION_GROUPS)
_KINDS = {verb: {group for group in _ACTION_GROUPS if verb in terms(group)} for verb in _ACTIONS}
_THINGS = _synonyms(
    "file code codebase",
    "directory folder dir",
    "repository repo",
    "text string pattern regex keyword",
    "email mail",
    "issue ticket",
    "url webpage website",
    "web internet online",
    "database db",
    "document doc documentation",
    "customer client",
    "image picture photo",
)
_CANONICAL = _ACTIONS | _THINGS
_is_plural = re.compile("[^siu]s$").search


@dataclass(frozen=True)
class _Reading:
    tool: Tool
    verb: str | None
    name: frozenset[str]
    description: list[str]

    @property
    def subject(self) -> frozenset[str]:
        return self.name.difference(_ACTIONS)

    @property
    def kinds(self) -> set[str]:
        """Of action. `get_users` lists, where `get_user` does not."""
        kinds = _KINDS[self.verb] if self.verb else set()
        return kinds | {_LISTING} if _READING in kinds and _is_plural(self.tool.tool) else kinds

    @property
    def topic(self) -> frozenset[str]:
        return frozenset(self.description).difference(_ACTIONS)


def look_alikes(tools: Sequence[Tool], embed: Embed | None) -> list[list[Tool]]:
    """Groups of tools, the most alike first. No tool is in two groups."""
    groups: dict[Tool, list[Tool]] = {}
    grouped: set[Tool] = set()
    for _, first, second in sorted(_pairs(tools, embed), key=lambda pair: -pair[0]):
        # Each member resembles the group's first, so that a chain of near misses does not become one group.
        head, other = (second, first) if second in groups else (first, second)
        if other not in grouped and (head in groups or head not in grouped):
            groups.setdefault(head, [head]).append(other)
            grouped |= {head, other}
    return list(groups.values())


def _pairs(tools: Sequence[Tool], embed: Embed | None) -> Iterator[tuple[float, Tool, Tool]]:
    texts = documents(tools)
    readings = list(map(_read, tools, texts))
    by_words = unit(_weighed([[*each.name, *each.name, *each.description] for each in readings]))
    by_meaning = np.zeros((len(tools), 1), np.float32)
    if embed:
        by_meaning = unit(embed([f"{text.name}: {text.summary}" for text in texts]))
    for start in range(0, len(tools), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        nearness = zip(
            readings[rows], by_words[rows] @ by_words.T, by_meaning[rows] @ by_meaning.T, strict=True
        )
        for one, words, meaning in nearness:
            for place in best(words + meaning, _NEAREST):
                other = readings[place]
                if other is not one and _are_alike(one, other, words[place], meaning[place]):
                    yield words[place] + meaning[place], one.tool, other.tool


def _read(tool: Tool, text: Document) -> _Reading:
    name = terms(text.name)
    verb = next((term for term in (*name, *terms(text.summary)[:1]) if term in _ACTIONS), None)
    own_name = set(name) - set(terms(text.server))
    if own_name <= _ACTIONS.keys():
        own_name = set(name)
    return _Reading(tool, verb, frozenset(_canonical(own_name)), _canonical(terms(text.description)[:30]))


def _canonical(found: Iterable[str]) -> list[str]:
    return [_CANONICAL.get(term, term) for term in found]


def _are_alike(one: _Reading, other: _Reading, words: float, meaning: float) -> bool:
    if not _act_alike(one, other):
        return False
    if one.description and one.tool.description == other.tool.description:
        return True
    if _are_siblings(one, other):
        return False
    is_named_alike = bool(one.subject) and one.subject == other.subject
    is_described_alike = len(one.topic) > 1 and one.topic == other.topic
    if one.verb and other.verb and (is_named_alike or is_described_alike):
        return True
    is_near = words >= _SAME_WORDS or meaning >= _SAME_MEANING
    # A server's tools all speak of the same things, so it takes more to make two of them alike.
    if one.tool.server == other.tool.server and not (words >= _SAME_WORDS and one.verb and other.verb):
        return False
    if not (one.subject and other.subject):
        # A bare verb says too little for weaker signs to count.
        return is_near and bool(one.topic & other.topic)
    # One mentions all that the other is named for, and the other returns some of that.
    shares = _mentioned(one, other), _mentioned(other, one)
    return (is_near or words + meaning >= _SAME_TOGETHER) and max(shares) == 1 and min(shares) > 0


def _act_alike(one: _Reading, other: _Reading) -> bool:
    if one.verb and other.verb:
        return bool(one.kinds & other.kinds)
    return (one.tool.effect is Effect.READ) == (other.tool.effect is Effect.READ) or not (
        one.tool.listing.get("annotations") and other.tool.listing.get("annotations")
    )


def _are_siblings(one: _Reading, other: _Reading) -> bool:
    """One author who changes a word of a name, or adds one, means something by it, unless it is a synonym."""
    if one.tool.server != other.tool.server:
        return False
    if one.subject == other.subject:
        # Such as `get_label` and `get_labels`.
        return terms(one.tool.tool) == terms(other.tool.tool)
    return bool(one.subject & other.subject) or one.verb == other.verb


def _mentioned(one: _Reading, other: _Reading) -> float:
    """How much of what `other` is named for is mentioned by `one`."""
    return len(other.subject & {*one.name, *one.description}) / len(other.subject)


def _weighed(texts: Sequence[Sequence[str]]) -> Floats:
    """TF-IDF."""
    uses = Counter(term for text in texts for term in set(text))
    columns = {term: place for place, term in enumerate(uses)}
    vectors = np.zeros((len(texts), len(columns)), np.float32)
    for row, text in enumerate(texts):
        for term, count in Counter(text).items():
            vectors[row, columns[term]] = (1 + log(count)) * log(2 + len(texts) / uses[term])
    return vectors
