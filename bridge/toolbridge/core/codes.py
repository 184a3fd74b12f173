"""The secrets that are for a user alone: approval codes, the codes of sign-in links, and the ids of artifacts.

Each is known on sight, with no look-up, so it can be blanked wherever it turns up. A model that saw one could pass it
on or get it said, and so could whoever reads the history or a log.
"""

import re
import secrets
import zlib

from toolbridge.core import artifacts, sign_in

_LETTERS = "23456789abcdefghijkmnpqrstuvwxyz"
APPROVAL_CODE = f"tb[{_LETTERS}]{{12}}"
"""Its last letters are a checksum, which tells it from a word."""

_APPROVAL_CODE = re.compile(APPROVAL_CODE.encode())
_SIGN_IN_CODE = re.compile(sign_in.CODE_PATTERN.encode())
_ARTIFACT_ID = re.compile(artifacts.ID_PATTERN.encode())
_ANY = re.compile(f"{APPROVAL_CODE}|{sign_in.CODE_PATTERN}|{artifacts.ID_PATTERN}".encode())


def new_approval_code() -> str:
    return _with_checksum("tb" + "".join(secrets.choice(_LETTERS) for _ in range(8)))


def is_approval_code(code: str) -> bool:
    return code == _with_checksum(code[:10])


def without_codes(payload: bytes) -> bytes:
    """`payload` with all three kinds blanked."""

    def blank(found: re.Match[bytes]) -> bytes:
        return b"[code]" if is_approval_code(found[0].decode()) else found[0]

    # Few requests have any, and one pass over a long history shows that.
    if not _ANY.search(payload):
        return payload
    payload = _SIGN_IN_CODE.sub(b"[code]", _APPROVAL_CODE.sub(blank, payload))
    return _ARTIFACT_ID.sub(b"[file]", payload)


def text_without_codes(text: str) -> str:
    if "tb" not in text:
        return text
    return without_codes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def _with_checksum(start: str) -> str:
    checksum = zlib.crc32(start.encode())
    return start + "".join(_LETTERS[(checksum >> shift) & 31] for shift in (0, 5, 10, 15))
