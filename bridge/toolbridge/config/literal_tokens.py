"""Finds the tokens that a server's entry spells out, where it could name them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolbridge.config.client_formats import OURS, Keys, entries_in
from toolbridge.config.documents import texts_at
from toolbridge.config.loading import PROJECTS
from toolbridge.config.respelling import respell
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json, object_at
from toolbridge.core.masking import credentials_in

_SCHEME = re.compile(r"^(?:bearer|basic|token) +", re.IGNORECASE)


def tokens_in_config(document: Json) -> Iterator[tuple[Keys, dict[str, str]]]:
    """The place of each server's entry that spells tokens out, with those."""
    for within in ((), *((PROJECTS, project) for project in object_at(document, PROJECTS))):
        for keys, written in entries_in(document, within):
            with suppress(ConfigError):
                if tokens := literal_tokens(respell(object_at(written) | {"timeout": None}, "", OURS)):
                    yield keys, tokens


def literal_tokens(entry: Any) -> dict[str, str]:
    """The tokens of an entry in our spelling, each by its variable or header, or else as `args` or `url`."""
    places: list[tuple[str, dict[str, str], list[str]]] = [
        (name, {name: value}, [])
        for table in ("env", "headers")
        for name, value in object_at(entry, table).items()
        if isinstance(value, str)
    ]
    places += [("client_secret", {"secret": each}, []) for each in texts_at(entry, "oauth", "client_secret")]
    places += [(field, {}, texts_at(entry, field)) for field in ("args", "url")]
    return {
        f"{place}-{number}" if number > 1 else place: token
        for place, named, words in places
        for number, token in enumerate(_tokens_in(named, words), 1)
    }


def is_distinctive(token: str) -> bool:
    """Whether it can be told from the other text of a file. The password `postgres` is also a server's name."""
    return len(token) >= 8 and not re.fullmatch(r"[a-z_-]{0,19}", token)


def _tokens_in(named: dict[str, str], words: list[str]) -> Iterator[str]:
    written = "\n".join([*named.values(), *words])
    # What a placeholder holds is a name, however random it looks.
    spelled_out = re.sub(r"\$\{[^{}]*\}", "\n", written)
    found = dict.fromkeys(_SCHEME.sub("", each) for each in credentials_in(named, words))
    tokens = [each for each in found if is_distinctive(each) and each in spelled_out]
    for token in tokens:
        is_part = any(token in other for other in tokens if other != token)
        # An image's digest or a commit is random too, but public.
        is_public = re.search(rf"(?:sha256:|[@#]){re.escape(token)}", written)
        if not is_part and not is_public:
            yield token
