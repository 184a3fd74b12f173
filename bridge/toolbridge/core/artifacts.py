"""The id and the address of an artifact: a file from a tool's result, which the bridge keeps for its user."""

import secrets

ROUTE = "/v1/artifacts/"
ID_PATTERN = "tbfile_[0-9a-f]{40}"


def new_artifact_id() -> str:
    return f"tbfile_{secrets.token_hex(20)}"
