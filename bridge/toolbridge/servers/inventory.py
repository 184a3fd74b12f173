"""What a server offers. It is saved, so that the next run can list it before the server is up."""

import logging
import os
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from toolbridge.config import ServerEntry
from toolbridge.config.documents import user_state_folder
from toolbridge.core.json import Json, digest, dumps
from toolbridge.servers.cycles import CONFIGS_ABOVE
from toolbridge.servers.protocol import Feature, Listed

log = logging.getLogger(__name__)

_MAX_FILES = 500
_MAX_FOLDER_BYTES = 256 * 2**20


class Snapshot(BaseModel):
    """All that a server offers. These fields are part of the store's format."""

    capabilities: Json
    instructions: str
    lists: dict[Listed, list[Json]]
    """As the server sent them. Only the tools are sure to be here: the rest are fetched when first wanted."""


class Inventory:
    """A server's tools, prompts and resources. It outlasts a crash, so that conversations keep their tools."""

    def __init__(self, entry: ServerEntry, *, load: bool, save: bool, known: Snapshot | None = None) -> None:
        self.snapshot = (
            _load(entry) if load else known and known.model_copy(update={"lists": dict(known.lists)})
        )
        self._fingerprint = ""
        self.is_remembered = self.snapshot is not None
        """Whether all this is from an earlier run or connection."""
        self.tools: list[Json] | None = None
        """Those that the entry includes, with its descriptions."""
        self.tools_digest = ""
        self.changes = Counter[Feature]()
        """How often the prompts and the resources have changed."""
        self._saves = save
        self.apply_entry(entry)

    @property
    def capabilities(self) -> Json:
        return self.snapshot.capabilities if self.snapshot else {}

    @property
    def instructions(self) -> str:
        return self.snapshot.instructions if self.snapshot else ""

    @property
    def lists(self) -> dict[Listed, list[Json]]:
        return self.snapshot.lists if self.snapshot else {}

    @property
    def fingerprint(self) -> str:
        """Equal for equal snapshots."""
        self._fingerprint = self._fingerprint or digest(self.capabilities, self.instructions, self.lists)
        return self._fingerprint

    @property
    def age_s(self) -> float:
        """How long ago the saved lists were last had from the server."""
        with suppress(OSError):
            return time.time() - _path(self._entry).stat().st_mtime if self._saves else 0
        return 0

    def apply_entry(self, entry: ServerEntry) -> None:
        """Filter and reword the tools as `entry` says."""
        self._entry = entry
        if self.snapshot is None:
            return
        reworded = entry.tool_descriptions
        self.tools = [
            tool | {"description": reworded[name]} if name in reworded else tool
            for tool in self.lists["tools"]
            if entry.includes(name := str(tool.get("name")))
        ]
        self.tools_digest = digest(self.tools, entry.prefix)

    def set_tools(self, tools: list[Json], capabilities: Json, instructions: str) -> None:
        self.snapshot = Snapshot(capabilities=capabilities, instructions=instructions, lists=self.lists)
        self.is_remembered = False
        self.set_list("tools", tools)
        self.apply_entry(self._entry)

    def set_list(self, listed: Listed, items: list[Json]) -> None:
        self.lists[listed], self._fingerprint = items, ""
        self.save()

    def save(self) -> None:
        if self.snapshot and self._saves:
            save_state_file(_path(self._entry), dumps(dict(self.snapshot)))

    def mark_wanted(self, listed: Listed) -> None:
        """Clients are told of changes only to lists that are here, so add an empty one until it is fetched."""
        self.lists.setdefault(listed, [])
        self._fingerprint = ""

    def count_change(self, feature: Feature) -> None:
        self.changes[feature] += 1

    def clear(self) -> None:
        self.snapshot, self.tools, self.tools_digest, self._fingerprint = None, None, "", ""


def _load(entry: ServerEntry) -> Snapshot | None:
    try:
        snapshot = Snapshot.model_validate_json(_path(entry).read_bytes())
    except (OSError, ValidationError):
        return None
    return snapshot if "tools" in snapshot.lists else None


def save_state_file(path: Path, content: bytes) -> None:
    """Write a file that can be done without, in a folder of such files that is kept from growing."""
    try:
        if path.exists() and path.read_bytes() == content:
            path.touch()
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Several bridges may start at once, and none may read half a file.
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        Path(draft.name).replace(path)
        _drop_least_used(path.parent)
    except OSError as error:
        log.debug("a server's lists could not be saved: %s", error)


def _drop_least_used(folder: Path) -> None:
    size = 0
    for count, file in enumerate(sorted(folder.iterdir(), key=os.path.getmtime, reverse=True), 1):
        size += file.stat().st_size
        if count > _MAX_FILES or size > _MAX_FOLDER_BYTES:
            file.unlink()


def _path(entry: ServerEntry) -> Path:
    # `node server.js` is another server in each project, and `npx some-server` the same in all.
    relative = (word for word in (entry.command or "", *entry.args) if not Path(word).is_absolute())
    is_local = any(map(os.path.exists, relative))
    folder = entry.cwd or (Path.cwd() if is_local else "")
    # It is the same server whichever bridge started it.
    env = {name: value for name, value in entry.env.items() if name != CONFIGS_ABOVE}
    name = digest(entry.command, entry.args, env, str(folder), entry.url, entry.headers)
    return user_state_folder() / "servers" / f"{name}.json"
