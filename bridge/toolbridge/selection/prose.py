"""Picks from a server's descriptions the little that a signature has room for."""

import re
from collections.abc import Collection

from toolbridge.selection.ranking.words import words

_MAX_READ = 4000
_LONGEST_WORD = 30

# A line break ends a sentence only before a blank line, a list or a heading, since docstrings are wrapped.
_BREAK = re.compile(
    r"""
    (?<=[.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bex\.)\s+
    | (?<=[。！？])
    | \n(?=[^\S\n]*(?:\n|[-*•#] | \d+\.\s | \w[\w ()\[\]]{0,40}:))
    | (?<=\S)\ (?=(?:Error\ Responses|Responses|Args|Arguments|Parameters|Returns|Raises):)
    """,
    re.VERBOSE,
)
# What generators and docstrings put around the words that matter.
_NOISE = re.compile(r"#.*|(?:\w+ )?\w+:|(?:\*\*)?[1-5]\d\d\b\W.*|<[^<>]*>|\W*", re.DOTALL)
_HEADING = re.compile(r"^[^\S\n]*#+ .*", re.MULTILINE)
_LEAD = re.compile(r"^(?:[-*•] |[\w ]{1,30} \| )")
_LINK = re.compile(r"\[([^\[\]]*)\]\(https?://[^()\s]*\)")
_ELEMENT = re.compile(r"<([^<>]*)>")
# These say that a sentence is about how a value is written, wherever it stands.
_NAMES_A_FORMAT = re.compile(
    r"\b(?:YY|MM\b|DD\b|HH\b|ISO\b|ISO-?\d|RFC|IANA|E\.164)"
    r"|(?i:\b(?:the format|format:|syntax|notation|[a-z]+-separated))"
)
# These do so when it is about an argument: an example, a layout, a standard, a unit or a range.
_HINTS_AT_A_FORMAT = re.compile(
    r"""
    (?<!\w)(?:'[^'\s][^']{0,80}'|"[^"]{1,80}"|`[^`]{1,80}`) | \d(?:[-/:.]\w | \ (?:to|and)\ -?\d) | \w/\w{1,40}/\w
    | \b(?:UTC|JSON|YAML|CSV|UUID|CSS|SQL|ARN|[A-Z]{3,}(?:,|\ or)\ [A-Z]{3,})\b
    | (?i:\b(?:
        format(?:ted)? | form\ of | the\ form | e\.g | i\.e | example | such\ as | like | one\ of | must | code
        | separated | delimited | encoded | base64 | absolute | relative | (?:upper|lower)[ -]?case | case-sensitive
        | regex | regular\ expression | glob | cron | markdown | xpath | unix | epoch | prefix | without | digits?
        | (?:milli|micro)?seconds | ms | minutes | hours | days | cents | bytes | pixels | percent(?:age)?
        | (?:kilo|centi)?met(?:er|re)s | miles | (?:kilo)?grams | lit(?:er|re)s | gallons | degrees
    )\b)
    """,
    re.VERBOSE,
)
_SAYS_NOTHING = frozenset(words("a an the of for in on to from by specific specified existing given new"))


def statements(text: str) -> list[str]:
    """The sentences and list items of `text`, without headings and status codes."""
    text = _HEADING.sub("", _LINK.sub(r"\1", text[:_MAX_READ]))
    parts = (" ".join(part.split()) for part in _BREAK.split(text))
    bare = (_LEAD.sub("", part) for part in parts)
    return [part for part in bare if not _NOISE.fullmatch(part)]


def summary(description: str, gist: str) -> str:
    """The first statement that is in the `gist` too, and so is not one that the whole server repeats."""
    said, own = statements(description), " ".join(gist.split())
    return next((each for each in said if each in own), said[0] if said else "")


def on_format(text: str, arguments: Collection[str] | None = None) -> list[str]:
    """The statements that say how a value is written. `text` describes one argument, or a tool with `arguments`."""

    def is_about_an_argument(statement: str) -> bool:
        return arguments is None or any(word in arguments for word in re.findall(r"\w+", statement))

    return [
        each
        for each in statements(text)
        if _NAMES_A_FORMAT.search(each) or (_HINTS_AT_A_FORMAT.search(each) and is_about_an_argument(each))
    ]


def only_repeats(sentence: str, name: str) -> bool:
    """Whether `sentence` says no more than `name` does, as "Closes the page" beside `close_page`."""
    named = {word.rstrip("s") for word in words(name)}
    return all(word in _SAYS_NOTHING or word.rstrip("s") in named for word in words(sentence))


def shorten(text: str, limit: int) -> str:
    """`text` on one line, cut after a word if one ends near `limit`. Chinese and Japanese have few spaces."""
    text = " ".join(text[: limit * 4].split())
    if len(text) <= limit:
        return text
    space = text.rfind(" ", max(limit - _LONGEST_WORD, 0), limit)
    return text[: space if space > 0 else limit] + "…"


def escape(text: str) -> str:
    """`text` as one visible line that can neither open nor close an element."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(_ELEMENT.sub(r"‹\1›", visible).replace("<", "‹").split())
