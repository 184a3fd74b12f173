"""No write twice, none forgotten, none against a refusal, and nothing across callers, whatever happens in between.

For a long run: PROMISE_STEPS=10000 PROMISE_SEED=7 scripts/test tests/test_promises.py --timeout 0
"""

import os
from contextlib import closing, nullcontext

import pytest

from support.programs import redis_server
from support.promises import Walk

STEPS = int(os.environ.get("PROMISE_STEPS", 250))
SEED = int(os.environ.get("PROMISE_SEED", 1))


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_the_four_promises_hold(store, model, tmp_path):
    with (
        redis_server() if store == "redis" else nullcontext() as url,
        closing(Walk(tmp_path, model, f"{SEED} {store}", url)) as walk,
    ):
        for _ in range(STEPS):
            walk.step()
    print(dict(walk.counts))
    assert all(walk.counts[each] for each in ("writes", "writes recalled", "approve", "refuse", "retry"))
