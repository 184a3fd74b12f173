"""The words of a user's sign-in to a server that all layers share: its tool, and its link."""

import secrets
from dataclasses import dataclass

from toolbridge.core.tools import Tool

SIGN_IN = "sign_in"
"""The one tool of a server that has given a caller no list yet. The bridge answers it."""
META_SIGN_IN = "toolbridge/signIn"

SIGN_IN_PATH = "/oauth/sign-in"
CODE_PATTERN = "tb-signin-[0-9a-f]{40}"
"""What makes a link a secret. It is known on sight, wherever it turns up."""


@dataclass(frozen=True, slots=True)
class SignInLink:
    """Where a user connects their own account to a server. It is for that user alone, and never for a model."""

    server: str
    url: str
    expires_in_s: int


def new_sign_in_code() -> str:
    return f"tb-signin-{secrets.token_hex(20)}"


def is_sign_in(tool: Tool) -> bool:
    return tool.tool == SIGN_IN and tool.listing.get("_meta") == {META_SIGN_IN: True}
