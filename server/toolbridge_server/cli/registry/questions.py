"""Asks the user for what a server of the registry needs, and keeps the secrets among it out of the config."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from toolbridge.config import keychain
from toolbridge.config.documents import user_config_folder
from toolbridge.core.errors import ConfigError
from toolbridge_server.cli.ides.editing import write_privately
from toolbridge_server.cli.registry.description import Input
from toolbridge_server.cli.terminal import answer_to


class Questions:
    """The questions about one server. Secrets stay in memory until `store_secrets`."""

    def __init__(self, server: str, *, may_use_keyring: bool) -> None:
        self._server = server
        self._may_use_keyring = may_use_keyring
        self._secrets: dict[str, str] = {}
        self._stored: list[str] = []
        """Those that `store_secrets` added. The others were there before, for another config."""

    def ask(self, wanted: Input, label: str, *, is_needed: bool = False) -> str | None:
        """Only secrets and what is required or needed are asked for. The server has its own defaults for the rest."""
        if not (wanted.is_required or wanted.is_secret or is_needed):
            return wanted.default
        notes = [
            wanted.description,
            f"One of {', '.join(wanted.choices)}." if wanted.choices else "",
            f"Default: {wanted.default}." if wanted.default else "",
            "" if wanted.default or wanted.is_required else "May be left empty.",
        ]
        about = " ".join(filter(None, notes))
        answer = (
            answer_to(f"{label}{about and f' ({about})'}: ", is_secret=wanted.is_secret) or wanted.default
        )
        if not answer and wanted.is_required:
            raise ConfigError(f"the server needs {label}, so nothing was added")
        if answer and wanted.choices and answer not in wanted.choices:
            raise ConfigError(f"{label} must be one of {', '.join(wanted.choices)}")
        return (
            str(Path(answer).expanduser().absolute())
            if answer and wanted.format == "filepath"
            else answer or None
        )

    def keep_secret(self, label: str, value: str) -> str:
        """The placeholder that will give `value`."""
        name = next(
            each for each in keychain.names_for(self._server, label) if self._held(each) in (None, value)
        )
        self._secrets[name] = value
        return keychain.placeholder(name) if self._has_keyring else f"${{file:{_file_for(name)}}}"

    def store_secrets(self) -> Iterator[str]:
        """Says where each went."""
        for name, value in self._secrets.items():
            if self._in_store(name) is None:
                self._stored.append(name)
            if self._has_keyring:
                keychain.store(name, value)
                yield f"{name} is in your keyring."
            else:
                write_privately(_file_for(name), value)
                yield f"No keyring can be used here, so the secret is in {_file_for(name)}, which only you may read."

    def take_back_secrets(self) -> Iterator[str]:
        """For a server that was not added after all. Says what became of each."""
        for name in filter(self._in_store, self._stored):
            if self._has_keyring:
                keychain.delete(name)
            else:
                _file_for(name).unlink()
            yield f"The secret {name} was deleted again."

    @cached_property
    def _has_keyring(self) -> bool:
        return self._may_use_keyring and keychain.is_available()

    def _held(self, name: str) -> str | None:
        """Another config's server may have the same name, and must keep its secret."""
        return self._secrets[name] if name in self._secrets else self._in_store(name)

    def _in_store(self, name: str) -> str | None:
        if self._has_keyring:
            return keychain.look_up(name)
        return _file_for(name).read_text("utf-8") if _file_for(name).exists() else None


def _file_for(name: str) -> Path:
    return user_config_folder() / "secrets" / name
