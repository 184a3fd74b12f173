"""A client's history, cut into exchanges, with the key that each reply's record hangs on."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest, dumps
from toolbridge.dialects.base import Dialect, MessageSummary
from toolbridge.execution.approvals import is_holding
from toolbridge.profiles.clients import own_text, without_any_reasoning, without_reasoning

# Runs over the first letters of the roles, where only "assistant" has an a.
_REPLIES = re.compile("a+")

_MOST_CUTS = 16


def squeezed(text: str) -> str:
    """`text` without its white space, which clients add and drop where they join the parts of a reply."""
    return "".join(text.split())


class Cut(NamedTuple):
    """A place among an exchange's inputs. It counts from their end, since system messages come and go."""

    items: int
    parts: int = 0
    """Some clients join messages that follow each other. Then this many parts of one more item come after it."""

    def split(self, inputs: Sequence[Json]) -> tuple[list[Json], list[Json]]:
        end = max(len(inputs) - self.items, 0)
        before, after = list(inputs[:end]), list(inputs[end:])
        if self.parts and before and len(parts := _parts_of(joined := before[-1])) > self.parts:
            before[-1] = joined | {"content": parts[: -self.parts]}
            after.insert(0, joined | {"content": parts[-self.parts :]})
        return before, after


def _parts_of(item: Json) -> list[Json]:
    return content if isinstance(content := item.get("content"), list) else []


@dataclass(slots=True)
class Exchange:
    """What the client sent, and the reply that it got. The last exchange has no reply yet."""

    inputs: list[Json]
    asked: list[MessageSummary]
    reply: list[Json]
    answered: list[MessageSummary]
    end: int = 0
    """The position in the history of the item after it."""
    hash: "hashlib.blake2b | None" = None
    """Of the exchanges up to here, which the next one goes on from."""
    key: str = ""
    history: str = ""
    """The digest of `hash`."""
    previous: "Exchange | None" = None
    is_unique: bool = False
    """The reply has a code or an id, so no other conversation has it."""
    _own_texts: list[str] | None = None
    _prompt: str = ""

    @property
    def own_texts(self) -> list[str]:
        if self._own_texts is None:
            self._own_texts = [own_text(said.text) for said in self.asked if said.role == "user"]
        return self._own_texts

    @property
    def prompt(self) -> str:
        if not self._prompt:
            self._prompt = digest(self.own_texts, [said.other for said in self.asked if said.role == "tool"])
        return self._prompt

    @property
    def text(self) -> str:
        """That of the reply."""
        return without_any_reasoning("".join(said.text for said in self.answered)).strip()

    @property
    def calls(self) -> list[tuple[str, str]]:
        return [call for said in self.answered for call in said.calls]

    @property
    def gist(self) -> str:
        """A digest of this exchange alone, whatever the system text and the reply's white space."""
        return digest(self.prompt, squeezed(self.text), self.calls)


