"""Calls and results, in no provider's dialect. Both are stored, so their fields are part of the store's format."""

from dataclasses import dataclass
from typing import Literal

from toolbridge.core.json import Json

Ending = Literal["ok", "error", "unknown", "invalid", "refused", "held"]
"""How a call ended, in a word. Only a script begins and is then `held`."""


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call as a model or a client made it."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""
    cut_off: bool = False
    """The token limit ended the reply inside this call."""


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a tool's result."""

    media_type: str
    data: str
    """Base64."""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


@dataclass(frozen=True, slots=True)
class File:
    """An image, audio or file in a tool's result, which is kept for the user."""

    id: str
    """All that it takes to open the file, so it is never sent to a model."""
    media_type: str
    name: str


@dataclass(frozen=True, slots=True)
class Result:
    """What a model is told of a call."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    ran: bool = False
    """The call reached a server."""
    outcome_unknown: bool = False
    described: tuple[str, ...] = ()
    """The tools that `text` describes to the model."""
    files: tuple[File, ...] = ()

    @property
    def ending(self) -> Ending:
        """For a call that was valid, and not refused."""
        return "unknown" if self.outcome_unknown else "error" if self.is_error else "ok"


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a call ended."""

    result: Result
    response: Json | None = None
    """The server's own JSON-RPC answer, with `result` or `error`, if it gave one."""


def failure(text: str, *, ran: bool = False) -> Result:
    # A chat-completions tool message has no error flag, so the text has to say it.
    return Result(f"Error: {text}", is_error=True, ran=ran)


def unknown_outcome(reason: str) -> Result:
    advice = "The call may or may not have taken effect. Do not repeat it; check, or tell the user."
    return Result(
        f"Error: outcome unknown: {reason}. {advice}", is_error=True, ran=True, outcome_unknown=True
    )
