"""Gives a server that comes back the approvals that it has behind the bridge by now.

Its own approvals were left standing, so without this `--undo` would revive those that the user has withdrawn since.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from toolbridge.config.documents import list_at, texts_at
from toolbridge.config.loading import TRUSTED_SERVERS
from toolbridge.config.servers import BRIDGE
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge.core.tools import public_names
from toolbridge_server.cli.ides.approvals import AllowList, EntryApprovals
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.editing import EditedFile, write_privately


class Listed(BaseModel):
    """The tools of one server that one allow-list approves, under their names behind the bridge."""

    path: Path
    key: str
    tools: list[str]


class BridgedApprovals:
    """What a client approves of one server behind the bridge. Tools go by the server's own names."""

    def __init__(self, client: Client, bridge: Json, name: str, tools: list[str]) -> None:
        """`bridge` is the bridge's entry, and `name` the server's in the user's config."""
        self._client, self._bridge = client, bridge
        names = public_names([(name, tool) for tool in tools], unprefixed=())
        self._names = {tool: public for (_, tool), public in names.items()}
        trusted = "".join(texts_at(bridge, client.env_key, TRUSTED_SERVERS))
        # The bridge itself asks about a server that is missing there.
        self._possible = {} if trusted and name not in trusted.split(",") else self._names

    def in_entry(self) -> dict[str, list[str]]:
        """By the key in the bridge's entry."""
        return {
            way.key: [tool for tool, public in self._possible.items() if way.has(self._bridge, public)]
            for way in self._client.approvals
            if isinstance(way, EntryApprovals)
        }

    def in_lists(self, files: Iterable[EditedFile]) -> list[Listed]:
        return [
            Listed(path=file.path, key=way.key, tools=self._in_list(file, way))
            for file in files
            for way in self._client.approvals
            if isinstance(way, AllowList)
        ]

    def update_entry(self, entry: Json, then: dict[str, list[str]]) -> Json:
        """The server's own `entry`, with what has changed since `in_entry` gave `then`."""
        now = self.in_entry()
        for way in self._client.approvals:
            if isinstance(way, EntryApprovals) and way.key in then:
                for tool in self._names:
                    if (is_approved := tool in now[way.key]) != (tool in then[way.key]):
                        entry = entry | way.change(entry, [tool], is_approved)
        return entry

    def update_lists(self, server: str, then: list[Listed], paths: Iterable[Path]) -> Iterator[str]:
        """Save under the name `server` what has changed since `in_lists` gave `then`, and say what that was."""
        paths = dict.fromkeys([*(each.path for each in then), *paths])
        files = [EditedFile.open(path, check=False) for path in paths]
        earlier = {(each.path, each.key): each.tools for each in then}
        lists = [
            (file, way, earlier.get((file.path, way.key), []), self._in_list(file, way))
            for file in files
            for way in self._client.approvals
            if isinstance(way, AllowList)
        ]
        # One line for the new name may have stood for lines in several files.
        lost = {tool for _, _, before, now in lists for tool in before if tool not in now}
        for file, way, before, now in lists:
            yield from self._withdraw(file, way, server, lost - set(now))
            yield from self._give(file, way, server, [tool for tool in now if tool not in before])
        for file in (file for file in files if file.is_changed):
            try:
                write_privately(file.path, file.rebased().content, keep_mode=True)
            except ConfigError as error:
                yield f"Warning: {error}; change the approvals of {server} there by hand"

    def _in_list(self, file: EditedFile, way: AllowList) -> list[str]:
        approved = way.approved(file.data, BRIDGE, self._possible.values())
        return [tool for tool, public in self._possible.items() if public in approved]

    def _withdraw(self, file: EditedFile, way: AllowList, server: str, tools: set[str]) -> Iterator[str]:
        for line in texts_at(file.data, *way.keys):
            covered = way.approved(way.holding(line), server, self._names)
            if not (names := ", ".join(tool for tool in covered if tool in tools)):
                continue
            if any(way.approved(way.holding(line), other, covered) for other in (f"{server}x", f"x{server}")):
                yield f'Warning: "{line}" in {file.path} still approves {names} of {server}; narrow it by hand'
            else:
                _swap(
                    file, way, [line], [way.line_for(tool, server) for tool in covered if tool not in tools]
                )
                yield f"{server} asks again before {names}, as it did behind the bridge ({file.path})"

    def _give(self, file: EditedFile, way: AllowList, server: str, tools: list[str]) -> Iterator[str]:
        if tools:
            missing = [tool for tool in tools if not way.approved(file.data, server, [tool])]
            bridged = [way.line_for(self._names[tool]) for tool in tools]
            _swap(file, way, bridged, [way.line_for(tool, server) for tool in missing])
            yield f"{server} runs {', '.join(tools)} unasked, as it did behind the bridge ({file.path})"


def _swap(file: EditedFile, way: AllowList, old: list[str | None], new: list[str | None]) -> None:
    kept = [line for line in list_at(file.data, *way.keys) if line not in old]
    file.update(way.keys[:-1], {way.keys[-1]: kept})
    file.extend(way.keys, list(filter(None, new)))
