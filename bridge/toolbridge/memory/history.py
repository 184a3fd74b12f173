"""A client's history, cut into exchanges, with the key that each reply's record hangs on."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolbridge.core.caller import Caller
from toolbridge.core.json import Json, digest, dumps
from toolbridge.dialects.base import Dialect, MessageSummary
from toolbridge.execution.approvals import is_holding
from toolbridge.profiles.clients import own_text, without_reasoning

# Runs over the first letters of the roles, where only "assistant" has an a.
_REPLIES = re.compile("a+")


@dataclass(slots=True)
class Exchange:
    """What the client sent, and the reply that it got. The last exchange has no reply yet."""

    inputs: list[Json]
    asked: list[MessageSummary]
    reply: list[Json]
    answered: list[MessageSummary]
    key: str = ""
    history: str = ""
    """A digest of the exchanges up to here."""
    _own_texts: list[str] | None = None

    @property
    def own_texts(self) -> list[str]:
        if self._own_texts is None:
            self._own_texts = [own_text(said.text) for said in self.asked if said.role == "user"]
        return self._own_texts

    @property
    def prompt(self) -> str:
        return digest(self.own_texts, [said.other for said in self.asked if said.role == "tool"])


class History:
    """One request's history: the `earlier` exchanges, and the `current` one that wants a reply."""

    def __init__(
        self,
        items: list[Json],
        dialect: Dialect,
        caller: Caller,
        reply_ids: Mapping[int, str] | None = None,
    ) -> None:
        """`reply_ids` has the ids by which the client named replies, by the position of each one's last item."""
        self._dialect = dialect
        self._caller = caller
        self._hash = hashlib.blake2b(caller.scope.encode(), digest_size=16)
        self.earlier: list[Exchange] = []
        # A long history is cut up again on every request, so this slices lists and does not build them.
        said = [*map(dialect.summarize, items)]
        start = 0
        for run in _REPLIES.finditer("".join([each.role[0] for each in said])):
            middle, last = run.span()
            named_ends = [end for end in range(middle + 1, last) if end - 1 in reply_ids] if reply_ids else ()
            for end in (*named_ends, last):
                exchange = Exchange(
                    items[start:middle], said[start:middle], items[middle:end], said[middle:end]
                )
                self._hash = self._key(exchange, self._hash)
                if reply_ids and end - 1 in reply_ids:
                    exchange.key = self.key_of(reply_ids[end - 1])
                self.earlier.append(exchange)
                start = middle = end
        self.current = Exchange(items[start:], said[start:], [], [])

    def concluded(self, reply: Sequence[Json]) -> Exchange:
        """The current exchange, keyed as it will be when the client sends `reply` back."""
        exchange = Exchange(
            self.current.inputs, self.current.asked, list(reply), [*map(self._dialect.summarize, reply)]
        )
        self._key(exchange, self._hash.copy())
        return exchange

    def key_of(self, reply_id: str) -> str:
        return f"turn:{digest(self._caller.scope, reply_id)}"

    def _key(self, exchange: Exchange, so_far: hashlib.blake2b) -> hashlib.blake2b:
        """Key `exchange`, and give the hash that the next one goes on from."""
        conversation, asked, text = self._caller.options.conversation, exchange.asked, ""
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
            so_far = hashlib.blake2b(digest(self._caller.scope, exchange.prompt).encode(), digest_size=16)
            text, asked = " ".join(text.split()), []
        elif conversation:
            # A named conversation may change its system text from one request to the next.
            asked = [said for said in asked if said.role != "system"]
        so_far.update(dumps((text, calls, *map(tuple, asked)), sort_keys=True))
        exchange.history = name = so_far.hexdigest()
        exchange.key = "turn:" + (
            digest(self._caller.scope, conversation, text, calls) if conversation else name
        )
        return so_far
