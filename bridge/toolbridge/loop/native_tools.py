"""Turns the tools that a conversation was told of in full into real definitions, where its provider has a form for it.

Only text is stored, and this is done to each request anew. So the same conversation can go to any model, and
leaving this step out is the whole of falling back. No I/O.
"""

from collections.abc import Callable, Collection

from toolbridge.core.json import Json
from toolbridge.core.tools import READ_RESULT, SEARCH_TOOLS
from toolbridge.dialects import added_tools
from toolbridge.dialects.added_tools import WithTools
from toolbridge.dialects.translation import Translation
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS
from toolbridge.execution.planning import target_of
from toolbridge.memory.transcript import Transcript
from toolbridge.profiles.fitting import fit_definition, fit_name
from toolbridge.profiles.providers import Profile
from toolbridge.selection.presenter import definitions_in, has_definitions, without_definitions


class NativeTools:
    """Rewrites the history of one request, for a profile whose `added_tools` is not `text`."""

    def __init__(
        self,
        translation: Translation,
        profile: Profile,
        sent: Collection[str],
        is_revoked: Callable[[str], bool],
    ) -> None:
        """`sent` has the names of the tools that the request defines in any other way."""
        self._translation = translation
        self._profile = profile
        self._sent = sent
        self._is_revoked = is_revoked
        self._listings: list[str] = []
        self.names: list[str] = []
        """Those that have been given definitions."""

    def added_to(self, items: list[Json], transcript: Transcript) -> WithTools:
        dialect = self._translation.upstream
        # Only the bridge's own words are read. A user or a server could write the like.
        searches = [
            result.text
            for each in transcript.shown_rounds()
            for call in each.calls
            if (result := each.results.get(call.id)) and result.described and target_of(call) == SEARCH_TOOLS
        ]
        self._listings = [*filter(has_definitions, (*transcript.tails, *searches))]
        if self._profile.added_tools == "inline":
            return added_tools.inline(items, dialect, self._take) if self._listings else WithTools(items)
        if SEARCH_TOOLS not in self._sent or READ_RESULT in self._sent:
            return WithTools(items)
        return added_tools.by_reference(
            items, self._take, self._tool(BUILTIN_TOOLS[READ_RESULT].definition())
        )

    def _take(self, text: str) -> tuple[str, list[Json]]:
        listing = next((each for each in self._listings if each in text), "") if has_definitions(text) else ""
        if not listing:
            return text, []
        self._listings.remove(listing)
        described = definitions_in(listing)
        revoked = [*filter(self._is_revoked, described)]
        room = max(self._profile.max_tools - len(self._sent) - len(self.names), 0)
        names = [name for name in described if name not in revoked and self._is_free(name)][:room]
        self.names += names
        rest = text.replace(listing, without_definitions(listing, names, revoked), 1)
        return rest, [self._tool(described[name]) for name in names]

    def _is_free(self, name: str) -> bool:
        return name not in self._sent and name not in self.names and fit_name(name, self._profile) == name

    def _tool(self, definition: Json) -> Json:
        return self._translation.tools([fit_definition(definition, self._profile)], self._profile)[0]
