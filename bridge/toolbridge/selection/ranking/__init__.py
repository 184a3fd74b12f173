"""Orders a catalogue's tools by how well they fit a request.

Importing this package is cheap. numpy, bm25s and ONNX Runtime load only when something is first indexed.
"""

from toolbridge.selection.ranking.need import NAMED_SCORE, Match, Query
from toolbridge.selection.ranking.ranker import Ranker

__all__ = ["NAMED_SCORE", "Match", "Query", "Ranker"]
