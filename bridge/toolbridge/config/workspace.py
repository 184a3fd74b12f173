"""Which folder the IDE has open. It fills in `${workspaceFolder}` and picks among a config's `projects`."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from toolbridge.config.documents import list_at, texts_at

WORKSPACE = "TOOLBRIDGE_WORKSPACE"


def current_workspace() -> Path:
    return _named() or Path.cwd()


def is_no_folder(workspace: Path) -> bool:
    """Desktop apps start their servers in `/`, and a file server must not be handed that as its folder."""
    return workspace == workspace.parent


def needs_roots() -> bool:
    """Whether only the client's roots can tell. VS Code starts a user-wide server in the home folder."""
    return _named() is None and (is_no_folder(Path.cwd()) or Path.cwd() == Path.home().resolve())


def workspace_in(reply: Any) -> Path:
    """The first folder in a reply to `roots/list`, or one that `is_no_folder`."""
    from urllib.request import url2pathname

    uris = [uri for root in list_at(reply, "roots") for uri in texts_at(root, "uri")]
    local = [uri for uri in uris if uri.startswith("file:///") and "%00" not in uri and "\0" not in uri]
    return Path(url2pathname(urlsplit(local[0]).path) if local else Path.cwd().anchor).absolute()


def _named() -> Path | None:
    named = os.environ.get(WORKSPACE, "")
    # An editor with no folder open passes its own placeholder on as it stands.
    return Path(named).absolute() if named and "${" not in named else None
