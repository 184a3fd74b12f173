"""Reads labelled requests: one JSON object a line, with `request` or `messages`, and `gold`."""

import codecs
import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from toolbridge.catalogue import Catalogue, Tool
from toolbridge.selection import Need
from toolbridge.user_text import own_text
from toolbridge.wire import loads

EXAMPLE = '{"request": "What changed?", "gold": ["git__git_status"]}'


class CaseError(ValueError):
    """A mistake in a file of labelled requests."""


@dataclass(frozen=True)
class Turn:
    text: str
    tools: tuple[Tool, ...] = ()
    reply: str = ""


Case = Sequence[Turn]
"""A conversation. The tools of its last turn are the label."""


def need_of(case: Case) -> Need:
    earlier = case[:-1]
    used = [tool.name for turn in earlier for tool in turn.tools]
    return Need([turn.text for turn in case], earlier[-1].reply if earlier else "", used)


def conversations(cases: Sequence[Case]) -> list[Case]:
    """The cases that no other case continues."""
    texts = [tuple(turn.text for turn in case) for case in cases]
    continued = {said[:length] for said in texts for length in range(1, len(said))}
    return [case for case, said in zip(cases, texts, strict=True) if said not in continued]


def read_cases(path: Path, tools: Catalogue) -> list[Case]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise CaseError(f"{path}: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # Windows PowerShell writes this when its output is redirected.
        data = data.decode("utf-16", errors="replace").encode()
    reader = _Reader(tools)
    cases = []
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if line.strip():
            try:
                cases.append(reader.case(line))
            except CaseError as error:
                raise CaseError(f"{path}, line {number}: {error}") from None
    if not cases:
        raise CaseError(f"{path} holds no requests. Write one a line, like {EXAMPLE}")
    return cases


class _Reader:
    def __init__(self, tools: Catalogue) -> None:
        self._tools = tools
        self._aliases: defaultdict[str, list[Tool]] = defaultdict(list)
        for tool in tools.values():
            self._aliases[tool.tool].append(tool)
            self._aliases[f"{tool.server}__{tool.tool}"].append(tool)

    def case(self, line: bytes) -> Case:
        try:
            entry = loads(line)
        except ValueError as error:
            raise CaseError(f"not valid JSON ({str(error).replace('line 1 ', '')})") from None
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
                pass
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