class ClientHistory:
    """One request's history: the `earlier` exchanges, and the `current` one that wants a reply."""

    def __init__(
        self,
        items: list[Json],
        dialect: Dialect,
        caller: Caller,
        reply_ids: Mapping[int, str] | None = None,
        known: Sequence[Exchange] = (),
    ) -> None:
        """`reply_ids` has the ids by which the client named replies, by the position of each one's last item.

        `known` has the first exchanges, if an earlier request has already worked them out.
        """
        self._dialect = dialect
        self._caller = caller
        self.earlier = [*known]
        offset = known[-1].end if known else 0
        items, ids = items[offset:], {last - offset: name for last, name in (reply_ids or {}).items()}
        # A history can be long, so this slices lists and does not build them.
        said = [*map(dialect.summarize, items)]
        start = 0
        for run in _REPLIES.finditer("".join([each.role[0] for each in said])):
            middle, last = run.span()
            named_ends = [end for end in range(middle + 1, last) if end - 1 in ids] if ids else ()
            for end in (*named_ends, last):
                exchange = Exchange(
                    items[start:middle], said[start:middle], items[middle:end], said[middle:end], offset + end
                )
                self._key(exchange)
                if end - 1 in ids:
                    exchange.key = self.key_of(ids[end - 1])
                    exchange.is_unique = True
                self.earlier.append(exchange)
                start = middle = end
        self.current = Exchange(items[start:], said[start:], [], [], previous=self._last)

    @property
    def _last(self) -> Exchange | None:
        return self.earlier[-1] if self.earlier else None

    def concluded(self, reply: Sequence[Json]) -> Exchange:
        """The current exchange, keyed as it will be when the client sends `reply` back."""
        current = self.current
        exchange = Exchange(
            current.inputs,
            current.asked,
            [*reply],
            [*map(self._dialect.summarize, reply)],
            _own_texts=current.own_texts,
        )
        self._key(exchange)
        return exchange

    def key_of(self, reply_id: str) -> str:
        return f"turn:{digest(self._caller.scope, reply_id)}"

    def alias_of(self, exchange: Exchange) -> str:
        """A second key, for a reply whose white space has changed, or whose calls follow a new system text."""
        is_distinct = exchange.calls or exchange.is_unique or self._caller.options.conversation
        return self._loose_key("reply", exchange.gist, None if is_distinct else _lead_up_to(exchange))

    def is_anchored(self, exchange: Exchange) -> bool:
        """Whether only one conversation can have come to this exchange."""
        return bool(self._caller.options.conversation or (exchange.previous and exchange.previous.is_unique))

    def place_of(self, exchange: Exchange, parent: str | None) -> str:
        """The key of an anchored exchange, whatever is asked in it. `parent` is the record that it goes on from."""
        return self._loose_key("place", exchange.previous and exchange.previous.key, parent)

    def question_of(self, exchange: Exchange, parent: str | None, cut: Cut | None = None) -> str:
        """The key of what was asked in an exchange, or of as much as comes before `cut`."""
        if cut:
            inputs, _ = cut.split(exchange.inputs)
            asked = [*exchange.asked[: len(inputs) - 1], self._dialect.summarize(inputs[-1])]
            exchange = Exchange(inputs, asked, [], [], previous=exchange.previous)
        where = self.place_of(exchange, parent) if self.is_anchored(exchange) else _lead_up_to(exchange)
        return self._loose_key("question", where, exchange.prompt)

    def cuts_in(self, exchange: Exchange) -> list[Cut]:
        """Where a reply may be missing: wherever the user goes on after something that wanted one."""
        cuts, has_asked = [], False
        for position, (item, said) in enumerate(zip(exchange.inputs, exchange.asked, strict=True), 1):
            later = len(exchange.inputs) - position
            if said.role == "user":
                cuts += [Cut(later + 1)] if has_asked else []
                cuts += [
                    Cut(later, parts) for parts in range(min(len(_parts_of(item)) - 1, _MOST_CUTS), 0, -1)
                ]
            has_asked = has_asked or said.role != "system"
        return cuts[-_MOST_CUTS:]

    def _loose_key(self, kind: str, *parts: object) -> str:
        return f"{kind}:{self._caller.scope}:{digest(self._caller.options.conversation, *parts)}"

    def _key(self, exchange: Exchange) -> None:
        """Give `exchange` its key, as the one after the `earlier` ones."""
        conversation, asked, text = self._caller.options.conversation, exchange.asked, ""
        exchange.previous = previous = self._last
        so_far = previous.hash.copy() if previous and previous.hash else _hash_of(self._caller.scope)
        calls: list[object] = []
        for said in exchange.answered:
            # Clients trim the white space around a reply.
            text += said.text.strip()
            calls += said.calls
        if text[:1] == "<":
            text = without_reasoning(text)
        if "approve tb" in text and is_holding(text):
            # Its random code names the conversation from here on, so an approval also works for a client that
            # trims its history, has the time in its system text, or stores line ends its own way.
            so_far = _hash_of(digest(self._caller.scope, exchange.prompt))
            text, asked = " ".join(text.split()), []
            exchange.is_unique = True
        elif conversation:
            # A named conversation may change its system text from one request to the next.
            asked = [said for said in asked if said.role != "system"]
        so_far.update(dumps((text, calls, *map(tuple, asked)), sort_keys=True))
        exchange.hash = so_far
        exchange.history = name = so_far.hexdigest()
        exchange.key = "turn:" + (
            digest(self._caller.scope, conversation, text, calls) if conversation else name
        )


def _hash_of(start: str) -> hashlib.blake2b:
    return hashlib.blake2b(start.encode(), digest_size=16)


def system_count(exchange: Exchange) -> int:
    """How many system messages the exchange opens with."""
    return len([*takewhile(lambda said: said.role == "system", exchange.asked)])


def _lead_up_to(exchange: Exchange) -> object:
    if exchange.previous:
        return exchange.previous.history
    return [said.text for said in exchange.asked[: system_count(exchange)]]
