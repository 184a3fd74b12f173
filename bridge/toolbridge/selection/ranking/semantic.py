"""Scores tools by how near their meaning is to a request's."""

import numpy as np

from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.vectors import Floats, Halves, Indices, dots, unit

_SERVER_WEIGHT = 0.15
_VIEW_WEIGHT = 0.5
_TOKEN_WEIGHT = 0.2
_LEVELS = 2**14


class SemanticIndex:
    def __init__(self, encoder: Encoder, views: Halves, servers: Indices) -> None:
        """`views` holds several vectors for each tool, the fullest first."""
        self.encoder = encoder
        # Whole numbers turn into floats several times faster than halves do.
        self._views = np.empty(views.shape, np.int16)
        np.multiply(views, _LEVELS, out=self._views, dtype=np.float32, casting="unsafe")
        self._tools = unit(views.sum(axis=1, dtype=np.float32) + views[:, 0])
        self._server_of = servers
        sums = np.zeros((servers.max() + 1, encoder.width), np.float32)
        np.add.at(sums, servers, self._tools)
        self._servers = unit(sums)

    def scores(self, request: Floats) -> Floats:
        """Each tool's nearness to a whole request, with a share of its server's."""
        return dots(self._tools, request) + _SERVER_WEIGHT * dots(self._servers, request)[self._server_of]

    def gains(self, request: Floats, tokens: Floats, tools: Indices) -> Floats:
        """What a closer look adds to the scores of a few `tools`.

        One view of a tool may fit better than their mean. So may one token of the request: its vector
        reflects its clause, which finds the tool for each step of a request in one pass of the model.
        """
        means = self._tools[tools]
        best_view = dots(self._views[tools].astype(np.float32), request).max(axis=1) / _LEVELS
        best_token = dots(means[:, None], unit(tokens)).max(axis=1)
        by_view = best_view - dots(means, request)
        by_token = best_token - dots(means, unit(tokens.mean(axis=0)))
        gains: Floats = _VIEW_WEIGHT * by_view + _TOKEN_WEIGHT * by_token
        return gains
