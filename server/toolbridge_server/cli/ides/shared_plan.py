"""`connect --url`: gives a client an entry for a bridge that runs elsewhere. The client's own servers stay."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from toolbridge.config import ServerEntry
from toolbridge.config.loading import MASTER_KEY
from toolbridge.config.servers import BRIDGE
from toolbridge.core.errors import ConfigError
from toolbridge.core.json import Json
from toolbridge_server.cli.ides.bridge_entry import entry_in, remote_entry
from toolbridge_server.cli.ides.clients import Client
from toolbridge_server.cli.ides.editing import EditedFile, refuse_read_only
from toolbridge_server.cli.ides.rule_migration import refuse_if_ruled_out
from toolbridge_server.cli.ides.survey import Survey
from toolbridge_server.cli.ides.undo import UndoLog
from toolbridge_server.cli.probing import list_tools


class SharedPlan:
    """The edit that points one client at a shared bridge. Only `save` writes."""

    def __init__(self, client: Client, url: str) -> None:
        survey = Survey(client)
        refuse_if_ruled_out(survey)
        self._undo_log = UndoLog(client)
        self.url = _endpoint(url)
        self.key = os.environ.get(MASTER_KEY, "").strip() or None
        self.entries: dict[EditedFile, Json] = {}
        """The files that change, each with the keys that are set in its entry, fit to be shown."""
        for file in survey.entry_files:
            own, old = client.for_file(file.path), entry_in(file, client)
            new = remote_entry(own, self.url, self.key)
            if old and not (own.url_key in old and self._undo_log.has_written(file.path, old)):
                if old.get(own.url_key) == self.url:
                    continue
                raise ConfigError(
                    f'{file.path}: has an entry named "{BRIDGE}" already; remove it first, '
                    f"with `toolbridge connect {client.name} --undo` if that is how it came"
                )
            # What the user has added, such as a key or trust, was meant for the bridge at the old address.
            file.update(own.format.section, {BRIDGE: old | new if old.get(own.url_key) == self.url else new})
            if file.is_changed:
                is_secret = self.key and not client.fills_in_headers
                self.entries[file] = new | {"headers": {"Authorization": "Bearer …"}} if is_secret else new

    async def problem(self) -> str | None:
        """Why the bridge gives no tools from here. The client may still get them, by signing in."""
        key = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        try:
            entry = ServerEntry(url=self.url, type="http", headers=key, oauth=False, start_timeout_s=10)
        except ValidationError:
            raise ConfigError(f"{MASTER_KEY}: must be one line of ASCII text") from None
        tools = (await list_tools({BRIDGE: entry}))[BRIDGE]
        return tools if isinstance(tools, str) else None

    def save(self) -> list[Path]:
        """Returns the backups."""
        for file in self.entries:
            refuse_read_only(file.path)
        return list(filter(None, [self._undo_log.save(file) for file in self.entries]))


def _endpoint(url: str) -> str:
    """People also give the bridge's own address, or the base URL of its sidecar."""
    try:
        parts = urlsplit(ServerEntry(url=url).url or "")
    except ValueError:
        raise ConfigError("--url: write a URL that starts with http:// or https://") from None
    if parts.username or parts.password:
        raise ConfigError(f"--url: must hold no password; set {MASTER_KEY} to your key instead")
    path = parts.path.rstrip("/")
    return parts._replace(path=path.removesuffix("/v1") + "/mcp" if path in ("", "/v1") else path).geturl()
