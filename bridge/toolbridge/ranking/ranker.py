"""Keeps the indexes of the live catalogues, and ranks against them off the event loop."""

import asyncio
import re
import threading
from typing import Any

from toolbridge.catalogue import Catalogue
from toolbridge.ranking.need import Match, Need


def _terms(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)] or [""]


class Ranker:
    def __init__(self) -> None:
        self._indexes: dict[Catalogue, Any] = {}
        self._lock = threading.Lock()

    async def rank(self, tools: Catalogue, need: Need, limit: int) -> list[Match]:
        return await asyncio.to_thread(self._rank, tools, need, limit) if tools and need.texts else []

    def _rank(self, tools: Catalogue, need: Need, limit: int) -> list[Match]:
        import bm25s

        with self._lock:
            if tools.whole not in self._indexes:
                index = self._indexes[tools.whole] = bm25s.BM25()
                documents = [_terms(f"{tool.name} {tool.description}") for tool in tools.whole.values()]
                index.index(documents, show_progress=False)
        scores = self._indexes[tools.whole].get_scores(_terms(need.texts[-1]))
        matches = [
            Match(tool, float(score) + 100 * (tool.name in need.texts[-1]))
            for tool, score in zip(tools.whole.values(), scores, strict=True)
            if score > 0 and tool.name in tools
        ]
        return sorted(matches, key=lambda match: -match.score)[:limit]
