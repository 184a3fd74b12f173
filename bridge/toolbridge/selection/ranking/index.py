"""Ranks the tools of one catalogue, with whichever models it has been given so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt
from cachetools import LRUCache

from toolbridge.core.tools import Catalogue, Effect, Tool
from toolbridge.core.verbs import only_looks, removes
from toolbridge.selection.ranking.documents import Document, documents
from toolbridge.selection.ranking.experience import Experience, familiar, pack
from toolbridge.selection.ranking.intent import (
    OUTRIGHT,
    STEPS,
    Examples,
    cued_steps,
    identifiers,
    labelled,
    passages,
    tool_names,
)
from toolbridge.selection.ranking.query import NAMED_SCORE, Learned, Match, Query, Ranking
from toolbridge.selection.ranking.terms import LexicalIndex, terms
from toolbridge.selection.ranking.translation import CrossLingualEncoder, explain, is_foreign
from toolbridge.selection.ranking.vectors import (
    Encoder,
    Floats,
    Halves,
    Indices,
    VectorCache,
    best,
    dots,
    unit,
)
from toolbridge.selection.ranking.words import words

_SERVER_WEIGHT = 0.15
_VIEW_WEIGHT = 0.5
_TOKEN_WEIGHT = 0.2
_LEVELS = 2**14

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
_MAX_PREREQUISITES = 2
_PROVIDING = frozenset(terms("get list find search resolve lookup"))
# Tools that a request's words do not lead to are given places in the ranking, not points: a bonus that is
# large enough to help would bury a change of topic. Each lane is (its first place, the gap to its next).
_USED_SERVERS_LANE = (0.5, 1.0)
_IMPLIED_LANE = (3.5, 2.0)
_PREREQUISITE_LANE = (6.5, 3.0)
_FAMILIAR_LANE = (6.2, 0.3)
# Whatever their own scores, implied steps and prerequisites have this share of the best, to be offered.
_SUPPORTING_SHARE = 0.45
# Enough to be offered. "Remember that I love pizza" is otherwise small talk.
_OUTRIGHT_SCORE = 0.21
_MEANINGS_KEPT = 512

_Lane = tuple[tuple[float, float], list[int]]


class SemanticIndex:
    """Scores tools by how near their meaning is to a query's."""

    def __init__(self, views: Halves, servers: Indices) -> None:
        """`views` holds several vectors for each tool, the fullest first."""
        # Whole numbers turn into floats several times faster than halves do.
        self._views = np.empty(views.shape, np.int16)
        np.multiply(views, _LEVELS, out=self._views, dtype=np.float32, casting="unsafe")
        self._tools = unit(views.sum(axis=1, dtype=np.float32) + views[:, 0])
        self._server_of = servers
        sums = np.zeros((servers.max() + 1, views.shape[-1]), np.float32)
        np.add.at(sums, servers, self._tools)
        self._servers = unit(sums)

    def scores(self, query: Floats) -> Floats:
        """Each tool's similarity to a whole query, with a share of its server's."""
        return dots(self._tools, query) + _SERVER_WEIGHT * dots(self._servers, query)[self._server_of]

    def rerank_gains(self, query: Floats, tokens: Floats, tools: Indices) -> Floats:
        """What a closer look adds to the scores of a few `tools`.

        One view of a tool may fit better than their mean. So may one token of the query: its vector
        reflects its clause, which finds the tool for each step of a query in one pass of the model.
        """
        means = self._tools[tools]
        best_view = dots(self._views[tools].astype(np.float32), query).max(axis=1) / _LEVELS
        best_token = dots(means[:, None], unit(tokens)).max(axis=1)
        by_view = best_view - dots(means, query)
        by_token = best_token - dots(means, unit(tokens.mean(axis=0)))
        gains: Floats = _VIEW_WEIGHT * by_view + _TOKEN_WEIGHT * by_token
        return gains


