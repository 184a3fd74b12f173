"""Both histories give the answers that plain Python does, over entries that span days."""

import random
import time
from collections import Counter
from fnmatch import fnmatchcase

import pytest

from support.programs import redis_server
from toolbridge.config import Config
from toolbridge.history import Filter, open_history
from toolbridge.history.interface import Addition
from toolbridge.store import open_store
from toolbridge.telemetry.spans import serial_at

pytestmark = pytest.mark.anyio
DAY = 86400


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
    else:
        with redis_server() as url:
            yield url


@pytest.fixture
async def history(place):
    store = open_store(Config(store=place, retention_days=3))
    yield open_history(store)
    await store.close()


def made_up(pick, now, number):
    at = now - pick.choice([pick.uniform(0, 2 * DAY), pick.uniform(0, 200), pick.uniform(4 * DAY, 5 * DAY)])
    return {
        "kind": "call",
        "serial": f"{serial_at(at)}{number:08x}",
        "at": at,
        "ms": 1,
        "outcome": "ok",
        "user": pick.choice(["ada", "Ada", "adam", "Зоя"]),
        "tool": pick.choice(["git__log", "git__push", "sql__log"]),
        "arguments": " ".join(pick.sample(["Straße", "100%", "a_b", "0", "末"], 2)),
    }


async def test_searches_and_sums_agree_with_a_plain_scan(history):
    pick, now = random.Random(1), time.time()
    entries = [made_up(pick, now, number) for number in range(3000)]
    await history.add([Addition(entry) for entry in entries])
    kept = sorted(
        (entry for entry in entries if entry["at"] > now - 3 * DAY), key=lambda entry: entry["serial"]
    )
    for _ in range(40):
        since, until = sorted(now - pick.choice([100, DAY, 6 * DAY]) * pick.random() for _ in range(2))
        user, tool = pick.choice([None, "ada", "Зоя"]), pick.choice([None, "git__*", "*log", "git__pus"])
        words, newest_first = pick.choice(["", "0", "末 STRASSE", "%", "absent"]), pick.random() < 0.5
        within = [entry for entry in kept if since <= entry["at"] < until]
        expected = [
            entry
            for entry in within
            if user in (None, entry["user"])
            and fnmatchcase(entry["tool"], tool or "*")
            and all(word in entry["arguments"].casefold() for word in words.casefold().split())
        ]
        pages = history.find(Filter(since, until, user, tool=tool, words=words), newest_first=newest_first)
        assert [entry async for page in pages for entry in page] == expected[:: -1 if newest_first else 1]
        sums = {name: usage.calls for name, usage in (await history.usage("user", since, until)).items()}
        assert sums == Counter(entry["user"] for entry in within)
    assert [entry async for page in history.find(Filter()) for entry in page] == kept
