"""Finds which of the steps in `steps.toml` a request implies: a report must be saved, "tomorrow" needs the date."""

import re
import tomllib
from importlib.resources import files
from itertools import takewhile

import numpy as np

from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.literals import masked
from toolbridge.selection.ranking.vector_cache import VectorCache
from toolbridge.selection.ranking.vectors import Floats, best, dots

_MIN_NEARNESS = 0.35
_MAX_BY_EXAMPLE = 2

STEPS = tomllib.loads(files(__package__).joinpath("steps.toml").read_text(encoding="utf-8"))
_CUES = {
    step: [re.compile(cue, re.IGNORECASE) for cue in signs["cues"]]
    for step, signs in STEPS.items()
    if "cues" in signs
}
OUTRIGHT = frozenset(step for step, signs in STEPS.items() if signs.get("asked_outright"))
EXAMPLES = {example: step for step, signs in STEPS.items() for example in signs.get("examples", ())}


def cued_steps(text: str) -> list[str]:
    text = masked(text)
    return [step for step, cues in _CUES.items() if all(cue.search(text) for cue in cues)]


class StepExamples:
    def __init__(self, encoder: Encoder, vectors: VectorCache) -> None:
        self._steps = list(EXAMPLES.values())
        self._examples = vectors.embed(encoder, list(EXAMPLES)).astype(np.float32)

    def steps_near(self, request: Floats) -> list[str]:
        nearness = dots(self._examples, request)
        near = takewhile(lambda place: nearness[place] > _MIN_NEARNESS, best(nearness, len(nearness)))
        return list(dict.fromkeys(self._steps[place] for place in near))[:_MAX_BY_EXAMPLE]
