"""Recognises conversation that needs no tool. In a large catalogue, some tool is near anything by chance."""

import numpy as np

from toolbridge.selection.ranking.encoder import Encoder
from toolbridge.selection.ranking.vector_cache import VectorCache
from toolbridge.selection.ranking.vectors import Floats, dots

_EXAMPLES = """Hello, how are you? | Good to meet you | Good evening, my friend | How was your day? | How is life?
| Goodbye, talk to you later | Have a good day | Enjoy your weekend | Thank you for your help | I appreciate it
| That was useful | Well done, great work | You are the best | That is hilarious | Interesting, I see | I am sorry
| Oops, my fault | No problem, it does not matter | Forget it, never mind | That is all for now | I am fine, and you?
| I am bored | I feel sad | I am so happy | I am exhausted | What is your name? | Who are you? | Are you a robot?
| Tell me about yourself | What are you able to do? | What is your favourite thing? | Do you like it? | Tell a joke
| Say something funny | Tell me a story | Write a poem | Let us just chat | Is anybody there? | Happy birthday!
| What's up? | What mood are you in? | Wrong window, ignore that | Lovely weather, isn't it? | I love good food"""

_MIN_NEARNESS = 0.45
# A tool that fits this well is wanted, however chatty the request: a server may tell jokes.
_GOOD_MATCH = 0.55


class SmallTalk:
    def __init__(self, encoder: Encoder, vectors: VectorCache) -> None:
        self._examples = vectors.embed(encoder, _EXAMPLES.split("|")).astype(np.float32)

    def covers(self, request: Floats, best_score: float) -> bool:
        nearness = float(dots(self._examples, request).max())
        return best_score < _GOOD_MATCH and nearness > max(_MIN_NEARNESS, best_score)
