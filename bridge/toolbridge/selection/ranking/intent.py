"""Works out what a user wants from what they wrote.

- `passages`: the words to rank against, which may lie among pasted output or in earlier turns.
- `tool_names`: the tools that are asked for by name.
- `cued_steps` and `Examples`: steps that are implied (a report must be saved), and small talk.
"""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, takewhile

import numpy as np

from toolbridge.selection.ranking.query import Query
from toolbridge.selection.ranking.terms import STOP_WORDS
from toolbridge.selection.ranking.vectors import Encoder, Floats, VectorCache, best, dots
from toolbridge.selection.ranking.words import read_data, sentences, words

# The encoder's time grows with its input, so a longer text is read at its two ends.
_WHOLE_CHARS = 600
_END_CHARS = 280
_SCANNED_CHARS = 4000
_SEARCHED_CHARS = 250_000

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
WORD_LISTS = tomllib.loads(read_data("conversation.toml"))
_ASSENTS = frozenset(WORD_LISTS["assents"])
_FILLERS = STOP_WORDS.union(_ASSENTS, WORD_LISTS["remarks"])
_MACHINE_OUTPUT = re.compile(
    r"\d\d:\d\d:\d\d|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|^\s*(?:[\[{}<]|at \S+\(|File \"|```)"
)
_ASKING = re.compile(
    r"(?:\w+,? )?(?:please|(?:can|could|would|will) you|i (?:need|want|would like)|i.d like|help me"
    r"|пожалуйста|мне нужно|можешь|будь ласка|мені (?:потрібно|треба)|можеш)\b",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"\d+")

_MAX_NAME = 64
_MAX_JOINTS = 200

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_CODE_LIKE = re.compile(r"[_.-]|[a-z][A-Z]")
_SET_OFF = re.compile(
    r"""`([\w.-]{1,64})`
    | \b([\w.-]{1,64}) (?: \( | \ (?:tool|function|command)\b )
    | \b(?: use | using | call | run | invoke | via | tool | используй | вызови | використай | виклич | через )
      \ (?=(\w{1,64})\b(?![.-]\w))""",
    re.IGNORECASE | re.VERBOSE,
)

# A model sees only odd word pieces in a literal value, so its kind is said in words.
_KINDS = {
    "email": r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+",
    "url": r"\bhttps?://\S+|\bwww\.\S+|(?<![\w@.-])[\w.-]+\.(?:com|org|net|io|gov|edu|dev|ai|co|cn|ru|ua)\b\S*",
    "file": r"(?<![\w@/~.-])[\w/~.-]*\w\.[a-z][a-z0-9]{1,3}\b(?![\w@(/-]|\.\w)",
    "issue": r"(?<!\w)#\d{1,5}\b",
    "commit": r"(?<![\w-])(?=[a-f]*\d)(?=\d*[a-f])(?:[0-9a-f]{7}|[0-9a-f]{40})(?![\w-])",
}
_LITERAL = re.compile("|".join(f"(?P<{kind}>{form})" for kind, form in _KINDS.items()), re.IGNORECASE)
# The model knows an address when it sees one.
_UNLABELLED = ("email", "url")

_SMALL_TALK_SIMILARITY = 0.45
# A tool that fits this well is wanted, however chatty the query: a server may tell jokes.
_GOOD_MATCH = 0.55
_STEP_SIMILARITY = 0.35
_MAX_BY_EXAMPLE = 2

STEPS = tomllib.loads(read_data("steps.toml"))
_CUES = {
    step: [re.compile(cue, re.IGNORECASE) for cue in signs["cues"]]
    for step, signs in STEPS.items()
    if "cues" in signs
}
OUTRIGHT = frozenset(step for step, signs in STEPS.items() if signs.get("asked_outright"))
EXAMPLES = {example: step for step, signs in STEPS.items() for example in signs.get("examples", ())}


@dataclass(frozen=True)
class Passage:
    """A text to rank tools against. One from an earlier turn has less weight."""

    text: str
    weight: float = 1.0


def passages(query: Query) -> list[Passage]:
    """What to rank tools against. Small talk has none."""
    latest = _excerpts(query.texts[-1]) if query.texts else []
    rest, courtesies = _COURTESY.subn(" ", " ".join(latest))
    substance, assents = _substance(rest), not _ASSENTS.isdisjoint(words(rest))
    if not substance and courtesies and not assents:
        return []
    # "Who am I?" has no word of substance either, but it asks for something.
    is_filler = assents or len(words(rest)) < 3
    own = [Passage(text) for text in latest if words(text)] if substance or not is_filler else []
    if len(substance) > _FOLLOW_UP_WORDS:
        return own
    return own + [Passage(text, _CONTEXT_WEIGHT**n) for n, text in enumerate(_context(query), bool(own))]