@dataclass(frozen=True)
class _EncodedPassage:
    original: str
    english: str
    meaning: Floats | None = None
    """None if no model can read it."""
    tokens: Floats | None = None


@dataclass
class _Reading:
    """What the passages of a query come to."""

    scores: Floats
    nearness: Floats
    """To the past requests that used each tool."""
    steps: list[str] = field(default_factory=list)
    lacks_translation: bool = False
    english: str = ""


class Index:
    """Hybrid search over one catalogue. It ranks by words at once, and by meaning too once it has a model."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._documents = documents(tools)
        self._lexical = LexicalIndex(self._documents)
        self._prerequisites = _prerequisites(tools, self._documents)
        self._places = {tool.name: place for place, tool in enumerate(tools)}
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        for place, tool in enumerate(tools):
            for name in (tool.name, tool.tool, f"{tool.server}__{tool.tool}", f"{tool.server}.{tool.tool}"):
                self._named[name].append(place)
        _, self._servers, sizes = np.unique(
            [tool.server for tool in tools], return_inverse=True, return_counts=True
        )
        self._prior = (-_SIZE_PENALTY * np.log(sizes / sizes.min()))[self._servers].astype(np.float32)
        self._encoder: Encoder | None = None
        self._semantic: SemanticIndex | None = None
        self._examples: Examples | None = None
        self._cross_lingual: CrossLingualEncoder | None = None
        self._removes = [tool.effect is not Effect.READ and removes(tool.tool) for tool in tools]
        self._reads = np.array([tool.effect is Effect.READ for tool in tools])
        self._experiences: WeakKeyDictionary[Learned, Experience] = WeakKeyDictionary()
        self._meanings: LRUCache[str, Floats] = LRUCache(_MEANINGS_KEPT)
        """Of the latest requests, so that learning from one needs no second pass of the model."""
        self._meanings_lock = Lock()
        self._revision = 0
        self._step_scores = self._score_steps()

    @property
    def revision(self) -> int:
        """Rises with each model that is added, as the rankings then change."""
        return self._revision

    def add_model(self, encoder: Encoder, vectors: VectorCache) -> None:
        texts = [view for document in self._documents for view in document.views()]
        views = vectors.embed(encoder, texts).reshape(len(self._tools), -1, encoder.width)
        self._encoder = encoder
        self._examples = Examples(encoder, vectors)
        self._semantic = SemanticIndex(views, self._servers)
        self._step_scores = self._score_steps()
        self._revision += 1

    def add_multilingual_model(self, encoder: Encoder, vectors: VectorCache) -> None:
        if self._encoder:
            self._cross_lingual = CrossLingualEncoder(encoder, self._encoder, self._documents, vectors)
            self._revision += 1

    def rank(self, tools: Catalogue, query: Query, limit: int, learned: Learned | None = None) -> Ranking:
        """The best of `tools`, which is this index's catalogue or a part of it."""
        allowed = np.ones(len(self._tools), bool)
        if len(tools) < len(self._tools):
            allowed = np.fromiter(map(tools.__contains__, self._places), bool)
        experience = self._experience(learned)
        reading = self._read(query, allowed, experience)
        scores = reading.scores
        least = _SUPPORTING_SHARE * scores.max()
        if not OUTRIGHT.isdisjoint(reading.steps):
            least = max(least, _OUTRIGHT_SCORE)
        known = familiar(reading.nearness, float(scores.max())) if experience else {}
        named = [place for place in self._named_in(query) if allowed[place]]
        scores[named] = NAMED_SCORE + np.maximum(scores[named], 0)
        implied = self._implied(reading.steps, allowed)
        leaders = (place for place in best(scores, _LEADERS) if scores[place] > -np.inf)
        needed = [other for place in leaders for other in self._prerequisites[place] if allowed[other]]
        for place in (*implied, *needed, *known):
            scores[place] = max(scores[place], least, known.get(place, least))
        used = [self._places[name] for name in query.used if name in self._places]
        lanes = [(_IMPLIED_LANE, implied), (_PREREQUISITE_LANE, needed), (_FAMILIAR_LANE, [*known])]
        order = self._order(scores, used, lanes, limit)
        order = sorted(order, key=lambda place: scores[place] < NAMED_SCORE)[:limit]
        if experience:
            before, order = order, experience.reorder(order, scores, reading.nearness)
            scores[order] = scores[before]
        if not removes(reading.english):
            order = self._with_readers(order, scores, allowed, only_looks(reading.english))[:limit]
        # A tool that was given a place takes the score of that place, so scores never rise down the list.
        levelled = reversed([*accumulate((max(float(scores[place]), 0) for place in reversed(order)), max)])
        matches = [
            Match(self._tools[place], round(score, 4), self._documents[place].description)
            for place, score in zip(order, levelled, strict=True)
        ]
        return Ranking(matches, reading.lacks_translation)

    def vector(self, query: Query) -> bytes | None:
        """The meaning of the passage that counts most, packed."""
        if self._encoder is None or not (found := passages(query)):
            return None
        text = found[0].text
        foreign = is_foreign(text, self._encoder)
        if foreign and self._cross_lingual is None:
            return None
        with self._meanings_lock:
            meaning = self._meanings.get(text)
        if meaning is None:
            meaning = self._encode(text, foreign).meaning
        return None if meaning is None else pack(meaning)

    def _experience(self, learned: Learned | None) -> Experience | None:
        if not learned or not learned.examples or self._encoder is None:
            return None
        if learned not in self._experiences:
            self._experiences[learned] = Experience(learned.examples, self._places, self._encoder.width)
        return self._experiences[learned]

    def _read(self, query: Query, allowed: npt.NDArray[np.bool_], experience: Experience | None) -> _Reading:
        reading = _Reading(np.full(len(allowed), -np.inf, np.float32), np.zeros(len(allowed), np.float32))
        for passage in passages(query):
            foreign = self._encoder is not None and is_foreign(passage.text, self._encoder)
            encoded = self._encode(passage.text, foreign)
            reading.lacks_translation |= foreign and self._cross_lingual is None
            reading.english += f" {encoded.english}"
            reading.scores = np.maximum(reading.scores, passage.weight * self._scores(encoded, allowed))
            reading.steps += cued_steps(encoded.english)
            if self._examples and encoded.meaning is not None:
                reading.steps += self._examples.steps_near(encoded.meaning)
            if experience and encoded.meaning is not None:
                nearness = passage.weight * experience.nearness(encoded.meaning)
                reading.nearness = np.maximum(reading.nearness, nearness)
        reading.scores[~allowed], reading.nearness[~allowed] = -np.inf, 0
        return reading

    def _with_readers(
        self, order: list[int], scores: Floats, allowed: npt.NDArray[np.bool_], is_read: bool
    ) -> list[int]:
        """A server whose best match deletes gets its best reader beside it: "my notes" is no wish to lose them."""
        result: list[int] = []
        met = set()
        for place in order:
            server = self._servers[place]
            pair = [place]
            if server not in met and self._removes[place] and scores[place] < NAMED_SCORE:
                readers = np.flatnonzero(allowed & self._reads & (self._servers == server))
                if len(readers):
                    reader = int(readers[scores[readers].argmax()])
                    # Unless the request plainly reads, it may mean the deletion, so the very best match stays first.
                    pair = [reader, place] if result or is_read else [place, reader]
                    scores[reader] = max(scores[reader], scores[place])
            met.add(server)
            result += pair
        return list(dict.fromkeys(result))

    def _encode(self, text: str, foreign: bool) -> _EncodedPassage:
        if self._cross_lingual and foreign:
            english, translated = self._cross_lingual.gloss(text), self._cross_lingual.vector(text)
        else:
            english, translated = explain(text), None
        encoded = self._embed(text, labelled(english), translated)
        if encoded.meaning is not None:
            with self._meanings_lock:
                self._meanings[text] = encoded.meaning
        return encoded

    def _embed(self, original: str, english: str, translated: Floats | None = None) -> _EncodedPassage:
        """`translated` is what the multilingual model makes of the original."""
        if self._encoder is None or (translated is None and not words(english)):
            return _EncodedPassage(original, english)
        tokens = self._encoder.token_vectors(english)
        meaning = unit(tokens.mean(axis=0))
        if translated is not None:
            meaning = unit(meaning + translated) if words(english) else translated
        return _EncodedPassage(original, english, meaning, tokens)

    def _scores(self, encoded: _EncodedPassage, allowed: npt.NDArray[np.bool_] | bool = True) -> Floats:
        # The original words stay, for tools that are described in the user's language.
        lexical = self._lexical.scores(f"{encoded.english} {encoded.original}")
        meaning, tokens = encoded.meaning, encoded.tokens
        if self._semantic is None or meaning is None or tokens is None:
            return np.where(lexical > 0, lexical, -np.inf)
        scores: Floats = self._semantic.scores(meaning) + _LEXICAL_WEIGHT * lexical + self._prior
        shortlist = best(np.where(allowed, scores, -np.inf), _SHORTLIST)
        scores[shortlist] += self._semantic.rerank_gains(meaning, tokens, shortlist)
        if self._examples and self._examples.is_small_talk(meaning, float(scores[shortlist].max())):
            scores *= _SMALL_TALK_WEIGHT
        return scores

    def _score_steps(self) -> dict[str, Floats]:
        return {step: self._scores(self._embed(step, step)) for step in STEPS}

    def _named_in(self, query: Query) -> list[int]:
        return [place for name in tool_names(query.latest) for place in self._named.get(name, ())]

    def _implied(self, steps: Iterable[str], allowed: npt.NDArray[np.bool_]) -> list[int]:
        found = []
        for step in dict.fromkeys(steps):
            scores = np.where(allowed, self._step_scores[step], -np.inf)
            enough = max(_STEP_SCORE, scores.max() - _STEP_MARGIN)
            found += [(n, int(p)) for n, p in enumerate(best(scores, _TOOLS_PER_STEP)) if scores[p] >= enough]
        return [place for _, place in sorted(found, key=lambda pair: pair[0])]

    def _order(self, scores: Floats, used: list[int], supporting: list[_Lane], limit: int) -> list[int]:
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
            *supporting,
        ]
        claims = [(first + gap * n, place) for (first, gap), lane in lanes for n, place in enumerate(lane)]
        return list(dict.fromkeys(place for _, place in sorted(claims, key=lambda claim: claim[0])))


def _prerequisites(tools: Sequence[Tool], documents: Sequence[Document]) -> list[list[int]]:
    """For each tool, those of its server that its text names, then those that provide what it requires."""
    named = {(tool.server, tool.tool): place for place, tool in enumerate(tools)}
    # `get_user_id` provides a "user", unless it needs one itself.
    providers: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for place, (tool, document) in enumerate(zip(tools, documents, strict=True)):
        match terms(document.name):
            case [verb, thing, *_] if verb in _PROVIDING and thing not in terms(document.required):
                providers[tool.server, thing].append(place)
    prerequisites = []
    for place, (tool, document) in enumerate(zip(tools, documents, strict=True)):
        mentions = identifiers(f"{document.description} {document.parameters}")
        found = [named[tool.server, name] for name in mentions if (tool.server, name) in named]
        for thing in terms(document.required):
            # A word that leads to many tools leads to none in particular.
            if len(providing := providers.get((tool.server, thing), [])) == 1:
                found += providing
        prerequisites.append([other for other in dict.fromkeys(found) if other != place][:_MAX_PREREQUISITES])
    return prerequisites
