"""Recognises a server entry that is the bridge itself, which must never be loaded as one of its servers."""

import re
from typing import Any

from toolbridge.config.digging import dig, texts_at

BRIDGE = "toolbridge"
"""The name of the bridge's entry in an IDE's file."""

# Covers the script, `python -m`, `uvx toolbridge@1.0` and a line for `sh -c`.
_COMMAND = re.compile(
    r"""(?:^|[\s/\\"'])toolbridge(?:_server|\.exe|[@=\[]\S*)?["']?\s+stdio\b""", re.IGNORECASE
)
_LOCAL_ENDPOINT = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/mcp/?")


def command_line(written: Any) -> list[str]:
    written = dig(written, "transport") if isinstance(dig(written, "transport"), dict) else written
    return texts_at(written, "command") + texts_at(written, "args")


def is_the_bridge(name: str, written: Any) -> bool:
    words = command_line(written)
    urls = [url for key in ("url", "httpUrl", "serverUrl") for url in texts_at(written, key)]
    return bool(_COMMAND.search(" ".join(words))) or (
        name == BRIDGE and any(map(_LOCAL_ENDPOINT.fullmatch, urls + words))
    )