def _excerpts(text: str) -> list[str]:
    """A short text whole. Of a long one, the prose at each end and whatever asks for something in between."""
    if len(whole := "\n".join(_prose(text))) <= _WHOLE_CHARS:
        return [whole] if whole else []
    # A line of its own at either end is most likely the request, and is better read undiluted.
    ends = [whole[:_END_CHARS].rsplit("\n", 1)[0], whole[-_END_CHARS:].split("\n", 1)[-1]]
    asks = (one for line in whole.splitlines() for one in sentences(line) if _ASKING.match(one))
    middle = " ".join(ask for ask in asks if not any(ask in end for end in ends))
    return [*ends, middle[:_END_CHARS]] if middle else ends


@lru_cache(maxsize=4)
def _prose(text: str) -> list[str]:
    """A short text whole. Of a long one, the lines that a person wrote."""
    if len(text) <= _WHOLE_CHARS:
        return [text]
    if len(text) <= 2 * _SCANNED_CHARS:
        return _written_lines(text)
    # The lines at the cuts are dropped: half a line of a log can pass for prose.
    head, tail = text[:_SCANNED_CHARS].rsplit("\n", 1)[0], text[-_SCANNED_CHARS:].split("\n", 1)[-1]
    if lines := _written_lines(f"{head}\n{tail}"):
        return lines
    # The request may stand between two pastes.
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
    return set(words(_COURTESY.sub(" ", text))) - _FILLERS


def _context(query: Query) -> list[str]:
    """The end of the assistant's reply, where it makes its offer, and the last request with any substance."""
    earlier = (" ".join(_excerpts(text)) for text in reversed(query.texts[-_TURNS_SEARCHED:-1]))
    request = next((text for text in earlier if _substance(text)), "")
    reply = " ".join(sentences(query.last_reply[-_END_CHARS:])[-2:])
    return [text for text in (reply, request[:_END_CHARS]) if len(_substance(text)) > 1]


def identifiers(text: str) -> list[str]:
    """What may be a tool's name. A plain word, such as "find", counts only when it is set off as a name."""
    tokens = [token.rstrip(".-") for token in _TOKEN.findall(text)]
    marked = ["".join(groups) for groups in _SET_OFF.findall(text)]
    return list(dict.fromkeys([*(t for t in tokens if len(tokens) == 1 or _CODE_LIKE.search(t)), *marked]))


def tool_names(text: str) -> list[str]:
    """Whatever in `text` may name a tool."""
    # A public name is meant wherever it stands. A server's own may be chance, in code or in a log.
    return [text.strip(), *identifiers("\n".join(_prose(text))), *_public_names(text)]


def _public_names(text: str) -> list[str]:
    """What has the form `SERVER__TOOL`. This is quick on a text of any length."""
    joints = islice(re.finditer("__", text), _MAX_JOINTS)
    around = (text[max(joint.start() - _MAX_NAME, 0) : joint.end() + _MAX_NAME] for joint in joints)
    return [name for piece in around for name in identifiers(piece) if "__" in name]


def labelled(text: str) -> str:
    """`notes.txt` becomes `file notes.txt`."""
    return _LITERAL.sub(
        lambda value: value[0] if value.lastgroup in _UNLABELLED else f"{value.lastgroup} {value[0]}", text
    )


def _masked(text: str) -> str:
    """`notes.txt` becomes `<file>`."""
    return _LITERAL.sub(lambda value: f"<{value.lastgroup}>", text)


def cued_steps(text: str) -> list[str]:
    """The steps whose cues all match."""
    text = _masked(text)
    return [step for step, cues in _CUES.items() if all(cue.search(text) for cue in cues)]


class Examples:
    """Recognises implied steps and small talk, by how near a query is to examples of them."""

    def __init__(self, encoder: Encoder, vectors: VectorCache) -> None:
        self._steps = list(EXAMPLES.values())
        self._step_vectors = vectors.embed(encoder, list(EXAMPLES)).astype(np.float32)
        self._small_talk = vectors.embed(encoder, WORD_LISTS["small_talk"]).astype(np.float32)

    def steps_near(self, query: Floats) -> list[str]:
        similarity = dots(self._step_vectors, query)
        near = takewhile(
            lambda place: similarity[place] > _STEP_SIMILARITY, best(similarity, len(similarity))
        )
        return list(dict.fromkeys(self._steps[place] for place in near))[:_MAX_BY_EXAMPLE]

    def is_small_talk(self, query: Floats, best_score: float) -> bool:
        """In a large catalogue some tool is near anything by chance, so a low score alone does not tell."""
        similarity = float(dots(self._small_talk, query).max())
        return best_score < _GOOD_MATCH and similarity > max(_SMALL_TALK_SIMILARITY, best_score)
