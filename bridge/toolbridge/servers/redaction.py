"""Keeps a server's secrets out of its errors and of what it prints."""

from collections.abc import Mapping
from functools import cached_property

from toolbridge.config import ServerEntry
from toolbridge.core.masking import Secrets, credentials_in, private_values

_STDERR_SHOWN = 8192


class Redaction:
    """The secrets of one server, from its entry and from the headers that a caller `forwarded` to it."""

    def __init__(self, entry: ServerEntry, forwarded: Mapping[str, str]) -> None:
        self._entry = entry
        self._forwarded = forwarded

    @cached_property
    def for_callers(self) -> Secrets:
        """Only credentials, since the entry's other values may help a model to understand an error."""
        return Secrets(self._credentials())

    @cached_property
    def for_operators(self) -> Secrets:
        """For logs and the console: also the other values of the entry's `env` and `headers`."""
        return Secrets([*self._credentials(), *private_values(self._entry.env | self._entry.headers)])

    def _credentials(self) -> list[str]:
        entry = self._entry
        words = (entry.command or entry.url or "", *entry.args)
        named = {**entry.env, **entry.headers, **self._forwarded}
        return [
            *credentials_in(named, words),
            *private_values(self._forwarded),
            *(secret.value for secret in entry.secrets),
        ]


class StderrTail:
    """The end of what a server's processes have printed."""

    def __init__(self) -> None:
        self._kept = bytearray()

    def append(self, output: bytes) -> None:
        self._kept += output
        # More than is shown, so that a secret which the cut runs through is still recognised.
        del self._kept[: -2 * _STDERR_SHOWN]

    @property
    def unmasked(self) -> str:
        return self._kept.decode(errors="replace")

    def masked(self, secrets: Secrets) -> str:
        return secrets.mask_tail(self.unmasked, _STDERR_SHOWN)
