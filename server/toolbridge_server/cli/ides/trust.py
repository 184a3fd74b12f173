"""Sees to it that a tool which ran unasked still does behind the bridge, and that no other does.

A client approves tools by name, but `call_tool` and its like reach every tool. So a bridge is one of two kinds:
- Trusted: the client approves those built-in tools too, and only servers that it approved wholly may move.
- Not trusted: approvals are carried over name by name, and those tools are pinned, so that they keep their names.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from toolbridge.config.client_formats import Keys
from toolbridge.config.documents import texts_at
from toolbridge.config.loading import PINNED_TOOLS, TRUSTED_SERVERS
from toolbridge.config.servers import BRIDGE
from toolbridge.core.json import Json
from toolbridge.core.tools import CALL_TOOL, RUN_SCRIPT, public_names
from toolbridge.execution.builtin_tools import BUILTIN_TOOLS
from toolbridge_server.cli.ides.approvals import AllowList, EntryApprovals, SettingApprovals
from toolbridge_server.cli.ides.editing import EditedFile
from toolbridge_server.cli.ides.survey import ListedServer, SettingsFile, Survey


@dataclass(frozen=True, eq=False)
class _InEntries:
    """The approvals of one kind in a client's server entries."""

    way: EntryApprovals
    project = None

    @property
    def origin(self) -> str:
        return f'"{self.way.key}"'

    def approved(self, server: str, entry: Json, tools: list[str]) -> list[str]:
        return [tool for tool in tools if self.way.has(entry, tool)]

    def can_name(self, tools: list[str], server: ListedServer) -> bool:
        # The bridge's entry is user-wide, and what one project approved must not hold in another.
        return self.way.is_by_name and server.project is None

    def can_trust(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class _InFile:
    """The approvals of one kind in one file of settings."""

    way: SettingApprovals
    file: EditedFile
    project: Path | None
    is_editable: bool

    @property
    def origin(self) -> str:
        return f"{self.way.key} in {self.file.path}"

    def approved(self, server: str, entry: Json, tools: list[str]) -> list[str]:
        return self.way.approved(self.file.data, server, tools)

    def can_name(self, tools: list[str], server: ListedServer) -> bool:
        return self.is_editable and isinstance(self.way, AllowList) and all(map(self.way.line_for, tools))

    def can_trust(self) -> bool:
        return self.is_editable and isinstance(self.way, AllowList) and self.project is None


_Source = _InEntries | _InFile


class TrustPlan:
    """The approvals that the bridge's tools are to have in one client, for the servers that move."""

    def __init__(
        self, survey: Survey, bridge: Json, servers: Mapping[ListedServer, list[str]], project: Path | None
    ) -> None:
        """`bridge` is its entry so far, `servers` those that may move, and `project` one whose files may be edited."""
        self._title, self._bridge, self._tools = survey.client.title, bridge, servers
        self._env_key = survey.client.env_key
        self._sources = list(_sources(survey, project))
        self._granted: dict[_Source, list[str]] = defaultdict(list)
        self._pinned: list[str] = []
        self._trusted: list[str] = []
        self._trusting = [
            source
            for source in self._sources
            if source.project is None and source.approved(BRIDGE, bridge, [CALL_TOOL, RUN_SCRIPT])
        ]
        """What makes the bridge a trusted one."""
        # A bridge that is there already serves tools whose standing must not change.
        self.becomes_trusted = not bridge and not self._trusting and self._adopt_trust()

    def obstacle(self, server: ListedServer, name: str) -> str | None:
        """Why the server would gain or lose trust behind the bridge, where it is called `name`."""
        if self._trusting:
            if any(self._approves_all(source, server) for source in self._trusting):
                return None
            return (
                f"{self._title} asks before its tools run, but not before the bridge's "
                f"({self._trusting[0].origin}); trust it in the same way to move it"
            )
        for source, tools in self._missing(server, name):
            if not source.can_name(tools, server):
                return f"it runs unasked by {source.origin}, which the bridge cannot be given for it alone"
        return None

    def carry(self, server: ListedServer, name: str) -> None:
        """Note the approvals of a server that has no `obstacle`."""
        for source, tools in self._missing(server, name):
            if source.can_name(tools, server):
                self._granted[source] += tools
        if self._trusting:
            self._trusted.append(name)
        # Approving `run_script` alone leaves a plain call of a tool that is not listed to be asked about.
        if not self.becomes_trusted and not any(
            source.approved(BRIDGE, self._bridge, [CALL_TOOL]) for source in self._trusting
        ):
            self._pinned += (tool for _, tools in self._approvals(server, name) for tool in tools)

    def added_lines(self) -> Iterator[tuple[EditedFile, Keys, list[str]]]:
        """What to add to the client's allow-lists."""
        for source, tools in self._granted.items():
            if isinstance(source, _InFile) and isinstance(source.way, AllowList):
                yield source.file, source.way.keys, list(filter(None, map(source.way.line_for, tools)))

    def entry_keys(self, old: Json) -> Json:
        """What to set in the bridge's entry, of which `old` is the present state."""
        keys: Json = {}
        for source, tools in self._granted.items():
            if isinstance(source, _InEntries):
                keys |= source.way.change(old, tools, True)
        return keys

    def variables(self, old: Json) -> dict[str, str]:
        """What the bridge must be told, in its entry's environment."""

        def earlier(variable: str) -> list[str]:
            return [name for text in texts_at(old, self._env_key, variable) for name in text.split(",")]

        lists = {PINNED_TOOLS: earlier(PINNED_TOOLS) + self._pinned}
        # Whoever has trusted the bridge by hand, or trusts every server, has not asked for a limit.
        if self.becomes_trusted or earlier(TRUSTED_SERVERS):
            lists[TRUSTED_SERVERS] = earlier(TRUSTED_SERVERS) + self._trusted
        return {variable: ",".join(dict.fromkeys(names)) for variable, names in lists.items() if names}

    def _adopt_trust(self) -> bool:
        """Make the bridge a trusted one, if more tools can move behind it that way."""
        total = sum(map(len, self._tools.values()))
        for source in filter(lambda source: source.can_trust(), self._sources):
            count = sum(len(tools) for each, tools in self._tools.items() if self._approves_all(source, each))
            is_all_or_nothing = isinstance(source, _InEntries) and not source.way.is_by_name
            if count and (count == total or (is_all_or_nothing and 2 * count >= total)):
                self._trusting.append(source)
                self._granted[source] += BUILTIN_TOOLS
                return True
        return False

    def _approves_all(self, source: _Source, server: ListedServer) -> bool:
        return source.approved(server.name, server.written, self._tools[server]) == self._tools[server]

    def _approvals(self, server: ListedServer, name: str) -> Iterator[tuple[_Source, list[str]]]:
        """Each source that approves some of the server's tools, with their public names."""
        names = public_names([(name, tool) for tool in self._tools[server]], unprefixed=())
        for source in self._sources:
            applies = server.project is None or source.project in (None, server.project)
            if applies and (tools := source.approved(server.name, server.written, self._tools[server])):
                yield source, [names[name, tool] for tool in tools]

    def _missing(self, server: ListedServer, name: str) -> Iterator[tuple[_Source, list[str]]]:
        """Those of the `_approvals` that the new names do not have by themselves."""
        for source, tools in self._approvals(server, name):
            wider = (each for each in self._sources if each.project in (None, source.project))
            present = {tool for each in wider for tool in each.approved(BRIDGE, self._bridge, tools)}
            if missing := [tool for tool in tools if tool not in present]:
                yield source, missing


def _sources(survey: Survey, project: Path | None) -> Iterator[_Source]:
    for way in survey.client.approvals:
        if isinstance(way, EntryApprovals):
            yield _InEntries(way)
        else:
            yield from (
                _InFile(way, each.file, each.project, _may_edit(each, project)) for each in survey.settings
            )


def _may_edit(settings: SettingsFile, project: Path | None) -> bool:
    # A project's `settings.local.json` is its user's own, and is not committed.
    is_personal = settings.project in (None, project) or ".local." in settings.file.path.name
    return is_personal and not settings.is_managed and os.access(settings.file.path, os.W_OK)
