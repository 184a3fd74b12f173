"""Looks values up in other programs' settings, where any of them may be missing or of another type."""

from typing import Any

from toolbridge.core.json import Json


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def table_at(value: Any, *keys: str) -> Json:
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def list_at(value: Any, *keys: str) -> list[Any]:
    found = dig(value, *keys)
    return found if isinstance(found, list) else [found] if isinstance(found, str) else []


def texts_at(value: Any, *keys: str) -> list[str]:
    return [item for item in list_at(value, *keys) if isinstance(item, str)]
