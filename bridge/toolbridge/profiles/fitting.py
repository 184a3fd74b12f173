"""Fits tool definitions, a reply's format, and the names and ids in a history, to a profile."""

import hashlib
import re
from collections import Counter
from fnmatch import fnmatchcase
from functools import lru_cache
from threading import Lock

from cachetools import LRUCache, cached

from toolbridge.core import schemas
from toolbridge.core.json import Json, digest, dumps, loads, to_text
from toolbridge.profiles.providers import Profile
from toolbridge.profiles.schema_rewriting import fit_schema, with_note

_BOUNDS = """
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems uniqueItems
""".split()


def fit_definition(definition: Json, profile: Profile) -> Json:
    """A chat function definition that the provider accepts. The result is shared, and must not be changed."""
    written = dumps(definition)
    return (_fit_short if len(written) < _SHORT else _fit_definition)(written, profile)


def _fitting_key(written: bytes, profile: Profile) -> tuple[bytes, Profile]:
    return hashlib.sha256(written).digest(), profile


# Limited in bytes, since a client may send tools of any size.
@cached(LRUCache(16 * 2**20, getsizeof=lambda fitted: len(dumps(fitted))), key=_fitting_key, lock=Lock())
def _fit_definition(written: bytes, profile: Profile) -> Json:
    definition: Json = loads(written)
    details = definition.get("function")
    if not isinstance(details, dict):
        return definition
    schema, note = details.get("parameters"), ""
    if any(fnmatchcase(details["name"], pattern) for pattern in profile.schemas_in_words) and schema:
        details["parameters"], _ = fit_schema({"additionalProperties": True}, profile)
        details.pop("strict", None)
        note = f"The arguments follow this JSON Schema: {to_text(schema)}"
    elif isinstance(schema, dict) and (not details.get("strict") or profile.schema_keywords):
        # A strict schema was written for a provider to enforce, to the letter.
        details["parameters"], note = fit_schema(schema, profile)
    if note:
        details["description"] = f"{details.get('description') or ''}\n{note}".strip()
    if profile.max_description_length and isinstance(details.get("description"), str):
        details["description"] = _shortened(details["description"], note, profile.max_description_length)
    details["name"] = fit_name(details["name"], profile)
    return definition


# Every round fits every tool, and for most of them this look-up is several times quicker than the one above.
_SHORT = 4000
_fit_short = lru_cache(maxsize=512)(_fit_definition)


def _shortened(description: str, note: str, limit: int) -> str:
    """The `note` at its end says what a valid call needs, so it is spared if it leaves room for the start."""
    if len(description) <= limit:
        return description
    ending = f"...\n{note}" if note and len(note) < limit // 2 else "..."
    return description[: limit - len(ending)] + ending


@lru_cache(maxsize=4096)
def fit_name(name: str, profile: Profile) -> str:
    cleaned = "".join(each if re.fullmatch(profile.name_character, each) else "_" for each in name)
    if cleaned == name and len(name) <= profile.max_name_length:
        return name
    # The end of a long name says more than its server's prefix does.
    room = profile.max_name_length - 7
    kept = cleaned if len(cleaned) <= room else cleaned[: room // 4] + cleaned[-(room - room // 4) :]
    return f"{kept}_{digest(name)[:6]}"


def fit_format(schema: Json) -> Json:
    """A reply's schema as Anthropic takes it: closed objects, and bounds only in words."""
    limits = {key: schema[key] for key in _BOUNDS if key in schema}
    node = schemas.map_children(
        {key: value for key, value in schema.items() if key not in limits}, fit_format
    )
    if node.get("type") == "object":
        node.setdefault("additionalProperties", False)
    return with_note(node, f"Must satisfy {to_text(limits)}.") if limits else node


class CallIds:
    """The ids of one history, in its order. The same history always gets the same ones, which keeps the cache."""

    def __init__(self, profile: Profile) -> None:
        self._is_valid = re.compile(profile.call_id or "(?s:.*)").fullmatch
        self._must_be_unique = profile.unique_call_ids
        self._uses = Counter[str]()
        self._latest: dict[str, str] = {}

    def of_call(self, given: str) -> str:
        uses = self._uses[given] if self._must_be_unique else 0
        self._uses[given] += 1
        self._latest[given] = given if not uses and self._is_valid(given) else digest(given, uses)[:9]
        return self._latest[given]

    def of_answer(self, given: str) -> str:
        return self._latest.get(given, given)
