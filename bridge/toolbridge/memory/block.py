"""A conversation's function definitions, which every one of its requests sends, stores and counts again."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

from toolbridge.core.json import Json, count_tokens, dumps
from toolbridge.profiles.fitting import fit_definition, fit_name
from toolbridge.profiles.providers import Profile


class Block(list[Json]):
    """Chat function definitions. Requests share a block, and what is worked out from it, so it must not be changed."""

    _fitted: tuple[Profile, list[Json], dict[str, str]] | None = None

    @cached_property
    def by_name(self) -> dict[str, Json]:
        return {definition["function"]["name"]: definition for definition in self}

    @cached_property
    def stored_name(self) -> str:
        return name_of(dumps(self))

    @cached_property
    def tokens(self) -> int:
        return count_tokens(self) if self else 0

    def extended(self, definitions: Iterable[Json]) -> "Block":
        """With those of `definitions` at its end whose names are new."""
        if isinstance(definitions, Block) and not self:
            return definitions
        added = [each for name, each in Block(definitions).by_name.items() if name not in self.by_name]
        return Block([*self, *added]) if added else self

    def fitted(self, profile: Profile) -> tuple[list[Json], dict[str, str]]:
        """The definitions as a provider takes them, and each tool's own name by the one that it has there."""
        if self._fitted is None or self._fitted[0] is not profile:
            names = {fit_name(name, profile): name for name in self.by_name}
            self._fitted = profile, [fit_definition(each, profile) for each in self], names
        return self._fitted[1:]


def name_of(content: bytes) -> str:
    """What is stored is named after its content."""
    return hashlib.blake2b(content, digest_size=16).hexdigest()
