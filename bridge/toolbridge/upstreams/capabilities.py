"""Works out what one model at one provider accepts."""

import re
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from toolbridge.core.json import Json, digest
from toolbridge.profiles.providers import Profile, profile_for

# A server may be restarted with other options, so what was learned from its errors is not kept for good.
_LEARNED_LIFE_S = 3600
# A gateway may put a cloud's name first, as in vertex_ai/claude-x or us.anthropic.claude-x.
_FAMILY = re.compile(r"(?:.*/)?(?:[a-z]+\.)*[a-z]*")


def host_of(base_url: str) -> str:
    return urlsplit(base_url).netloc.rpartition("@")[2]


class ResolvedProfile:
    """A model's profile, kept up to date.

    Later sources win: providers.toml, the provider's list of models, the config, and what its errors have shown.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        api: str,
        *,
        name: str = "",
        like: tuple[str, ...] = (),
        overrides: Mapping[str, object] | None = None,
    ) -> None:
        family = _FAMILY.match(model.lower())
        self.identity = digest(name, base_url.rstrip("/"), family and family[0])[:16]
        """Equal for models that can read each other's reasoning. One URL may serve several makers' models."""
        self.was_looked_up = False
        """The provider's list of models has been asked for it."""
        self._facts = {"host": host_of(base_url), "model": model, "api": api}
        self._like, self._overrides = like, dict(overrides or {})
        self._listed: Json = {}
        self._learned: Json = {}
        self._forget_at = 0.0
        self._profile = self._compose()

    @property
    def profile(self) -> Profile:
        if self._learned and time.monotonic() > self._forget_at:
            self._learned = {}
            self._profile = self._compose()
        return self._profile

    def take_listing(self, listed: Json) -> None:
        """`listed` is the model's entry in `/v1/models`."""
        if listed is not self._listed and listed != self._listed:
            self._listed = listed
            self._profile = self._compose()

    def learn(self, changes: Json) -> None:
        self._learned |= changes
        self._forget_at = time.monotonic() + _LEARNED_LIFE_S
        self._profile = self._compose()

    def _compose(self) -> Profile:
        profile = profile_for(like=self._like, owner=str(self._listed.get("owned_by")), **self._facts)
        listed = {"native_tools": False} if _lacks_tools(self._listed) else {}
        return profile.changed(listed | self._overrides | self._learned)


def _lacks_tools(listed: Json) -> bool:
    match listed.get("capabilities"):
        case {"features": list(features)}:
            return "tools" not in features
        case {"function_calling": False}:
            return True
    return False
