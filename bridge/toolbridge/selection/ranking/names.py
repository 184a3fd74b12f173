"""Finds the names of tools in text."""

import re
from itertools import islice

_MAX_NAME = 64
_MAX_JOINTS = 200

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_CODE_LIKE = re.compile(r"[_.-]|[a-z][A-Z]")
_SET_OFF = re.compile(
    r"""`([\w.-]{1,64})`
    | \b([\w.-]{1,64}) (?: \( | \ (?:tool|function|command)\b )
    | \b(?: use | using | call | run | invoke | via | tool | используй | вызови | використай | виклич | через )
      \ (?=(\w{1,64})\b(?![.-]\w))""",
    re.IGNORECASE | re.VERBOSE,
)


def identifiers(text: str) -> list[str]:
    """What may be a tool's name. A plain word, such as "find", counts only when it is set off as a name."""
    tokens = [token.rstrip(".-") for token in _TOKEN.findall(text)]
    marked = ["".join(groups) for groups in _SET_OFF.findall(text)]
    return list(dict.fromkeys([*(t for t in tokens if len(tokens) == 1 or _CODE_LIKE.search(t)), *marked]))


def public_names(text: str) -> list[str]:
    """What has the form `SERVER__TOOL`. This is quick on a text of any length."""
    joints = islice(re.finditer("__", text), _MAX_JOINTS)
    around = (text[max(joint.start() - _MAX_NAME, 0) : joint.end() + _MAX_NAME] for joint in joints)
    return [name for piece in around for name in identifiers(piece) if "__" in name]
