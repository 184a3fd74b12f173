"""Takes secrets out of another program's words. Servers and providers quote the credentials that they refuse."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

_MASK = "***"
# A shorter value may be an ordinary word, so it is masked only if it is known to be a credential and stands alone.
_LONG = 8
_NAME = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|authorization|credential|cookie|bearer|signature"
    r"|(?<![a-z])(?:pat|pass|pwd?|pin|auth|sig|jwt))s?"
)
_names_credential = re.compile(rf"{_NAME}(?:[_-]?(?:\d+|value|id))?$", re.IGNORECASE).search
# As in `--sort-key name`, `--auth oauth` and `MAX_TOKENS=4096`.
_may_name_setting = re.compile(r"(?<!api)(?<!api[_-])keys?$|auth$|tokens$", re.IGNORECASE).search
_names_place = re.compile(r"(?:file|path|dir|credentials)$|^pwd$", re.IGNORECASE).search
_is_path = re.compile(r"(?:~|\.{0,2})/|[A-Za-z]:[\\/]|\\\\").match
_is_switch = re.compile(r"true|false|yes|no|on|off|none|null|auto|\d?\d?|.", re.IGNORECASE).fullmatch
_CREDENTIAL = re.compile(
    rf"""((?:api[_-]?)?{_NAME})["']? *[=:] *(?!bearer |basic |token )(?="([^"]+)|'([^']+)|([^\s&;"']+))"""
    r"""|\b(?:bearer|basic|token) +(?=([^\s"']+))"""
    r"|://[^/\s:]*:([^/\s]+)@",
    re.IGNORECASE,
)
# Letters and digits in a long run are a key, whatever they are called.
_RANDOM = re.compile(r"[\w-]{20,}", re.ASCII)
_is_random = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}", re.IGNORECASE).search
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}


class Secrets:
    """Values to keep out of sight, as they are or as JSON, Python and URLs escape them."""

    def __init__(self, values: Iterable[str]) -> None:
        whole = {value.strip() for value in values}
        lines = {line for value in whole for line in value.split() if "\n" in value and len(line) >= _LONG}
        self._values = frozenset(value for value in whole | lines if not _is_switch(value))

    def mask(self, text: str, start: int = 0) -> str:
        """`text[start:]` without the secrets, even one that `start` cuts through."""
        found = sorted(each.span() for value in self._values for each in _spellings(value).finditer(text))
        pieces: list[str] = []
        for begin, end in found:
            if end > start:
                pieces += [text[start:begin], _MASK] if begin >= start or not pieces else []
                start = end
        return "".join(pieces) + text[start:]

    def mask_tail(self, output: str, length: int) -> str:
        """The last `length` characters of output that is still being written, and so may end within a secret."""
        tail = self.mask(output, max(len(output) - length, 0))
        begun = (
            size for value in self._values for size in range(4, len(value)) if tail.endswith(value[:size])
        )
        return tail[:-size] + _MASK if (size := max(begun, default=0)) else tail

    def mask_within(self, value: Any) -> Any:
        """A JSON value with every string in it masked."""
        if isinstance(value, dict):
            return {name: self.mask_within(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(self.mask_within, value)]
        return self.mask(value) if isinstance(value, str) else value


def credentials_in(named: Mapping[str, str], words: Sequence[str] = ()) -> Iterator[str]:
    """What is surely secret among variables or headers, and in the words of a command line or a URL."""
    # A shell's `-c`, or a `command` that was written with its arguments, is a command line in one word.
    inner = ["".join(found) for word in words if " " in word for found in _WORD.findall(word)]
    pairs = list(named.items())
    for flag, value in (*pairwise(words), *pairwise(inner)):
        if flag.startswith("-") and "=" not in flag and not value.startswith("-"):
            pairs.append((flag, value))
    pairs += [(name, value) for name, _, value in (word.partition("=") for word in (*words, *inner))]
    for name, value in pairs:
        if name in ("-H", "--header", "--headers"):
            name, value = re.split(r"[:=] *|$", value, maxsplit=1)
            if len(value) >= _LONG:
                yield value
        if _is_credential(name, value):
            yield value
    for holder in (*named.values(), *words):
        yield from _credentials_within(holder)


def private_values(named: Mapping[str, str]) -> Iterator[str]:
    """The variables or headers that may be secret, whatever their names say."""
    return (value for value in named.values() if len(value) >= _LONG and not _is_path(value))


def without_secrets(text: str, secrets: Iterable[str], holders: Iterable[str] = ()) -> str:
    """`text` without `secrets`, or the credential within one, such as the token after `Bearer`.

    `holders`, such as a command line or a URL, are not secret, apart from the credentials within them. Short
    values are left, since a local provider's key is often a placeholder such as `ollama`.
    """
    whole = list(secrets)
    found = (*whole, *credentials_in({}, (*whole, *holders)))
    return Secrets(value for value in found if len(value) >= _LONG).mask(text)


def _is_credential(name: str, value: str) -> bool:
    is_place = _is_path(value) and (_names_place(name) or "." in value)
    is_setting = len(value) < _LONG and _may_name_setting(name)
    return bool(_names_credential(name)) and not is_place and not is_setting


def _credentials_within(holder: str) -> Iterator[str]:
    for name, *groups in _CREDENTIAL.findall(holder):
        if _is_credential(name or "password", value := "".join(groups)):
            yield from (value, unquote(value))
    if holder.lower().startswith("basic "):
        with suppress(ValueError):
            yield base64.b64decode(holder[6:]).decode().partition(":")[2]
    if not _is_path(holder):
        yield from filter(_is_random, _RANDOM.findall(holder))


@lru_cache(maxsize=1024)
def _spellings(secret: str) -> re.Pattern[str]:
    pattern = "".join(map(_spellings_of_character, secret))
    if len(secret) < _LONG:
        # It may follow an escaped line end, an escape in a URL, or a colour code.
        pattern = rf"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)|(?<=\dm)){pattern}(?![^\W_])"
    return re.compile(pattern)


def _spellings_of_character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    octets = character.encode(errors="surrogatepass").hex(" ").split()
    escaped = (
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        "".join(rf"(?:%|\\{{1,2}}x){octet}" for octet in octets),
        *([rf"\\{{1,4}}{_ESCAPES[character]}"] if character in _ESCAPES else []),
        *([r"\+"] if character == " " else []),
    )
    return rf"(?:(?i:{'|'.join(escaped)})|\\{{0,3}}{re.escape(character)})"
