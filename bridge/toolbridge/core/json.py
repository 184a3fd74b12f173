"""JSON as the bridge relays it: plain dicts, look-ups in them, their size in tokens, and their identity."""

import hashlib
import json
import re
from typing import Any

import orjson
import pydantic_core

Json = dict[str, Any]

# Every provider counts differently. Four bytes of compact JSON is close for all, and costs nothing.
BYTES_PER_TOKEN = 4

_ESCAPES = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(?P<lone>\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


def loads(data: bytes | bytearray) -> Any:
    """Parse JSON, keeping integers exact. Raises `ValueError` if it is malformed or nested over 200 deep."""
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False)
    except ValueError:
        return pydantic_core.from_json(_without_half_pairs(data), allow_inf_nan=False)


def mended(data: bytes | bytearray) -> bytes:
    """JSON with U+FFFD for each broken character: bytes that are not UTF-8, and half a surrogate pair."""
    return _without_half_pairs(data.decode(errors="replace").encode())


def _without_half_pairs(text: bytes | bytearray) -> bytes:
    if b"\\ud" not in text and b"\\uD" not in text:
        return bytes(text)
    # JavaScript that cuts a string inside an emoji writes half a pair, which is legal JSON.
    return _ESCAPES.sub(lambda escape: rb"\ufffd" if escape["lone"] else escape[0], text)


def dumps(value: object, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        # orjson refuses integers beyond 64 bits and lone surrogates.
        return json.dumps(value, sort_keys=sort_keys, separators=(",", ":")).encode()


def to_text(value: object) -> str:
    return dumps(value).decode()


def dig(value: Any, *keys: str) -> Any:
    """What lies at `keys` in another program's JSON, or None if the way there is not all objects."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def object_at(value: Any, *keys: str) -> Json:
    """The object at `keys`, or an empty one."""
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def count_tokens(value: object) -> int:
    """An estimate of what a JSON value costs in a prompt."""
    return -(-len(dumps(value)) // BYTES_PER_TOKEN)


def digest(*parts: object) -> str:
    """A name for some JSON values that is the same in every process, whatever their key order."""
    return hashlib.blake2b(dumps(parts, sort_keys=True), digest_size=16).hexdigest()
