"""Scores tools by how near their meaning is to a request's."""

import numpy as np

from toolbridge.ranking.encoder import Encoder
from toolbridge.ranking.vectors import Floats, Indices, dots, unit

# All tools of a catalogue resemble one another. Taking away part of their mean leaves what tells them apart.
_CENTRING = 0.5
_SERVER_WEIGHT = 0.15


class SemanticIndex:
    def __init__(self, encoder: Encoder, vectors: Floats, servers: Indices) -> None:
        self.encoder = encoder
        self._centre = _CENTRING * vectors.mean(axis=0)
        self._tools = unit(vectors - self._centre)
        self._server_of = servers
        sums = np.zeros((servers.max() + 1, encoder.width), np.float32)
        np.add.at(sums, servers, self._tools)
        self._servers = unit(sums)

    def scores(self, request: Floats) -> Floats:
        """Each tool's nearness to a whole request, with a share of its server's."""
        centred = self._centred(request)
        return dots(self._tools, centred) + _SERVER_WEIGHT * dots(self._servers, centred)[self._server_of]

    def gains(self, tokens: Floats, tools: Indices) -> Floats:
        """How much nearer each of `tools` is to one token than to the whole request.

        A token's vector reflects its clause, so this finds the tool for each step of a request in one pass.
        """
        chosen = self._tools[tools]
        nearest: Floats = dots(chosen[:, None], self._centred(tokens)).max(axis=1)
        return nearest - dots(chosen, self._centred(tokens.mean(axis=0)))

    def _centred(self, vectors: Floats) -> Floats:
        return unit(unit(vectors) - self._centre)
