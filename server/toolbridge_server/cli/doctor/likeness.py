"""Finds tools that do the same job, between which a model can only guess.

Two tools are alike if they start with the same verb, and their descriptions are equal or near by cosine.
The cosine alone will not do: `create_issue` is nearer to `delete_issue` than `search_code` is to `find_in_files`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from toolbridge.core.tools import Tool
from toolbridge.selection.ranking.terms import terms

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors]

_MIN_COSINE = 0.6
_DESCRIPTION_CHARS = 200
_SYNONYMS = {
    term: terms(group)[0]
    for group in (
        "search find grep lookup locate",
        "read get fetch retrieve view load return",
        "create add insert make",
        "update edit modify change patch",
        "write save store",
        "delete remove erase drop destroy",
        "send post publish",
        "run execute exec",
        "file code codebase",
        "directory folder dir",
        "text string pattern regex",
    )
    for term in terms(group)
}
_VERBS = terms("search read list create update write delete send run")
_is_plural = re.compile("[^siu]s$").search


def look_alikes(tools: Sequence[Tool], embed: Embed | None) -> list[list[Tool]]:
    """Groups of tools that are alike. No tool is in two groups."""
    by_verb = defaultdict(list)
    for tool in tools:
        by_verb[_first_verb(tool)].append(tool)
    return [group for same in by_verb.values() if len(same) > 1 for group in _groups(same, embed)]


def _groups(tools: list[Tool], embed: Embed | None) -> Iterator[list[Tool]]:
    texts = [f"{tool.tool} {tool.tool}: {tool.description[:_DESCRIPTION_CHARS]}" for tool in tools]
    vectors = _unit(_word_counts(texts))
    if embed:
        # The cosine of the joined vectors is the mean of the cosines by words and by meaning.
        vectors = _unit(np.hstack([vectors, _unit(embed(texts))]))
    left = dict(enumerate(tools))
    while left:
        # Each member resembles the group's first, so that a chain of near misses does not become one group.
        first = left.pop(place := next(iter(left)))
        cosines = vectors @ vectors[place]
        if alike := [index for index, other in left.items() if _are_alike(first, other, cosines[index])]:
            yield [first, *map(left.pop, alike)]


def _are_alike(one: Tool, other: Tool, cosine: float) -> bool:
    if one.description and one.description == other.description:
        return True
    # The tools of one server share most of their words, and their author meant them to differ.
    return one.server != other.server and cosine >= _MIN_COSINE


def _first_verb(tool: Tool) -> str:
    name = _words(tool.tool)
    candidates = (*name, *_words(tool.description[:_DESCRIPTION_CHARS])[:1])
    verb = next((word for word in candidates if word in _VERBS), "")
    # `get_users` lists, where `get_user` does not.
    return "list" if verb == "read" and _is_plural(tool.tool) else verb


def _words(text: str) -> list[str]:
    return [_SYNONYMS.get(term, term) for term in terms(text)]


def _word_counts(texts: list[str]) -> Vectors:
    """One row for each text. Verbs are left out, since the tools compared have the same one."""
    rows = [[word for word in _words(text) if word not in _VERBS] for text in texts]
    columns = {word: place for place, word in enumerate({word for row in rows for word in row})}
    counts = np.zeros((len(rows), len(columns)), np.float32)
    for place, row in enumerate(rows):
        for word in row:
            counts[place, columns[word]] += 1
    return counts


def _unit(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return vectors / lengths
