"""The interface between the loop and a model API. An item is one entry of a request's history.

A `Dialect` reads a `Request` and each `Reply`. It supplies an `Assembler` for an upstream's stream, a `Writer` for
the client's reply, and a `Converter` for reaching the other APIs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from toolbridge.core.calls import Call, Result
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dig
from toolbridge.core.tools import DeclaredFunction
from toolbridge.profiles.providers import Images, Profile

NO_TOOLS = ":notools"


@dataclass(frozen=True)
class ToolChoice:
    """A request's `tool_choice`, in a form that is the same for every API."""

    mode: Literal["auto", "none", "required"] = "auto"
    named: str | None = None
    allowed: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.named,) if self.named else self.allowed or ()


@dataclass(frozen=True)
class Request:
    """A client's request: its body as it came, and what the loop needs to know of it."""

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
    approved_codes: frozenset[str] = frozenset()
    """The holds that the client has approved with the API's own items, which no words beside them undo."""
    added_tools: Sequence[Json] = ()
    """The tools that the history declares, each as an entry of `tools`."""
    deferred_tools: frozenset[str] = frozenset()
    """The client's tools that wait for a search to load them. No provider's cap counts these."""
    loaded_tools: frozenset[str] = frozenset()
    """The client's tools that its own search, or a message of its history, has loaded."""

    @property
    def tools(self) -> list[Json]:
        """Every tool that the client declares, anywhere."""
        return [*(self.body.get("tools") or ()), *self.added_tools]

    @property
    def model(self) -> str:
        return str(self.body["model"]).removesuffix(NO_TOOLS)

    @property
    def tools_off(self) -> bool:
        return str(self.body["model"]).endswith(NO_TOOLS)


ToolEdit = Callable[[str, Json], Json | None]
"""Given a client's tool and its name, gives what is sent in its place, if anything."""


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
    """Gives the new names and call ids for a history. It must be called in the history's order."""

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
        """The next text belongs to a new round, so a blank line goes before it."""
        self._report: Json = {}
        """The bridge's own field of the reply."""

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
        """The events to send for a message of the bridge's own, which ends the reply."""

    @abstractmethod
    def think(self, text: str) -> list[Json]:
        """The events to send for text of the bridge's own in the reasoning channel."""

    def append(self, text: str) -> list[Json]:
        """The events to send for a paragraph of the bridge's own after the answer. The reply ends as it would have."""
        self._needs_gap = self._has_text
        return self.write([{"content": text}])

    def report(self, work: Json) -> None:
        """Give the reply its `toolbridge` object."""
        self._report = {"toolbridge": work}

    @abstractmethod
    def hand_over(self, items: Sequence[Json], calls: Sequence[Call]) -> None:
        """End with these calls of the reply that `items` make up, for the client to run."""

    @abstractmethod
    def seen(self) -> list[Json]:
        """The items that the client will send back as this reply."""

    def seen_after(self, text: str) -> list[Json]:
        """What `seen` would give after `say(text)`. This writer stays as it is."""
        # A copy runs the real `say`, so the two cannot disagree. `say` changes neither of the shared parts.
        trial = deepcopy(self, {id(shared): shared for shared in (self._request, self._rounds)})
        trial.say(text)
        return trial.seen()

    @abstractmethod
    def last_events(self) -> list[Json]:
        """The events that end the stream, with any calls for the client and the usage."""

    @abstractmethod
    def failure(self, error: BridgeError) -> list[Json]:
        """The last events of a stream that has gone wrong."""

    @abstractmethod
    def body(self) -> Json:
        """The whole reply, for a client that did not ask for a stream."""


class Untranslatable(Exception):
    """Something that the other API has no way to express. `Translation` turns it into an error for the client."""

    def __init__(self, what: str, field: str = "") -> None:
        """`what` is a noun phrase, such as "a part of type 'input_audio'"."""
        self.what = what
        self.field = field


