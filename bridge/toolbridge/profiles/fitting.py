"""Fits tool definitions, and the names and ids in a history, to a profile."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from functools import lru_cache

from toolbridge.core.json import Json, digest, dumps, loads, to_text
from toolbridge.profiles.providers import Profile
from toolbridge.profiles.schema_fitting import fit_schema


def fit_definition(definition: Json, profile: Profile) -> Json:
    """A chat function definition that the provider accepts. The result is shared, and must not be changed."""
    return _fit_definition(dumps(definition), profile)


@lru_cache(maxsize=4096)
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
    details["name"] = fit_name(details["name"], profile)
    return definition


@lru_cache(maxsize=4096)
def fit_name(name: str, profile: Profile) -> str:
    cleaned = "".join(each if re.fullmatch(profile.name_character, each) else "_" for each in name)
    if cleaned == name and len(name) <= profile.max_name_length:
        return name
    # The end of a long name says more than its server's prefix does.
    room = profile.max_name_length - 7
    kept = cleaned if len(cleaned) <= room else cleaned[: room // 4] + cleaned[-(room - room // 4) :]
    return f"{kept}_{digest(name)[:6]}"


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
