"""Tools that another tool of the same server depends on, as far as its own text tells."""

from collections import defaultdict
from collections.abc import Sequence

from toolbridge.core.tools import Tool
from toolbridge.selection.ranking.documents import Document
from toolbridge.selection.ranking.names import identifiers
from toolbridge.selection.ranking.terms import terms

_MAX_COMPANIONS = 2
_PROVIDING = frozenset(terms("get list find search resolve lookup"))


class Companions:
    def __init__(self, tools: Sequence[Tool], documents: Sequence[Document]) -> None:
        named = {(tool.server, tool.tool): place for place, tool in enumerate(tools)}
        # `get_user_id` provides a "user", unless it needs one itself.
        providers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for place, (tool, document) in enumerate(zip(tools, documents, strict=True)):
            match terms(document.name):
                case [verb, thing, *_] if verb in _PROVIDING and thing not in terms(document.required):
                    providers[tool.server, thing].append(place)
        self._found: list[list[int]] = []
        for place, (tool, document) in enumerate(zip(tools, documents, strict=True)):
            mentions = identifiers(f"{document.description} {document.parameters}")
            found = [named[tool.server, name] for name in mentions if (tool.server, name) in named]
            for thing in terms(document.required):
                # A word that leads to many tools leads to none in particular.
                if len(providing := providers.get((tool.server, thing), [])) == 1:
                    found += providing
            self._found.append([other for other in dict.fromkeys(found) if other != place][:_MAX_COMPANIONS])

    def of(self, place: int) -> list[int]:
        """The tools that its text names, then those that provide what it requires."""
        return self._found[place]
