"""Fits the settings of a translated request to a model. They have their names in chat completions here."""

from toolbridge.core.json import Json, dig
from toolbridge.dialects.common import without
from toolbridge.profiles.providers import Profile

SAMPLING = frozenset(("temperature", "top_p", "top_k"))

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_LIMITS = ("max_tokens", "max_completion_tokens")
# Only chat completions has these. They shade the choice of words, and promise nothing about the reply.
_CHAT_HINTS = ("seed", "frequency_penalty", "presence_penalty")


def fit_settings(fields: Json, api: str, profile: Profile) -> tuple[Json, list[str]]:
    """`fields` as a model that is reached through `api` takes them, and the names of those that are left out."""
    refused = {*profile.refused_settings, *(_CHAT_HINTS if api != "chat" else ())}
    effort = fields.get("reasoning_effort")
    if effort in profile.refused_efforts:
        if nearest := _nearest_effort(effort, profile):
            effort, fields = nearest, fields | {"reasoning_effort": nearest}
        else:
            refused.add("reasoning_effort")
    is_asked = effort is not None and "reasoning_effort" not in refused
    if effort != "none" if is_asked else profile.reasons_by_default:
        refused.update(profile.refused_while_reasoning)
    if most := profile.most_max_tokens:
        limits = {name: min(fields[name], most) for name in _LIMITS if type(fields.get(name)) is int}
        # Messages needs a limit, and the default one may be too high as well.
        fields = fields | (limits or ({"max_tokens": most} if api == "messages" else {}))
    given = (name for name in refused if fields.get(name) is not None)
    return without(fields, *refused), [name for name in given if fields[name] or name not in _CHAT_HINTS[1:]]


def effort_in(body: Json) -> str | None:
    """The level of reasoning that a request in any of the APIs asks for."""
    places = (("reasoning_effort",), ("reasoning", "effort"), ("output_config", "effort"))
    return next((found for place in places if isinstance(found := dig(body, *place), str)), None)


def _nearest_effort(effort: str, profile: Profile) -> str | None:
    """The first level that the model takes, on the way from `effort` to the middle one."""
    if effort not in _EFFORTS:
        return None
    start, middle = _EFFORTS.index(effort), _EFFORTS.index("medium")
    way = _EFFORTS[start : middle + 2] if start <= middle else _EFFORTS[start : middle - 1 : -1]
    return next((level for level in way if level not in profile.refused_efforts), None)
