"""JSON as the bridge relays it: plain dicts, their size in tokens, and their identity."""

import hashlib
from typing import Any

import orjson

Json = dict[str, Any]

# Every provider counts differently. Four bytes of compact JSON is close for all, and costs nothing.
BYTES_PER_TOKEN = 4


def count_tokens(value: object) -> int:
    """An estimate of what a JSON value costs in a prompt."""
    return -(-len(orjson.dumps(value)) // BYTES_PER_TOKEN)


def to_text(value: object) -> str:
    return orjson.dumps(value).decode()


def digest(*parts: object) -> str:
    """A name for some JSON values that is the same in every process, whatever their key order."""
    return hashlib.blake2b(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS), digest_size=16).hexdigest()
