"""Finds the words that say what a user wants: among pasted output, in earlier turns, or nowhere."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from toolbridge.selection.ranking.need import Query
from toolbridge.selection.ranking.terms import STOP_WORDS
from toolbridge.selection.ranking.words import sentences, words

# The encoder's time grows with its input, so a longer text is read at its two ends.
_WHOLE_CHARS = 600
_END_CHARS = 280
_UNMARKED_CHARS = 80
_SCANNED_CHARS = 4000
_SEARCHED_CHARS = 250_000
_MAX_ASKS = 4

# A turn with no more words of substance than this leans on the conversation: "and in Paris?".
_FOLLOW_UP_WORDS = 2
_CONTEXT_WEIGHT = 0.8
_TURNS_SEARCHED = 8

_COURTESY = re.compile(
    r"""\b(?: hi | hello | hey | (?:good)?bye | see\ you(?:\ \w+)? | cheers | thx | lol | haha | wow
    | (?:good|nice|great)\ (?:morning|afternoon|evening|night|day|job) | how\ are\ you(?:\ doing)?(?:\ today)?
    | how.s\ it\ going | thank(?:s|\ you)(?:\ (?:so|very)\ much|\ a\ lot)?
    | hola | gracias | bonjour | salut | merci(?:\ beaucoup)? | hallo | danke(?:\ schön)? | ciao | grazie
    | привет | здравствуй(?:те)? | пока | (?:большое\ )?спасибо | благодарю | как\ дела
    | привіт | вітаю | бувай | (?:дуже\ )?дякую | як\ справи
    | (?:добр|хорош|гарн)\w+\ (?:утро|день|дня|веч\w+|ран\w+) )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_REMARKS = frozenset(words("ah aha awesome cool good great hm hmm nice nope oh perfect отлично супер чудово"))
_ASSENTS = frozenset(
    words("again ahead alright continue fine go ok okay please proceed retry sounds sure try yeah yep yes")
    + words("ага да давай дальше делай еще ещё ладно ок пожалуйста продолжай раз сделай хорошо это")
    + words("будь гаразд далі добре зроби ласка продовжуй роби так це ще")
)
_MACHINE_OUTPUT = re.compile(
    r"\d\d:\d\d:\d\d|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|^\s*(?:[\[{}<]|at \S+\(|File \"|```)"
)
_ASKS = (
    r"(?:please|(?:can|could|would|will) you|i (?:need|want|would like)|i.d like|help me"
    r"|пожалуйста|мне нужно|можешь|будь ласка|мені (?:потрібно|треба)|можеш)\b"
)
_ASKING = re.compile(rf"(?:\w+,? )?{_ASKS}", re.IGNORECASE)
_ASKING_LINE = re.compile(rf"\n(?=\w)({_ASKS}.{{0,{_END_CHARS}}})", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Passage:
    text: str
    weight: float = 1.0


def passages(need: Query) -> list[Passage]:
    """What to rank tools against. Small talk has none."""
    latest = excerpts(need.texts[-1]) if need.texts else []
    rest, courtesies = _COURTESY.subn(" ", " ".join(latest))
    substance, assents = _substance(rest), not _ASSENTS.isdisjoint(words(rest))
    if not substance and courtesies and not assents:
        return []
    # "Who am I?" has no word of substance either, but it asks for something.
    is_filler = assents or len(words(rest)) < 3
    own = [Passage(text) for text in latest if words(text)] if substance or not is_filler else []
    if len(substance) > _FOLLOW_UP_WORDS:
        return own
    return own + [Passage(text, _CONTEXT_WEIGHT**n) for n, text in enumerate(_context(need), bool(own))]


def excerpts(text: str) -> list[str]:
    """A short text whole. Of a long one, the prose at each end and whatever asks for something in between."""
    if len(whole := "\n".join(prose(text))) <= _WHOLE_CHARS:
        return [whole] if whole else [text[:_UNMARKED_CHARS], text[-_UNMARKED_CHARS:]]
    # A line of its own at either end is most likely the request, and is better read undiluted.
    ends = [whole[:_END_CHARS].rsplit("\n", 1)[0], whole[-_END_CHARS:].split("\n", 1)[-1]]
    asks = (one for line in whole.splitlines() for one in sentences(line) if _ASKING.match(one))
    middle = " ".join(ask for ask in asks if not any(ask in end for end in ends))
    return [*ends, middle[:_END_CHARS]] if middle else ends


@lru_cache(maxsize=4)
def prose(text: str) -> list[str]:
    """A short text whole. Of a long one, the lines that a person wrote."""
    if len(text) <= _WHOLE_CHARS:
        return [text]
    if len(text) <= 2 * _SCANNED_CHARS:
        return _written_lines(text)
    # The lines at the cuts are dropped: half a line of a log can pass for prose.
    head, tail = text[:_SCANNED_CHARS].rsplit("\n", 1)[0], text[-_SCANNED_CHARS:].split("\n", 1)[-1]
    asks = islice(_ASKING_LINE.finditer(text, len(head), len(text) - len(tail)), _MAX_ASKS)
    if lines := _written_lines("\n".join((head, *(ask[1] for ask in asks), tail))):
        return lines
    # The request may stand between two pastes, as a plain order.
    between = text[:_SEARCHED_CHARS].splitlines()[1:-1]
    return _written_lines(
        "\n".join(line for line in between if len(line) <= _END_CHARS and not _MACHINE_OUTPUT.search(line))
    )


def _written_lines(text: str) -> list[str]:
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    # A request may share its line with what was pasted.
    lines[:1] = sentences(lines[0]) or [""]
    lines[-1:] = sentences(lines[-1])
    shapes = Counter(_DIGITS.sub("", line) for line in lines)
    return [line for line in lines if shapes[_DIGITS.sub("", line)] < 3 and _is_prose(line)]


def _is_prose(line: str) -> bool:
    letters = sum(character.isalpha() or character == " " for character in line.strip())
    return letters >= 0.7 * len(line) and not _MACHINE_OUTPUT.search(line)


def _substance(text: str) -> set[str]:
    return set(words(_COURTESY.sub(" ", text))) - STOP_WORDS - _REMARKS - _ASSENTS


def _context(need: Query) -> list[str]:
    """The end of the assistant's reply, where it makes its offer, and the last request with any substance."""
    earlier = (" ".join(excerpts(text)) for text in reversed(need.texts[-_TURNS_SEARCHED:-1]))
    request = next((text for text in earlier if _substance(text)), "")
    reply = " ".join(sentences(need.last_reply[-_END_CHARS:])[-2:])
    return [text for text in (reply, request[:_END_CHARS]) if len(_substance(text)) > 1]
