"""Takes secrets out of another program's words. Servers and providers quote the credentials that they refuse."""

import re
from collections.abc import Iterable

# Shorter values are switches and numbers, which would blank out ordinary words.
_SHORTEST = 8
_CREDENTIAL = re.compile(
    r"\b(?:bearer|basic|token) +(?=(\S+))"
    r"|(?:key|token|secret|password|passwd|authorization)[=: ]+(?=([^\s&;]+))"
    r"|://[^/\s:]*:([^/\s]+)@",
    re.IGNORECASE,
)


def without_secrets(text: str, secrets: Iterable[str], holders: Iterable[str] = ()) -> str:
    """`text` without `secrets`, or the credential within one, such as the token after `Bearer`.

    `holders`, such as a command line or a URL, are not secret, apart from the credentials within them.
    """
    whole = list(secrets)
    parts = [part for each in (*whole, *holders) for found in _CREDENTIAL.findall(each) for part in found]
    for secret in sorted({*whole, *parts}, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
