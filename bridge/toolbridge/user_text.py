"""The user's own words in a message, without what clients and the bridge put around them.

Ranking and approval both read this, so text that a file or a web page brought in can do neither's job.
"""

import re

from toolbridge.profiles.clients import listed, patterns

_WRAPPERS = re.compile(rf"</?(?:{'|'.join(listed('wrapper_tags'))})>")
_OPENING = re.compile(rf"<({'|'.join(listed('injected_tags'))})(?:\s[^<>]{{0,1000}})?>")


def own_text(text: str) -> str:
    for pattern in patterns("injected_text"):
        text = pattern.sub("", text)
    if "<" not in text:
        return text.strip()
    kept, position = [], 0
    unclosed: set[str] = set()
    searched = 0
    while opening := _OPENING.search(text, searched):
        closing = f"</{opening[1]}>"
        end = -1 if closing in unclosed else text.find(closing, opening.end())
        if end < 0:
            # Somebody is writing about the tag.
            unclosed.add(closing)
            searched = opening.end()
            continue
        # Injected text may itself hold the closing tag, so the block runs to the last one before the next block.
        following = text.find(f"<{opening[1]}", end)
        end = text.rfind(closing, end, following if following >= 0 else len(text))
        kept.append(text[position : opening.start()])
        position = searched = end + len(closing)
    return _WRAPPERS.sub("", "".join(kept) + text[position:]).strip()
