"""The client's own tools that are kept out of a request and selected like the bridge's. No I/O.

The model reaches them with `call_tool`, and the client is handed an ordinary call.
"""

import re
from functools import partial

from toolbridge.core.caller import Caller
from toolbridge.core.json import dumps
from toolbridge.core.tools import CALL_TOOL, EMPTY_CATALOGUE, SEARCH_TOOLS, Catalogue
from toolbridge.dialects.translation import Translation
from toolbridge.execution.toolbox import Toolbox
from toolbridge.policy.access import is_switched_off
from toolbridge.selection import Selector
from toolbridge.selection.client_tools import joined

# The providers' own searches, and those that Codex and Claude Code run themselves.
_TOOL_SEARCH = re.compile(r"(openrouter:)?tool_search(_tool_\w+)?|ToolSearch")


def deferred_tools(translation: Translation, caller: Caller, selector: Selector) -> Catalogue:
    """The client's tools that selection takes over. It takes none unless they are too many to send."""
    request = translation.request
    if (
        not request.client_tools
        or is_switched_off(caller.options.tools)
        # Each of several replies would need rounds of its own.
        or request.several_replies
        # The bridge's tools of these names give way to the client's, and nothing would lead to the rest.
        or not request.client_tools.isdisjoint((SEARCH_TOOLS, CALL_TOOL))
    ):
        return EMPTY_CATALOGUE
    dialect = request.dialect
    declared = dialect.standing_tools(request)
    theirs = selector.client_catalogues.of(
        dumps((dialect.name, declared)), partial(dialect.functions, declared)
    )
    if selector.fits(theirs):
        return EMPTY_CATALOGUE
    others = request.hosted_tools | request.client_tools.difference(theirs)
    return (
        EMPTY_CATALOGUE if not translation.is_needed and any(map(_TOOL_SEARCH.fullmatch, others)) else theirs
    )


class WithDeferredTools:
    """A toolbox as selection sees it, in which the client's deferred tools stand among the bridge's."""

    def __init__(self, toolbox: Toolbox, deferred: Catalogue) -> None:
        self._toolbox = toolbox
        self._deferred = deferred
        self.caller = toolbox.caller
        self.client_tools = toolbox.client_tools

    @property
    def tools(self) -> Catalogue:
        return joined(self._toolbox.tools, self._deferred)

    @property
    def has_scripts(self) -> bool:
        has_only_theirs = self._deferred and not self._toolbox.tools and self._toolbox.servers_settled
        return self._toolbox.has_scripts and not has_only_theirs

    def is_revoked(self, name: str) -> bool:
        return self._toolbox.is_revoked(name)

    async def wait_briefly(self) -> bool:
        return await self._toolbox.wait_briefly()
