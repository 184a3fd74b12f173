"""A keyring in a file, which `keyring` loads in place of the system's. No test touches a real one."""

import json
import os
from pathlib import Path

from keyring.backend import KeyringBackend

NO_KEYRING = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}


def keyring_at(path):
    """The variables that make a process use it."""
    return {
        "PYTHON_KEYRING_BACKEND": "keyring_backend.FileKeyring",
        "PYTHONPATH": str(Path(__file__).parent),
        "TEST_KEYRING": str(path),
    }


class FileKeyring(KeyringBackend):
    priority = 0

    def get_password(self, service, username):
        return self._read().get(username)

    def set_password(self, service, username, password):
        self._write(self._read() | {username: password})

    def delete_password(self, service, username):
        self._write({name: value for name, value in self._read().items() if name != username})

    def _read(self):
        path = Path(os.environ["TEST_KEYRING"])
        return json.loads(path.read_text()) if path.exists() else {}

    def _write(self, secrets):
        Path(os.environ["TEST_KEYRING"]).write_text(json.dumps(secrets))
