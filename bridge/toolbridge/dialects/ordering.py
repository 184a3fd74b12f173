"""Fits the order of a history's roles to a model whose chat template is strict about it."""

from collections.abc import Sequence
from itertools import groupby

from toolbridge.core.json import Json
from toolbridge.dialects.base import Dialect
from toolbridge.dialects.chat.converter import simplest_content
from toolbridge.dialects.common import SYSTEM_ROLES, as_reminder, parts_of
from toolbridge.profiles.providers import Profile

_BETWEEN = "I have the results."


def fit_order(items: list[Json], dialect: Dialect, profile: Profile) -> list[Json]:
    """An item's fate depends only on those before it, so each request still extends the last."""
    if not profile.later_system:
        items = _with_one_system(items, dialect)
    if not profile.user_after_user:
        items = with_users_joined(items, dialect.text_kind)
    if not profile.user_after_tool:
        items = _with_replies_after_results(items, dialect)
    return items


def with_users_joined(items: Sequence[Json], text_kind: str = "text") -> list[Json]:
    """One user's messages in a row become one message."""
    fitted: list[Json] = []
    for (role, _), run in groupby(items, key=lambda item: (item.get("role"), item.get("name"))):
        messages = list(run)
        if role == "user" and len(messages) > 1:
            parts = [part for each in messages for part in parts_of(each.get("content"), text_kind)]
            messages = [messages[0] | {"content": simplest_content(parts)}]
        fitted += messages
    return fitted


def _with_replies_after_results(items: Sequence[Json], dialect: Dialect) -> list[Json]:
    fitted: list[Json] = []
    for item in items:
        if fitted and fitted[-1].get("role") == "tool" and item.get("role") == "user":
            fitted.append(dialect.assistant_item(_BETWEEN))
        fitted.append(item)
    return fitted


def _with_one_system(items: Sequence[Json], dialect: Dialect) -> list[Json]:
    """The opening system messages become one. A later one stays in its place, as a user's message."""
    fitted: list[Json] = []
    is_opening = True
    for item in items:
        said = dialect.summarize(item)
        is_opening = is_opening and said.role == "system"
        if item.get("role") not in SYSTEM_ROLES or not said.text:
            fitted.append(item)
        elif not is_opening:
            fitted.append(dialect.user_item(as_reminder(said.text)))
        elif fitted and "content" in fitted[-1]:
            fitted[-1] = fitted[-1] | {"content": f"{dialect.summarize(fitted[-1]).text}\n\n{said.text}"}
        else:
            fitted.append(item | {"role": "system"})
    return fitted
