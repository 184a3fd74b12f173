"""The user's own words in a message, without what clients and the bridge put around them.

Ranking and approval both read this, so text that a file or a web page brought in can do neither's job.
"""

import re

# Blocks that agents and chat UIs inject into user messages.
_INJECTED_TAGS = (
    "system-reminder",
    "system_reminder",
    "environment_details",
    "environment_context",
    "user_instructions",
    "ide_opened_file",
    "ide_selection",
    "local-command-stdout",
    "file_content",
    "tool_result",
    "tool_response",
    "context",
    "source",
    "document",
    "attachment",
)
# Tags that they put around the user's words.
_WRAPPERS = re.compile(r"</?(?:task|user_message|user_query|feedback|answer)>")
_OPENING = re.compile(rf"<({'|'.join(_INJECTED_TAGS)})(?:\s[^<>]{{0,1000}})?>")


def own_text(text: str) -> str:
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