@dataclass(frozen=True)
class FieldRules:
    """How a request's plain fields are converted. One that is not listed is passed on as it is."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    hints: Sequence[str] = ()
    """They cannot change the reply. They are left out, and the reply's headers say so."""
    refused: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """They have no counterpart, so only these values, which ask for nothing, are let through."""

    def apply(self, fields: Json, ignored: set[str]) -> Json:
        carried = {}
        for name, value in fields.items():
            if value is None or value in self.refused.get(name, ()):
                continue
            if name in self.refused:
                raise Untranslatable("a setting", name)
            if name in self.hints:
                ignored.add(name)
            else:
                carried[self.renamed.get(name, name)] = value
        return carried


def leave_out(setting: Json, name: str, carried: Sequence[str], ignored: set[str]) -> None:
    """Note the parts of the field `name` that are not `carried`."""
    ignored.update(f"{name}.{part}" for part, value in setting.items() if value and part not in carried)


class Converter(ABC):
    """Converts one API to and from chat completions, through which it reaches every other.

    Methods raise `Untranslatable`. Reasoning is never carried in a request: only the provider that made it can read it.
    """

    own_names: ClassVar[Mapping[str, str]] = {}
    """This dialect's name for a chat field, for errors."""

    @abstractmethod
    def fields_to_chat(self, fields: Json, ignored: set[str]) -> Json:
        """`fields` is a request without its history and `tools`. The choice of tool is not carried."""

    @abstractmethod
    def fields_from_chat(self, fields: Json, profile: Profile, ignored: set[str]) -> Json: ...

    @abstractmethod
    def tool_to_chat(self, tool: Json) -> list[Json] | None:
        """The definitions that one entry of `tools` stands for, or None if the provider defines it."""

    @abstractmethod
    def tool_from_chat(self, definition: Json) -> Json: ...

    @abstractmethod
    def items_to_chat(self, items: Sequence[Json]) -> list[Json]: ...

    @abstractmethod
    def items_from_chat(self, messages: Sequence[Json]) -> list[Json]: ...

    @abstractmethod
    def reply_to_chat(self, reply: Reply) -> Reply: ...

    @abstractmethod
    def reply_from_chat(self, reply: Reply, request: Request) -> Reply:
        """`request` is the client's, which says whether it wants to see reasoning."""

    @abstractmethod
    def delta_of(self, event: Json) -> Json | None:
        """The chat delta for what an `Assembler` gave back."""


class Dialect(ABC):
    """One model API. It holds no state, so each API has a single instance."""

    name: str
    path: str
    """Below the base URL."""
    history_fields: tuple[str, ...]
    """The fields of a request that become its items. The list of messages is first."""
    converter: Converter
    counting: Counting | None = None
    text_kind = "text"
    """The type of a part that holds the user's text."""

    @abstractmethod
    def read_request(self, body: Json) -> Request:
        """Raises `RequestError`."""

    @abstractmethod
    def write_request(self, fields: Json, items: list[Json], profile: Profile) -> Json:
        """The upstream request, from its history and its other fields."""

    def standing_tools(self, request: Request) -> list[Json]:
        """The tools that a client declares for the whole conversation, each as an entry of `tools`."""
        return request.body.get("tools") or []

    def functions(self, tools: Sequence[Json]) -> Iterator[DeclaredFunction]:
        for tool in tools:
            for definition in self.converter.tool_to_chat(tool) or ():
                if isinstance(function := definition.get("function"), dict):
                    function = function | {"allowed_callers": tool.get("allowed_callers")}
                    yield DeclaredFunction(
                        function, bool(tool.get("defer_loading") or function.get("defer_loading"))
                    )

    def edit_tools(self, tools: Sequence[Json], edit: ToolEdit) -> list[Json]:
        named = ((tool.get("name") or dig(tool, "function", "name"), tool) for tool in tools)
        return [*filter(None, (edit(name, tool) if isinstance(name, str) else tool for name, tool in named))]

    def edit_tools_in(self, items: list[Json], edit: ToolEdit) -> list[Json]:
        """A history, with the standing tools that it declares edited."""
        return items

    @abstractmethod
    def with_choice(self, fields: Json, choice: ToolChoice) -> Json:
        """`fields`, with `choice` as its `tool_choice`."""

    @abstractmethod
    def without_format(self, fields: Json) -> Json:
        """`fields`, without the format that the reply must follow."""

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
