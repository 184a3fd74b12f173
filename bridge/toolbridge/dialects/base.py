"""What the loop needs to know of a provider's API. An item is one entry of a request's history."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from toolbridge.core.calls import Call, Result
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.profiles.providers import Images, Profile

if TYPE_CHECKING:
    from toolbridge.dialects.translator import Translator

NO_TOOLS = ":notools"


@dataclass(frozen=True)
class ToolChoice:
    """A `tool_choice`."""

    mode: Literal["auto", "none", "required"] = "auto"
    named: str | None = None
    allowed: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.named,) if self.named else self.allowed or ()


@dataclass(frozen=True)
class Request:
    dialect: "Dialect"
    body: Json
    items: list[Json]
    client_tools: frozenset[str]
    hosted_tools: frozenset[str]
    """The names or types of the tools that the provider defines."""
    choice: ToolChoice
    stream: bool
    parallel: bool
    structured: bool
    """The reply's text must follow a format."""
    user: str | None
    several_replies: bool = False
    reply_id: str | None = None
    """The id by which a later request can continue from this one's reply."""
    earlier_ids: Mapping[int, str] = field(default_factory=dict)
    """The same for earlier replies, by the position of their last item."""

    @property
    def model(self) -> str:
        return str(self.body["model"]).removesuffix(NO_TOOLS)

    @property
    def tools_off(self) -> bool:
        return str(self.body["model"]).endswith(NO_TOOLS)


class MessageSummary(NamedTuple):
    """An item, reduced to what survives a client's storing it and sending it back."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[tuple[str, str], ...] = ()
    """The id and name of each call."""
    other: tuple[object, ...] = ()
    """Whatever else tells it from another item, such as images."""


@dataclass(frozen=True)
class Reply:
    """One reply of the model. It is stored, so its fields are part of the store's format."""

    items: list[Json]
    """The reply as a history must hold it, with the fields that we have never heard of."""
    calls: list[Call]
    text: str
    cut_off: bool = False
    usage: Json | None = None
    envelope: Json = field(default_factory=dict)
    """The rest of the response."""


class Renamer(NamedTuple):
    """What the names and ids in a history become. They are asked for in the history's order."""

    name: Callable[[str], str]
    call_id: Callable[[str], str]
    answered_id: Callable[[str], str]


class Counting(NamedTuple):
    """The route that counts a request's tokens, and the fields that it takes."""

    path: str
    fields: tuple[str, ...]


class Assembler(ABC):
    """Puts one streamed reply together."""

    is_complete = False
    """The event that ends a reply has come."""

    @abstractmethod
    def feed(self, event: Json) -> Json | None:
        """Take in an event, and give back the part of it that the client may see at once."""

    @abstractmethod
    def finish(self, *, ended: bool) -> Reply:
        """`ended` says that the stream closed with its end marker. Raises `UpstreamError` if it broke off."""


class Writer(ABC):
    """Makes one well-formed reply for the client out of all the rounds of a turn."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._rounds: list[Reply] = []
        self._has_text = False
        self._needs_gap = False
        """The next text is another round's than the last."""

    @property
    def _envelope(self) -> Json:
        return self._rounds[-1].envelope if self._rounds else {}

    def end_round(self, reply: Reply) -> None:
        self._rounds.append(reply)
        self._needs_gap = self._has_text

    @abstractmethod
    def relay(self, events: Sequence[Json]) -> list[Json]:
        """The events to send for what an `Assembler` gave back."""

    @abstractmethod
    def write(self, deltas: Sequence[Json]) -> list[Json]:
        """The events to send for chat deltas, which is how text comes from another dialect."""

    @abstractmethod
    def show(self, reply: Reply) -> list[Json]:
        """The events to send for a reply that was not relayed."""

    @abstractmethod
    def say(self, text: str) -> list[Json]:
        """The events to send for the bridge's own last word."""

    @abstractmethod
    def hand_over(self, items: Sequence[Json], calls: Sequence[Call]) -> None:
        """End with these calls of the reply that `items` make up, for the client to run."""

    @abstractmethod
    def seen(self) -> list[Json]:
        """The items that the client will send back as this reply."""

    @abstractmethod
    def last_events(self) -> list[Json]: ...

    @abstractmethod
    def failure(self, error: BridgeError) -> list[Json]:
        """The last events of a stream that has gone wrong."""

    @abstractmethod
    def body(self) -> Json:
        """The whole reply, for a client that did not ask for a stream."""


