"""Each dialect translates to and from chat completions, and so reaches every other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from toolbridge.core.json import Json
from toolbridge.dialects.base import Reply, Request
from toolbridge.profiles.providers import Profile


class Untranslatable(Exception):
    def __init__(self, what: str, field: str = "") -> None:
        """`what` is a noun phrase, such as "a part of type 'input_audio'"."""
        self.what = what
        self.field = field


@dataclass(frozen=True)
class FieldRules:
    """What becomes of a request's plain fields. One that is not listed, ours to know or not, goes on as it is."""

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


class Translator(ABC):
    """Methods raise `Untranslatable`. Reasoning is never carried in a request: it is only its maker's to read."""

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
