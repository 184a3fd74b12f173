"""The id and the address of an artifact: a file from a tool's result, which the bridge keeps for its user."""

import re
import secrets

ROUTE = "/v1/artifacts/"
ID_PATTERN = "tbfile_[0-9a-f]{40}"
_ID_IN_REQUEST = re.compile(ID_PATTERN.encode())


def new_artifact_id() -> str:
    return f"tbfile_{secrets.token_hex(20)}"


def without_artifact_ids(payload: bytes) -> bytes:
    """An upstream request with every id blanked. An id alone opens its file, and a model could pass it on."""
    return _ID_IN_REQUEST.sub(b"[file]", payload) if b"tbfile_" in payload else payload
