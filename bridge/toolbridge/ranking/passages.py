"""Finds the words that say what a user wants: among pasted output, in earlier turns, or nowhere."""

import re
from collections import Counter
from dataclasses import dataclass

from toolbridge.ranking.need import Need
from toolbridge.ranking.words import STOP_WORDS, sentences, words

# The encoder's time grows with its input, so a longer text is read at its two ends.
_WHOLE_CHARS = 600
_END_CHARS = 280
_SCANNED_CHARS = 4000

# A turn with no more words of substance than this leans on the conversation: "and in Paris?".
_FOLLOW_UP_WORDS = 2
_CONTEXT_WEIGHT = 0.8
_TURNS_SEARCHED = 8

_COURTESIES = frozenset(
    """
    afternoon appreciate awesome bye cheers cool day doing evening going good goodbye great haha hello hey hi
    lol lot lovely morning much nice night perfect thank thanks thx today tomorrow welcome wow
    благодарю большое вечер день дела добрый доброе здравствуй здравствуйте как отлично пока привет спасибо утро
    бувай вечір вітаю добрий доброго дуже дякую привіт ранку ранок справи чудово як
    """.split()
)
_ASSENTS = frozenset(
    """
    again ahead alright continue fine go ok okay please proceed retry right sounds sure try yeah yep yes
    ага да давай дальше делай еще ещё ладно ок пожалуйста продолжай раз сделай хорошо это
    будь гаразд далі добре зроби ласка продовжуй роби так це ще
    """.split()
)
_MACHINE_OUTPUT = re.compile(
    r"\d\d:\d\d:\d\d|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|^\s*(?:[\[{}<]|at \S+\(|File \"|```)"
)
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Passage:
    text: str
    weight: float = 1.0


def passages(need: Need) -> list[Passage]:
    """What to rank tools against. Small talk has none."""
    latest = excerpts(need.texts[-1]) if need.texts else []
    said = set(words(" ".join(latest)))
    substance = _substance(said)
    if not substance and not said.isdisjoint(_COURTESIES) and said.isdisjoint(_ASSENTS):
        return []
    own = [Passage(text) for text in latest] if substance else []
    if len(substance) > _FOLLOW_UP_WORDS:
        return own
    return own + [Passage(text, _CONTEXT_WEIGHT if own else 1.0) for text in _context(need)]


def excerpts(text: str) -> list[str]:
    """A short text whole. Of a long one, the prose at each end, where people put their request."""
    if len(text) <= _WHOLE_CHARS:
        return [text]
    if len(text) > 2 * _SCANNED_CHARS:
        # The lines at the cuts are dropped: half a line of a log can pass for prose.
        head, tail = text[:_SCANNED_CHARS].rsplit("\n", 1)[0], text[-_SCANNED_CHARS:].split("\n", 1)[-1]
        text = f"{head}\n{tail}"
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    # A request may share its line with what was pasted.
    lines[:1] = sentences(lines[0]) or [""]
    lines[-1:] = sentences(lines[-1])
    shapes = Counter(_DIGITS.sub("", line) for line in lines)
    prose = [line for line in lines if shapes[_DIGITS.sub("", line)] < 3 and _is_prose(line)] or lines
    if len(whole := "\n".join(prose)) <= _WHOLE_CHARS:
        return [whole]
    head, tail = whole[:_END_CHARS], whole[-_END_CHARS:]
    # A line of its own at either end is most likely the request, and is better read undiluted.
    return [head.rsplit("\n", 1)[0], tail.split("\n", 1)[-1]]


def _is_prose(line: str) -> bool:
    letters = sum(character.isalpha() or character == " " for character in line.strip())
    return letters >= 0.7 * len(line) and not _MACHINE_OUTPUT.search(line)


def _substance(said: set[str]) -> set[str]:
    return said - STOP_WORDS - _COURTESIES - _ASSENTS


def _context(need: Need) -> list[str]:
    """The end of the assistant's reply, where it makes its offer, and the last request with any substance."""
    earlier = (" ".join(excerpts(text)) for text in reversed(need.texts[-_TURNS_SEARCHED:-1]))
    request = next((text for text in earlier if _substance(set(words(text)))), "")
    reply = " ".join(sentences(need.last_reply[-_END_CHARS:])[-2:])
    return [text for text in (reply, request[:_END_CHARS]) if len(_substance(set(words(text)))) > 1]
