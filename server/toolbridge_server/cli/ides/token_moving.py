"""Moves literal tokens into the keyring, and keeps them out of the copies that `connect` makes of IDEs' files.

Such a copy has `${keyring:NAME}` where the file had the token, and `--undo` fills it in again.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from toolbridge.config import keychain
from toolbridge.config.literal_tokens import is_distinctive, tokens_in_config
from toolbridge.config.respelling import map_text
from toolbridge.config.variables import keyring_names_in
from toolbridge.core.json import Json

Tokens = Mapping[str, str]
"""By their names in the keyring."""


def token_places(config: Json) -> list[str]:
    """Where a config spells out a token, as in "API_KEY of crm"."""
    return [f"{label} of {keys[-1]}" for keys, tokens in tokens_in_config(config) for label in tokens]


def store_tokens(server: str, tokens: Mapping[str, str], stored: Tokens) -> dict[str, str]:
    """Put those of a server's `tokens` that are not `stored` yet into the keyring, where they replace nothing."""
    new: dict[str, str] = {}
    for label, token in tokens.items():
        if token not in (*stored.values(), *new.values()):
            name = next(
                each for each in keychain.names_for(server, label) if keychain.look_up(each) in (None, token)
            )
            keychain.store(name, token)
            new[name] = token
    return new


def look_up_tokens(names: Iterable[str]) -> dict[str, str]:
    return {name: token for name in names if (token := keychain.look_up(name))}


def tokens_named_in(value: Any) -> dict[str, str]:
    """As far as the keyring can be read."""
    with suppress(keychain.NoKeyring):
        tokens = look_up_tokens(keyring_names_in(value))
        return {name: token for name, token in tokens.items() if is_distinctive(token)}
    return {}


def with_placeholders(value: Any, tokens: Tokens) -> Any:
    return map_text(
        value,
        lambda text: _replaced(text, {token: keychain.placeholder(name) for name, token in tokens.items()}),
    )


def with_tokens(value: Any, tokens: Tokens) -> Any:
    return map_text(
        value,
        lambda text: _replaced(text, {keychain.placeholder(name): token for name, token in tokens.items()}),
    )


def is_in_file(token: str, text: str) -> bool:
    return any(spelling in text for spelling in _spellings(token))


def out_of_file(text: str, tokens: Tokens) -> str:
    """The text of a JSON or TOML file, with placeholders for the tokens."""
    names = {spelling: name for name, token in tokens.items() for spelling in _spellings(token)}
    return _replaced(text, {spelling: keychain.placeholder(name) for spelling, name in names.items()})


def into_file(text: str, tokens: Tokens) -> str:
    """The reverse of `out_of_file`."""
    for name, token in tokens.items():
        # Between TOML's single quotes nothing can be escaped, so a token that needs it gets double ones.
        if _spellings(token)[0] != token or "'" in token:
            text = text.replace(f"'{keychain.placeholder(name)}'", f'"{keychain.placeholder(name)}"')
    return _replaced(
        text, {keychain.placeholder(name): _spellings(token)[0] for name, token in tokens.items()}
    )


def _spellings(token: str) -> list[str]:
    """How it may stand between quotes, the usual way first."""
    usual, in_ascii = (json.dumps(token, ensure_ascii=each)[1:-1] for each in (False, True))
    return [usual, in_ascii, in_ascii.replace("/", "\\/"), token]


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    """In one pass and longest first, since one token may be within another, or within a name."""
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda found: replacements[found[0]], text) if replacements else text
