"""Orders a catalogue's tools by how well they fit a query: hybrid search, by BM25 and embeddings together.

Once for each catalogue, in the background (`ranker`):

1. `documents` takes the searchable text from each tool.
2. `terms` indexes it for BM25, which is enough to rank with.
3. `models` finds an embedding model, and `vectors` runs it and caches the results.

Then for each `Query` (`index`):

4. `intent` picks the passages that say what the user wants, and leaves out pasted logs and greetings.
5. `translation` puts a passage that is in another language into English.
6. Each tool is scored by words and by meaning, and the best are scored again more closely.
7. Tools that the query names go first. Servers in use, implied steps, prerequisites and the tools that `experience`
   suggests get reserved places.

The word lists are in `data/`. Importing this package is cheap: numpy, bm25s and ONNX Runtime load on first use.
"""

from toolbridge.selection.ranking.query import NAMED_SCORE, Example, Learned, Match, Query
from toolbridge.selection.ranking.ranker import Ranker

__all__ = ["NAMED_SCORE", "Example", "Learned", "Match", "Query", "Ranker"]
