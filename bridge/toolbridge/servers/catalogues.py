"""The catalogues that servers' lists add up to. Callers with equal lists share one, and all share a ranking index."""

from collections import deque
from collections.abc import Sequence
from weakref import WeakValueDictionary

from toolbridge.core.tools import Catalogue
from toolbridge.servers.server import Server

# Where every user's tools have names of their own, an index of them all would cost more than one for each.
_MOST_TOOLS_OF_OTHERS = 1000


class Catalogues:
    """Builds each distinct catalogue once, and keeps it while it is in use."""

    def __init__(self) -> None:
        self._in_use = WeakValueDictionary[tuple[tuple[str, ...], ...], Catalogue]()
        self._recent = deque([Catalogue(())], maxlen=8)
        self._whole = Catalogue(())
        """A tool of each name that any caller has, which is what gets indexed."""

    def of(self, servers: Sequence[Server]) -> Catalogue:
        listed = [server for server in servers if server.tools]
        versions = tuple(
            (server.name, server.inventory.tools_digest, server.inventory.instructions) for server in listed
        )
        if (catalogue := self._in_use.get(versions)) is None:
            catalogue = Catalogue.build(
                {server.name: server.tools or [] for server in listed},
                unprefixed={server.name for server in listed if not server.entry.prefix},
                earlier=[*self._whole.values(), *self._recent[-1].values()],
                instructions={server.name: server.inventory.instructions for server in listed},
            )
            if any(server.entry.is_per_caller for server in servers):
                catalogue = self._as_part_of_whole(catalogue)
            self._in_use[versions] = catalogue
            self._recent.append(catalogue)
        return catalogue

    def shared_lists_changed(self) -> None:
        if self._whole:
            self._whole = Catalogue(())
            self._in_use.clear()

    def _as_part_of_whole(self, catalogue: Catalogue) -> Catalogue:
        if new := [tool for name, tool in catalogue.items() if name not in self._whole]:
            if len(self._whole) + len(new) > len(catalogue) + _MOST_TOOLS_OF_OTHERS:
                return catalogue
            self._whole = Catalogue([*self._whole.values(), *new])
            # Each would keep the index of an earlier whole in use.
            self._in_use.clear()
        return Catalogue(catalogue.values(), self._whole)
