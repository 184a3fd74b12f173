"""Tools for a model that has none: they are described in the prompt, and calls are read from the text.

Both halves work on chat messages. The rest of the bridge sees ordinary calls and results.
"""

from toolbridge.dialects.prompted.reading import CallReader
from toolbridge.dialects.prompted.writing import as_text_only

__all__ = ["CallReader", "as_text_only"]
