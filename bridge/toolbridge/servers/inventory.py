"""What a server offers. It is saved, so that the next run can list it before the server is up."""

import logging
import os
import tempfile
from collections import Counter
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ValidationError

from toolbridge.config import ServerEntry
from toolbridge.core.json import Json, digest, dumps
from toolbridge.core.patterns import matcher
from toolbridge.servers.protocol import Feature, Listed

log = logging.getLogger(__name__)

_MAX_FILES = 500


class _Offering(BaseModel):
    capabilities: Json
    instructions: str
    lists: dict[Listed, list[Json]]
    """As the server sent them. Only the tools are sure to be here: the rest are fetched when first wanted."""


class Inventory:
    """It outlasts a crash of the server, so that conversations keep their tools."""

    def __init__(self, entry: ServerEntry, *, recall: bool, save: bool) -> None:
        self._offering = _recall(entry) if recall else None
        self.is_remembered = self._offering is not None
        """Whether all this is from an earlier run."""
        self.tools: list[Json] | None = None
        """Those that the entry includes, with its descriptions."""
        self.tools_digest = ""
        self.changes = Counter[Feature]()
        """How often the prompts and the resources have changed."""
        self._saves = save
        self.present(entry)

    @property
    def capabilities(self) -> Json:
        return self._offering.capabilities if self._offering else {}

    @property
    def instructions(self) -> str:
        return self._offering.instructions if self._offering else ""

    @property
    def lists(self) -> dict[Listed, list[Json]]:
        return self._offering.lists if self._offering else {}

    def present(self, entry: ServerEntry) -> None:
        self._entry = entry
        if self._offering is None:
            return
        included, excluded = matcher(entry.include_tools), matcher(entry.exclude_tools)
        reworded = entry.tool_descriptions
        self.tools = [
            tool | {"description": reworded[name]} if name in reworded else tool
            for tool in self.lists["tools"]
            if included(name := str(tool.get("name"))) and not excluded(name)
        ]
        self.tools_digest = digest(self.tools, entry.prefix)

    def take_tools(self, tools: list[Json], capabilities: Json, instructions: str) -> None:
        self._offering = _Offering(capabilities=capabilities, instructions=instructions, lists=self.lists)
        self.is_remembered = False
        self.take("tools", tools)
        self.present(self._entry)

    def take(self, listed: Listed, items: list[Json]) -> None:
        self.lists[listed] = items
        if self._offering and self._saves:
            _save(self._entry, self._offering)

    def clear(self) -> None:
        self._offering, self.tools, self.tools_digest = None, None, ""


def _recall(entry: ServerEntry) -> _Offering | None:
    try:
        offering = _Offering.model_validate_json(_path(entry).read_bytes())
    except (OSError, ValidationError):
        return None
    return offering if "tools" in offering.lists else None


def _save(entry: ServerEntry, offering: _Offering) -> None:
    path, content = _path(entry), dumps(dict(offering))
    try:
        if path.exists() and path.read_bytes() == content:
            path.touch()
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Several bridges may start at once, and none may read half a file.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(path)
        for unused in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MAX_FILES]:
            unused.unlink()
    except OSError as error:
        log.debug("a server's lists could not be saved: %s", error)


def _path(entry: ServerEntry) -> Path:
    # `node server.js` is another server in each project, and `npx some-server` the same in all.
    relative = (word for word in (entry.command or "", *entry.args) if not Path(word).is_absolute())
    is_local = any(map(os.path.exists, relative))
    folder = entry.cwd or (Path.cwd() if is_local else "")
    name = digest(entry.command, entry.args, entry.env, str(folder), entry.url, entry.headers)
    return platformdirs.user_state_path("toolbridge", appauthor=False) / "servers" / f"{name}.json"
