"""What makes a `per_user` server one user's: their id in its entry, and the tool that stands in for a list."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from toolbridge.config import ServerEntry
from toolbridge.config.model import USER_ID
from toolbridge.config.respelling import map_text
from toolbridge.core.caller import Identity
from toolbridge.core.json import Json, digest
from toolbridge.core.sign_in import META_SIGN_IN, SIGN_IN

NOBODY = "nobody"
"""The id with which the bridge asks for the list that users start with. Every user's id has a hyphen."""
NO_USER = (
    "it serves each user separately, and this request names none. "
    "The client must send the user's token, or their name in the X-Toolbridge-User header"
)

_MOST_OF_NAME = 24


def user_id(identity: Identity) -> str:
    """The value of `${user.id}`. Operators name folders by it, so it must never change.

    The name is there to be recognised, and the digest tells callers apart, in lower case for disks that ignore case.
    """
    name = "-".join(re.findall("[a-z0-9]+", (identity.user or "").lower()))[:_MOST_OF_NAME].rstrip("-")
    return f"{name or 'user'}-{digest(identity.key, identity.issuer, identity.user)}"


def filled_in(entry: ServerEntry, user: str) -> ServerEntry:
    """`entry` with the id `user` for `${user.id}`."""

    def fill(value: Any) -> Any:
        return map_text(value, lambda text: text.replace(USER_ID, user))

    fields = {name: fill(getattr(entry, name)) for name in ("command", "env", "url", "headers")}
    cwd = entry.cwd and Path(fill(str(entry.cwd)))
    return entry.model_copy(update=fields | {"args": tuple(fill(entry.args)), "cwd": cwd})


def make_folders(entry: ServerEntry, user: str) -> None:
    """Nobody can make a user's folder before their first call, and file servers refuse one that is missing."""
    for word in (*entry.args, str(entry.cwd or "")):
        if (path := Path(word)).is_absolute() and path.name == USER_ID:
            # The server says better what is wrong with a folder that cannot be made.
            with suppress(OSError):
                path.with_name(user).mkdir(mode=0o700)


def sign_in_listing(server: str) -> Json:
    return {
        "name": SIGN_IN,
        "description": f"Connect the user's own {server} account, which makes the tools of {server} available. "
        f"Call this first for anything that needs {server}.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True},
        "_meta": {META_SIGN_IN: True},
    }
