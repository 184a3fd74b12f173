"""Reads a provider's refusal with the rows of refusals.toml, and says what it suggests. No I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from toolbridge.core.json import Json
from toolbridge.profiles import read_table
from toolbridge.profiles.providers import Profile


class Mend(NamedTuple):
    """Changes to a profile that may get a refused request accepted."""

    changes: Json
    lasting: bool
    """The refusal speaks of the model, so the changes hold for other requests too."""
    evidence: str = ""
    """The words of the refusal that call for them."""
    needs_plain_history: bool = False
    """An unusual message can cause the same refusal."""
    additions: Mapping[str, Sequence[str]] = {}
    """Entries for the profile's lists."""

    def applied_to(self, profile: Profile) -> Json:
        """The new value of each field that it changes."""
        return self.changes | {
            name: [*getattr(profile, name), *more] for name, more in self.additions.items()
        }


@cache
def _table() -> Json:
    return read_table("refusals")


def _search(pattern: str, refusal: str) -> re.Match[str] | None:
    return re.search(pattern, refusal, re.IGNORECASE)


def says(meaning: str, refusal: str) -> bool:
    """`meaning` is a key of the table `meanings`."""
    return bool(_search(_table()["meanings"][meaning], refusal))


def mends_for(refusal: str) -> Iterator[Mend]:
    """In the order in which to try them."""
    for row in _table()["mends"]:
        if found := _search(row["error"], refusal):
            stated = {name: int(number) for name, number in found.groupdict().items() if number}
            lasting = row.get("lasting", True) and not (
                "lasting_unless" in row and _search(row["lasting_unless"], refusal)
            )
            yield Mend(row.get("set", {}) | stated, lasting, found[0], row.get("needs_plain_history", False))


def settings_named(refusal: str) -> dict[str, str]:
    """The settings that a request can do without and that `refusal` names, each with the words that name it."""
    rows = _table()["settings"].items()
    return {name: found[0] for name, pattern in rows if (found := _search(pattern, refusal))}
