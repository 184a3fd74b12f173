"""A catalogue's tools by server, worked out once."""

from weakref import WeakKeyDictionary

from toolbridge.core.tools import Catalogue, Tool

_groups: WeakKeyDictionary[Catalogue, dict[str, list[Tool]]] = WeakKeyDictionary()


def by_server(tools: Catalogue) -> dict[str, list[Tool]]:
    if tools not in _groups:
        groups = _groups[tools] = {}
        for tool in tools.values():
            groups.setdefault(tool.server, []).append(tool)
    return _groups[tools]
