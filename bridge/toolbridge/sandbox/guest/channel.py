"""The guest's two ways out: questions for the host, and printed text."""

import dataclasses
import datetime
import decimal
import enum
import io
import json
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import wit_world

# Text that is still in here is lost if the script is stopped from outside, but each trip out takes time.
_PROMPT_LINES = 500
_BUFFER_CHARACTERS = 8192


class Output(io.TextIOBase):
    """Both `sys.stdout` and `sys.stderr`."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._held: list[str] = []
        self._characters = self._lines = 0

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self._held.append(text)
        self._characters += len(text)
        self._lines += "\n" in text
        if self._characters >= _BUFFER_CHARACTERS or ("\n" in text and self._lines <= _PROMPT_LINES):
            self.send()
        return len(text)

    def writable(self) -> bool:
        return True

    def reconfigure(self, **settings: object) -> None:
        """Scripts ask for UTF-8, which this is already."""

    def send(self) -> None:
        text, self._held, self._characters = "".join(self._held), [], 0
        if text:
            wit_world.write(text.encode(errors="replace").decode())


output = Output()


def ask(question: str) -> Any:
    output.send()
    return json.loads(wit_world.ask(question))


def as_json(value: object) -> object:
    """What stands for a value that JSON has no type for, in the way that a script's author would expect."""
    match value:
        case datetime.date() | datetime.time():
            return value.isoformat()
        case enum.Enum():
            return value.value
        case decimal.Decimal():
            return _number(value)
        case numbers.Real():
            return float(value)
        case Mapping():
            return dict(value)
        case bytes() | bytearray():
            raise TypeError("bytes are not JSON; decode them, or use base64")
        case Iterable():
            return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if type(value).__module__.partition(".")[0] in ("uuid", "pathlib", "ipaddress"):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _number(value: decimal.Decimal) -> int | float:
    if value.is_finite() and value == value.to_integral_value():
        return int(value)
    # A quotient that fills the precision has been rounded already.
    if (
        len(value.as_tuple().digits) < decimal.getcontext().prec
        and decimal.Decimal(str(float(value))) != value
    ):
        raise TypeError(f"a JSON number would round {value}; pass str() of it, or float() to round it")
    return float(value)
