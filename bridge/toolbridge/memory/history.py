"""A client's history, cut into exchanges, with the key that each reply's record hangs on."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from toolbridge.caller import Caller
from toolbridge.dialects.interface import Dialect, Said
from toolbridge.profiles.clients import without_reasoning
from toolbridge.user_text import own_text
from toolbridge.wire import Json, digest, dumps


@dataclass(slots=True)
class Exchange:
    """What the client sent, and the reply that it got. The last exchange has no reply yet."""

    inputs: list[Json] = field(default_factory=list)
    reply: list[Json] = field(default_factory=list)
    asked: list[Said] = field(default_factory=list)
    answered: list[Said] = field(default_factory=list)
    key: str = ""
    history: str = ""
    """A digest of the exchanges up to here."""

    @property
    def own_texts(self) -> list[str]:
        return [own_text(said.text) for said in self.asked if said.role == "user"]

    @property
    def prompt(self) -> str:
        return digest(self.own_texts, [said.other for said in self.asked if said.role == "tool"])


class History:
    def __init__(
        self,
        items: Sequence[Json],
        dialect: Dialect,
        caller: Caller,
        reply_ids: Mapping[int, str] | None = None,
    ) -> None:
        """`reply_ids` has the ids by which the client named replies, by the position of each one's last item."""
        self._dialect = dialect
        self._caller = caller
        self._hash = hashlib.blake2b(caller.scope.encode(), digest_size=16)
        self.earlier: list[Exchange] = []
        self.current = Exchange()
        for position, item in enumerate(items):
            said = dialect.said(item)
            if said.role == "assistant":
                self.current.reply.append(item)
                self.current.answered.append(said)
                if reply_ids and position in reply_ids:
                    self._close_current()
                    self.earlier[-1].key = self.key_of(reply_ids[position])
                continue
            if self.current.reply:
                self._close_current()
            self.current.inputs.append(item)
            self.current.asked.append(said)
        if self.current.reply:
            self._close_current()

    def concluded(self, reply: Sequence[Json]) -> Exchange:
        """The current exchange, keyed as it will be when the client sends `reply` back."""
        exchange = replace(self.current, answered=[self._dialect.said(item) for item in reply])
        self._key(exchange, self._hash.copy())
        return exchange

    def key_of(self, reply_id: str) -> str:
        return f"turn:{digest(self._caller.scope, reply_id)}"

    def _close_current(self) -> None:
        self._key(self.current, self._hash)
        self.earlier.append(self.current)
        self.current = Exchange()

    def _key(self, exchange: Exchange, so_far: hashlib.blake2b) -> None:
        conversation = self._caller.conversation
        # Clients trim the white space around a reply.
        text = "".join([said.text.strip() for said in exchange.answered])
        if text.startswith("<"):
            text = without_reasoning(text)
        reply = (text, [call for said in exchange.answered for call in said.calls])
        # A named conversation may change its system text from one request to the next.
        asked = [
            (s.role, s.text, s.other) for s in exchange.asked if not (conversation and s.role == "system")
        ]
        so_far.update(dumps((asked, reply), sort_keys=True))
        exchange.history = so_far.hexdigest()
        exchange.key = (
            f"turn:{digest(self._caller.scope, conversation, reply) if conversation else exchange.history}"
        )
