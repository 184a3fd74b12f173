"""Cuts a long text into parts that a model can take in."""

PART_CHARS = 20_000


def split_into_parts(text: str, size: int = PART_CHARS) -> list[str]:
    """Cut after a paragraph, a line or a word, whichever is the best on offer in a part's second half."""
    parts, start = [], 0
    while len(text) - start > size:
        breaks = (text.rfind(mark, start + size // 2, start + size) for mark in ("\n\n", "\n", " "))
        end = next((found + 1 for found in breaks if found >= 0), start + size)
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]
