"""Values that a request spells out. A model sees only odd word pieces in them, so their kind is said in words."""

import re

_KINDS = {
    "email": r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+",
    "url": r"\bhttps?://\S+|\bwww\.\S+|(?<![\w@.-])[\w.-]+\.(?:com|org|net|io|gov|edu|dev|ai|co|cn|ru|ua)\b\S*",
    "file": r"(?<![\w@/~.-])[\w/~.-]*\w\.[a-z][a-z0-9]{1,3}\b(?![\w@(/-]|\.\w)",
    "issue": r"(?<!\w)#\d{1,5}\b",
    "commit": r"(?<![\w-])(?=[a-f]*\d)(?=\d*[a-f])(?:[0-9a-f]{7}|[0-9a-f]{40})(?![\w-])",
}
_LITERAL = re.compile("|".join(f"(?P<{kind}>{form})" for kind, form in _KINDS.items()), re.IGNORECASE)
# The model knows an address when it sees one.
_UNLABELLED = ("email", "url")


def labelled(text: str) -> str:
    """`notes.txt` becomes `file notes.txt`."""
    return _LITERAL.sub(
        lambda value: value[0] if value.lastgroup in _UNLABELLED else f"{value.lastgroup} {value[0]}", text
    )


def masked(text: str) -> str:
    """`notes.txt` becomes `<file>`."""
    return _LITERAL.sub(lambda value: f"<{value.lastgroup}>", text)
