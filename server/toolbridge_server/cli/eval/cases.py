"""Reads labelled requests: one JSON object a line, with `request` or `messages`, and `gold`."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from json import JSONDecodeError, JSONDecoder, detect_encoding
from pathlib import Path

from toolbridge.core.json import loads
from toolbridge.core.tools import Catalogue, Tool
from toolbridge.profiles.clients import own_text
from toolbridge.selection import Query

EXAMPLE = '{"request": "What changed?", "gold": ["git__git_status"]}'

_DECODER = JSONDecoder()
# Files that were joined keep a byte order mark each.
_VALUE_START = re.compile(r"[^\s\ufeff]")


class CaseError(ValueError):
    """A mistake in a file of labelled requests."""


@dataclass(frozen=True)
class Turn:
    """What the user says in one turn, the tools that it needs, and the reply if the file gives one."""

    text: str
    tools: tuple[Tool, ...] = ()
    reply: str = ""


Case = Sequence[Turn]
"""A conversation. The tools of its last turn are the label."""


def query_of(case: Case) -> Query:
    earlier = case[:-1]
    used = [tool.name for turn in earlier for tool in turn.tools]
    return Query([turn.text for turn in case], earlier[-1].reply if earlier else "", used)


def conversations(cases: Sequence[Case]) -> list[Case]:
    """The cases that no other case continues."""
    texts = [tuple(turn.text for turn in case) for case in cases]
    continued = {said[:length] for said in texts for length in range(1, len(said))}
    return [case for case, said in zip(cases, texts, strict=True) if said not in continued]


def read_cases(path: Path, tools: Catalogue) -> list[Case]:
    reader = _Reader(tools)
    cases = []
    for place, entry in _entries(path):
        try:
            cases.append(reader.case(entry))
        except CaseError as error:
            raise CaseError(f"{path}, {place}: {error}") from None
    if not cases:
        raise CaseError(f"{path} holds no requests. Write one a line, like {EXAMPLE}")
    if not any(case[-1].tools for case in cases):
        raise CaseError(f'{path} names no tool in any "gold", so there is no recall to measure')
    return cases


def _entries(path: Path) -> Iterator[tuple[str, object]]:
    """Each request with its place in the file. They may be indented, or in one array."""
    text = _read_text(path)
    position, line = 0, 1
    while start := _VALUE_START.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            _, position = _DECODER.raw_decode(text, start.start())
            # Parsed again as a request would be, which mends half an emoji and limits nesting.
            value = loads(text[start.start() : position].encode())
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at line {error.lineno}" if isinstance(error, JSONDecodeError) else error
            raise CaseError(f"{path}, line {line}: not valid JSON ({cause})") from None
        if isinstance(value, list):
            yield from ((f"request {number}", entry) for number, entry in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start.start(), position)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        # Windows PowerShell writes UTF-16 when its output is redirected.
        return data.decode(detect_encoding(data))
    except OSError as error:
        raise CaseError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CaseError(f"{path} is not UTF-8. Save it again in that encoding") from None


class _Reader:
    def __init__(self, tools: Catalogue) -> None:
        self._tools = tools
        self._aliases: defaultdict[str, list[Tool]] = defaultdict(list)
        for tool in tools.values():
            self._aliases[tool.tool].append(tool)
            self._aliases[f"{tool.server}__{tool.tool}"].append(tool)

    def case(self, entry: object) -> Case:
        match entry:
            case {"messages": list(messages), "gold": list(gold)}:
                turns = self._turns(messages)
            case {"request": str(text), "gold": list(gold)}:
                turns = [Turn(text)]
            case _:
                raise CaseError(f'it needs "request" or "messages", and a list "gold", like {EXAMPLE}')
        if not turns:
            raise CaseError('"messages" holds no text from a user')
        return [*turns[:-1], Turn(turns[-1].text, tuple(dict.fromkeys(map(self._gold, gold))))]

    def _turns(self, messages: Iterable[object]) -> list[Turn]:
        turns: list[Turn] = []
        for message in messages:
            match message:
                case {"role": "user", "content": content} if text := own_text(_text_of(content)):
                    turns.append(Turn(text))
                case {"role": "assistant", **rest} if turns:
                    called = (*turns[-1].tools, *self._called(rest.get("tool_calls")))
                    turns[-1] = replace(turns[-1], tools=called, reply=_text_of(rest.get("content")))
                case {"role": str()}:
                    pass
                case _:
                    raise CaseError('each of "messages" must be an object with a "role"')
        return turns

    def _called(self, calls: object) -> Iterable[Tool]:
        for call in calls if isinstance(calls, list) else ():
            match call:
                case {"function": {"name": str(name)}} if len(found := self._named(name)) == 1:
                    yield found[0]

    def _gold(self, label: object) -> Tool:
        match label:
            case str(name):
                name = name.strip()
            case [str(server), str(tool)]:
                name = f"{server}__{tool}"
            case _:
                raise CaseError('each of "gold" must be a tool\'s name or a [server, tool] pair')
        match self._named(name):
            case [only]:
                return only
            case []:
                hints = "".join(
                    f" Did you mean {near}?" for near in difflib.get_close_matches(name, self._tools, 1)
                )
                raise CaseError(f"there is no tool {name!r}.{hints}")
            case several:
                raise CaseError(f"{name!r} could be {' or '.join(tool.name for tool in several)}")

    def _named(self, name: str) -> list[Tool]:
        return [self._tools[name]] if name in self._tools else self._aliases.get(name, [])


def _text_of(content: object) -> str:
    match content:
        case str(text) | {"text": str(text)}:
            return text
        case list(parts):
            return "\n".join(filter(None, map(_text_of, parts)))
    return ""
