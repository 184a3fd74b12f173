"""Which failures of a schema's regular expressions are left for the server to judge.

A server checks a `pattern` in its own language. The dialects agree on plain syntax over ASCII text, and on little else:
in Python `\\w` takes "ü", and `$` a last line end. A check may also give up on a long text.
"""

import re

from jsonschema_rs import ValidationError
from jsonschema_rs import ValidationErrorKind as Kind

from toolbridge.core.json import to_text

# Flags, nested sets, and the escapes that not every dialect has.
_DIALECT_SYNTAX = re.compile(r"\(\?[a-zA-Z]|\[\[|\[:|&&|--|~~|\{,|\\[^\WbBdDfnrsStvwWux1-9]")
_READS_UNICODE_ITS_OWN_WAY = re.compile(r"\\[bBdDsSuwWx]|(?<!\\)\.|\[\^|[^\0-\x7f]")
_LONG_TEXT = 10_000


def is_in_doubt(error: ValidationError) -> bool:
    """Whether the server may accept what caused `error`, which is from a schema that has patterns."""
    match error.kind:
        case Kind.BacktrackLimitExceeded():
            return True
        case Kind.Pattern(pattern=pattern):
            return _dialects_may_differ(pattern, str(error.instance))
        case Kind.PropertyNames(error=cause):
            return is_in_doubt(cause)
        case Kind.AnyOf(context=branches) | Kind.OneOfNotValid(context=branches):
            return any(all(map(is_in_doubt, branch)) for branch in branches)
        case Kind.AdditionalProperties(unexpected=names) | Kind.UnevaluatedProperties(unexpected=names):
            return not any(map(str.isascii, names))
        case Kind.Not() | Kind.Contains() | Kind.OneOfMultipleValid():
            # These say only that a schema within them did or did not match, which a pattern may have decided.
            text = to_text(error.instance)
            return not text.isascii() or len(text) > _LONG_TEXT
    return False


def _dialects_may_differ(pattern: str, text: str) -> bool:
    if _DIALECT_SYNTAX.search(pattern) or text.endswith(("\n", "\r")):
        return True
    return not text.isascii() and bool(_READS_UNICODE_ITS_OWN_WAY.search(pattern))