class Dialect(ABC):
    name: str
    path: str
    """Below the base URL."""
    history_fields: tuple[str, ...]
    """The fields of a request that become its items. The list of messages is first."""
    translator: "Translator"
    counting: Counting | None = None
    text_kind = "text"
    """The type of a part that holds the user's text."""

    @abstractmethod
    def read_request(self, body: Json) -> Request:
        """Raises `RequestError`."""

    @abstractmethod
    def write_request(self, fields: Json, items: list[Json], profile: Profile) -> Json:
        """The upstream request, from its history and its other fields."""

    @abstractmethod
    def with_choice(self, fields: Json, choice: ToolChoice) -> Json: ...

    @abstractmethod
    def without_format(self, fields: Json) -> Json: ...

    def following(self, fields: Json, previous: Reply) -> Json:
        """`fields`, with what a client would carry from one round's reply into the next request."""
        return fields

    def after_lost_reasoning(self, body: Json) -> Json:
        """An upstream request, made acceptable although calls in its history lack their reasoning."""
        return body

    @abstractmethod
    def read_reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def writer(self, request: Request) -> Writer: ...

    @abstractmethod
    def summarize(self, item: Json) -> MessageSummary: ...

    def assistant_item(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def user_item(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def add_user_text(self, items: Sequence[Json], text: str) -> list[Json]:
        """`items` with `text` at the end of the last user message."""
        for index in reversed(range(len(items))):
            if items[index].get("role") == "user":
                content, part = items[index]["content"], {"type": self.text_kind, "text": text}
                longer = f"{content}\n\n{text}" if isinstance(content, str) else [*content, part]
                return [*items[:index], items[index] | {"content": longer}, *items[index + 1 :]]
        return [*items, self.user_item(text)]

    def edit_user_text(self, items: Sequence[Json], edit: Callable[[str], str]) -> list[Json]:
        """`items` with the user's text edited, and without any message that this leaves empty."""

        def edited(content: str | list[Json]) -> str | list[Json]:
            if isinstance(content, str):
                return edit(content)
            parts = (
                part | {"text": edit(part["text"])} if part["type"] == self.text_kind else part
                for part in content
            )
            return [part for part in parts if part.get("text") != ""]

        changed = (
            item | {"content": edited(item["content"])} if item.get("role") == "user" else item
            for item in items
        )
        return [item for item in changed if item.get("role") != "user" or item["content"]]

    @abstractmethod
    def answer(
        self, calls: Sequence[Call], results: Mapping[str, Result], items: Sequence[Json], images: Images
    ) -> list[Json]:
        """One answer for each call, in order, from `results` or else from the client's `items`; then the rest."""

    @abstractmethod
    def renamed(self, items: Sequence[Json], renamer: Renamer) -> list[Json]: ...

    @abstractmethod
    def is_signed(self, items: Sequence[Json]) -> bool:
        """Whether a reply holds reasoning that its provider wants back."""

    def in_place_of(self, items: list[Json], copy: Sequence[Json]) -> list[Json]:
        """A stored reply's `items`, with what the client has attached to its own `copy` of them."""
        return items

    @abstractmethod
    def portable(self, items: Sequence[Json]) -> list[Json]:
        """A reply's items without what only the provider that made them accepts."""

    @abstractmethod
    def error_body(self, error: BridgeError) -> Json: ...

    @abstractmethod
    def encode_events(self, events: Sequence[Json], *, last: bool = False) -> bytes:
        """Server-sent events."""
