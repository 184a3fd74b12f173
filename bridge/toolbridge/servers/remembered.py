"""What each server offered when it last ran, so that it can be listed before it is up."""

import logging
import os
import tempfile
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ValidationError

from toolbridge.config import ServerEntry
from toolbridge.servers.protocol import Listed
from toolbridge.wire import Json, digest, dumps

log = logging.getLogger(__name__)

_MAX_FILES = 500


class Offering(BaseModel):
    capabilities: Json
    instructions: str
    lists: dict[Listed, list[Json]]
    """As the server sent them. Only the tools are sure to be here: the rest are fetched when first wanted."""


def recall(entry: ServerEntry) -> Offering | None:
    try:
        offering = Offering.model_validate_json(_path(entry).read_bytes())
    except (OSError, ValidationError):
        return None
    return offering if "tools" in offering.lists else None


def remember(entry: ServerEntry, offering: Offering) -> None:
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
