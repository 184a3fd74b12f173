"""What an identity may do: the one place where `keys` and `groups` are read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple, get_args

from toolbridge.config.model import Config, Door, GroupEntry
from toolbridge.core.caller import Identity
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dig
from toolbridge.core.patterns import Patterns, matcher

EVERYONE = "*"
"""The group that every user of the issuer is in."""

Measure = Literal["requests_per_minute", "calls_per_minute", "tokens_per_day"]


class Limit(NamedTuple):
    """How much of one measure may be used, and by whom together."""

    measure: Measure
    most: int
    setting: str
    """Where the config says so."""
    is_per_user: bool


@dataclass(frozen=True)
class Rights:
    """The rights of a key, or the union of those of a user's groups."""

    _entries: Mapping[str, GroupEntry]
    """By their place in the config, such as `groups.finance`."""

    def __bool__(self) -> bool:
        return bool(self._entries)

    @cached_property
    def tools(self) -> Patterns:
        return tuple(pattern for entry in self._entries.values() for pattern in entry.tools)

    @property
    def is_admin(self) -> bool:
        return any(entry.admin for entry in self._entries.values())

    @property
    def may_relay(self) -> bool:
        return any(entry.relay or entry.admin for entry in self._entries.values())

    @cached_property
    def has_every_model(self) -> bool:
        return any("*" in entry.models for entry in self._deciding("models").values())

    def has_model(self, model: str) -> bool:
        return self.has_every_model or any(
            matcher(entry.models)(model) for entry in self._deciding("models").values()
        )

    def has_door(self, door: Door) -> bool:
        return any(door in entry.doors for entry in self._deciding("doors").values())

    def require_model(self, model: str) -> None:
        if not self.has_model(model):
            message = f"The model {model[:200]!r} is not among the {self.settings('models')}."
            raise BridgeError(message, status=403, code="model_not_allowed", param="model")

    def require_models_in(self, body: Json) -> None:
        """Judge the other places where a gateway or a provider looks for a model."""
        if not self.has_every_model:
            for model in other_models_in(body):
                self.require_model(model)

    def require_door(self, door: Door) -> None:
        if not self.has_door(door):
            message = f"The door {door!r} is not among the {self.settings('doors')}."
            raise BridgeError(message, status=403, code="door_not_allowed")

    def settings(self, field: str) -> str:
        """Names the settings that decide one right, for an error."""
        return f"`{field}` of {' or '.join(self._deciding(field)) or 'any key or group'}"

    @cached_property
    def limits(self) -> Mapping[Measure, list[Limit]]:
        """For each measure, the highest stated limit for one user, and the highest for a whole key or group."""
        limits: dict[Measure, list[Limit]] = {measure: [] for measure in get_args(Measure)}
        for measure, field in product(limits, ("user_limits", "limits")):
            stated = [
                Limit(measure, most, f"{place}.{field}.{measure}", field == "user_limits")
                for place, entry in self._entries.items()
                if (most := getattr(getattr(entry, field), measure)) is not None
            ]
            if stated:
                limits[measure].append(max(stated, key=lambda limit: limit.most))
        return limits

    def _deciding(self, field: str) -> Mapping[str, GroupEntry]:
        """Those that state `field`, if any does: a group that only grants tools must not lift another's bounds."""
        stating = {place: entry for place, entry in self._entries.items() if field in entry.model_fields_set}
        return stating or self._entries


_OWNERS = Rights({"the bridge's own user": GroupEntry(tools=("*",), admin=True)})


def other_models_in(body: Json) -> Iterator[str]:
    """Routers take lists of fallbacks, some hosted tools take a model, and servers in Go ignore a field's case."""
    for field, value in body.items():
        name = field.casefold()
        if name == "model" and field != name:
            yield str(value)
        elif name in ("models", "fallbacks", "tools") and isinstance(value, list):
            models = (each if isinstance(each, str) else dig(each, "model") for each in value)
            yield from (model for model in models if isinstance(model, str))


def rights_of(identity: Identity, config: Config) -> Rights:
    """They follow the config, so a reload changes them at once. A key or an issuer that is gone has none."""
    if identity.issuer is not None:
        is_trusted = config.auth is not None and config.auth.issuer == identity.issuer
        groups = config.groups.items() if is_trusted else ()
        return Rights({f"groups.{n}": entry for n, entry in groups if n == EVERYONE or n in identity.groups})
    if identity.key is not None:
        entry = config.keys.get(identity.key)
        return Rights({f"keys.{identity.key}": entry} if entry else {})
    return _OWNERS
