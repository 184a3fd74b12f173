"""Ranks the tools of one catalogue. It does no I/O, and uses whichever models it has been given so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import numpy.typing as npt

from toolbridge.core.tools import Catalogue, Tool
from toolbridge.selection.ranking.companions import Companions
from toolbridge.selection.ranking.documents import documents
from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.glossary import explain
from toolbridge.selection.ranking.implied import OUTRIGHT, STEPS, StepExamples, cued_steps
from toolbridge.selection.ranking.languages import is_foreign
from toolbridge.selection.ranking.lexical import LexicalIndex
from toolbridge.selection.ranking.literals import labelled
from toolbridge.selection.ranking.names import identifiers, public_names
from toolbridge.selection.ranking.need import NAMED_SCORE, Match, Query, Ranking
from toolbridge.selection.ranking.passages import passages, prose
from toolbridge.selection.ranking.semantic import SemanticIndex
from toolbridge.selection.ranking.small_talk import SmallTalk
from toolbridge.selection.ranking.translation import Translator
from toolbridge.selection.ranking.vector_cache import VectorCache
from toolbridge.selection.ranking.vectors import Floats, best, unit
from toolbridge.selection.ranking.words import words

_LEXICAL_WEIGHT = 0.3
# A large server has more tools that match by chance.
_SIZE_PENALTY = 0.015
_SHORTLIST = 64
# Small talk is still ranked, but with the scores of noise.
_SMALL_TALK_WEIGHT = 0.25

_STEP_SCORE = 0.5
_STEP_MARGIN = 0.15
_TOOLS_PER_STEP = 2
_LEADERS = 3
# Tools that a request's words do not lead to are given places in the ranking, not points: a bonus that is
# large enough to help would bury a change of topic. Each lane is (its first place, the gap to its next).
_USED_SERVERS_LANE = (0.5, 1.0)
_IMPLIED_LANE = (3.5, 2.0)
_COMPANION_LANE = (6.5, 3.0)
# Whatever their own scores, implied steps and companions have this share of the best, so that they are offered.
_SUPPORTING_SHARE = 0.45
# Enough to be offered. "Remember that I love pizza" is otherwise small talk.
_OUTRIGHT_SCORE = 0.21


@dataclass(frozen=True)
class _Reading:
    original: str
    english: str
    meaning: Floats | None = None
    """None if no model can read it."""
    tokens: Floats | None = None


class Index:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._documents = documents(tools)
        self._lexical = LexicalIndex(self._documents)
        self._companions = Companions(tools, self._documents)
        self._places = {tool.name: place for place, tool in enumerate(tools)}
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        for place, tool in enumerate(tools):
            for name in (tool.name, tool.tool, f"{tool.server}__{tool.tool}", f"{tool.server}.{tool.tool}"):
                self._named[name].append(place)
        _, self._servers, sizes = np.unique(
            [tool.server for tool in tools], return_inverse=True, return_counts=True
        )
        self._prior = (-_SIZE_PENALTY * np.log(sizes / sizes.min()))[self._servers].astype(np.float32)
        self._semantic: SemanticIndex | None = None
        self._small_talk: SmallTalk | None = None
        self._step_examples: StepExamples | None = None
        self._translator: Translator | None = None
        self.models = 0
        """How many it has been given. Each one changes the rankings."""
        self._step_scores = self._score_steps()

    def add_model(self, encoder: Encoder, vectors: VectorCache) -> None:
        texts = [view for document in self._documents for view in document.views()]
        views = vectors.embed(encoder, texts).reshape(len(self._tools), -1, encoder.width)
        self._small_talk = SmallTalk(encoder, vectors)
        self._step_examples = StepExamples(encoder, vectors)
        self._semantic = SemanticIndex(encoder, views, self._servers)
        self._step_scores = self._score_steps()
        self.models += 1

    def add_multilingual_model(self, encoder: Encoder, vectors: VectorCache) -> None:
        if self._semantic:
            self._translator = Translator(encoder, self._semantic.encoder, self._documents, vectors)
            self.models += 1

    def rank(self, tools: Catalogue, need: Query, limit: int) -> Ranking:
        """The best of `tools`, which is this index's catalogue or a part of it."""
        allowed = np.ones(len(self._tools), bool)
        if len(tools) < len(self._tools):
            allowed = np.fromiter(map(tools.__contains__, self._places), bool)
        scores = np.full(len(self._tools), -np.inf, np.float32)
        steps: list[str] = []
        lacks_translation = False
        for passage in passages(need):
            foreign = self._semantic is not None and is_foreign(passage.text, self._semantic.encoder)
            lacks_translation |= foreign and self._translator is None
            reading = self._read(passage.text, foreign)
            scores = np.maximum(scores, passage.weight * self._scores(reading, allowed))
            steps += cued_steps(reading.english)
            if self._step_examples and reading.meaning is not None:
                steps += self._step_examples.steps_near(reading.meaning)
        scores[~allowed] = -np.inf
        least = _SUPPORTING_SHARE * scores.max()
        if not OUTRIGHT.isdisjoint(steps):
            least = max(least, _OUTRIGHT_SCORE)
        named = [place for place in self._named_in(need) if allowed[place]]
        scores[named] = NAMED_SCORE + np.maximum(scores[named], 0)
        implied, companions = self._implied(steps, allowed), self._companions_of(scores, allowed)
        scores[implied + companions] = np.maximum(scores[implied + companions], least)
        used = [self._places[name] for name in need.used if name in self._places]
        order = self._order(scores, used, implied, companions, limit)
        order = sorted(order, key=lambda place: scores[place] < NAMED_SCORE)[:limit]
        # A tool that was given a place takes the score of that place, so scores never rise down the list.
        levelled = reversed([*accumulate((max(float(scores[place]), 0) for place in reversed(order)), max)])
        matches = [
            Match(self._tools[place], round(score, 4), self._documents[place].description)
            for place, score in zip(order, levelled, strict=True)
        ]
        return Ranking(matches, lacks_translation)

    def _read(self, text: str, foreign: bool) -> _Reading:
        if self._translator and foreign:
            return self._encoded(text, labelled(self._translator.gloss(text)), self._translator.vector(text))
        return self._encoded(text, labelled(explain(text)))

    def _encoded(self, original: str, english: str, translated: Floats | None = None) -> _Reading:
        """`translated` is what the multilingual model makes of the original."""
        if self._semantic is None or (translated is None and not words(english)):
            return _Reading(original, english)
        tokens = self._semantic.encoder.token_vectors(english)
        meaning = unit(tokens.mean(axis=0))
        if translated is not None:
            meaning = unit(meaning + translated) if words(english) else translated
        return _Reading(original, english, meaning, tokens)

    def _scores(self, reading: _Reading, allowed: npt.NDArray[np.bool_] | bool = True) -> Floats:
        # The original words stay, for tools that are described in the user's language.
        lexical = self._lexical.scores(f"{reading.english} {reading.original}")
        meaning, tokens = reading.meaning, reading.tokens
        if self._semantic is None or meaning is None or tokens is None:
            return np.where(lexical > 0, lexical, -np.inf)
        scores: Floats = self._semantic.scores(meaning) + _LEXICAL_WEIGHT * lexical + self._prior
        shortlist = best(np.where(allowed, scores, -np.inf), _SHORTLIST)
        scores[shortlist] += self._semantic.gains(meaning, tokens, shortlist)
        if self._small_talk and self._small_talk.covers(meaning, float(scores[shortlist].max())):
            scores *= _SMALL_TALK_WEIGHT
        return scores

    def _score_steps(self) -> dict[str, Floats]:
        return {step: self._scores(self._encoded(step, step)) for step in STEPS}

    def _named_in(self, need: Query) -> list[int]:
        text = need.texts[-1] if need.texts else ""
        # A public name is meant wherever it stands. A server's own may be chance, in code or in a log.
        names = [text.strip(), *identifiers("\n".join(prose(text))), *public_names(text)]
        return [place for name in names for place in self._named.get(name, ())]

    def _implied(self, steps: Iterable[str], allowed: npt.NDArray[np.bool_]) -> list[int]:
        found = []
        for step in dict.fromkeys(steps):
            scores = np.where(allowed, self._step_scores[step], -np.inf)
            enough = max(_STEP_SCORE, scores.max() - _STEP_MARGIN)
            found += [(n, int(p)) for n, p in enumerate(best(scores, _TOOLS_PER_STEP)) if scores[p] >= enough]
        return [place for _, place in sorted(found, key=lambda pair: pair[0])]

    def _companions_of(self, scores: Floats, allowed: npt.NDArray[np.bool_]) -> list[int]:
        leaders = (place for place in best(scores, _LEADERS) if scores[place] > -np.inf)
        return [other for place in leaders for other in self._companions.of(place) if allowed[other]]

    def _order(
        self, scores: Floats, used: list[int], implied: list[int], companions: list[int], limit: int
    ) -> list[int]:
        def leaders(servers: list[int] | None = None) -> list[int]:
            kept = (
                scores
                if servers is None
                else np.where(np.isin(self._servers, self._servers[servers]), scores, -np.inf)
            )
            return [place for place in best(kept, limit).tolist() if kept[place] > -np.inf]

        lanes = [
            ((0.0, 1.0), leaders()),
            (_USED_SERVERS_LANE, leaders(used) if used else []),
            (_IMPLIED_LANE, implied),
            (_COMPANION_LANE, companions),
        ]
        claims = [(first + gap * n, place) for (first, gap), lane in lanes for n, place in enumerate(lane)]
        return list(dict.fromkeys(place for _, place in sorted(claims, key=lambda claim: claim[0])))
