"""A store of format 1 becomes one of format 2, and a newer one is left alone."""

import sqlite3
from contextlib import ExitStack, closing

import pytest
import redis

from support.programs import redis_server
from support.sidecar import toolbridge
from upgrades import stored


class OldStore:
    def __init__(self, kind, folder, running):
        self.kind, self.folder, dump = kind, folder, stored.load("0e917a4", kind)["store"]
        self.place = running.enter_context(redis_server()) if kind == "redis" else folder / "store.db"
        (stored.restore_redis if kind == "redis" else stored.restore_sqlite)(dump, self.place)
        (folder / "toolbridge.toml").write_text(f'store = "{self.place}"\nkeys.app.key = "${{UNSET}}"')

    def run(self, *arguments):
        return toolbridge(*arguments, folder=self.folder)

    def fields(self):
        """The value of each field, by its key without any prefix."""
        if self.kind == "sqlite":
            return {
                (key, field): value["blob"]
                for key, field, value in stored.dump_sqlite(self.place)["rows"]["fields"]
            }
        with redis.from_url(self.place, decode_responses=True) as client:
            hashes = {key.split(":", 2)[2]: client.hgetall(key) for key in client.keys("toolbridge:?:*")}
        return {(key, field): value for key, fields in hashes.items() for field, value in fields.items()}

    def format(self, new=None):
        if self.kind == "redis":
            with redis.from_url(self.place) as client:
                return client.set("toolbridge:format", new) if new else int(client.get("toolbridge:format"))
        with closing(sqlite3.connect(self.place)) as db:
            return (
                db.execute(f"pragma user_version = {new}")
                if new
                else db.execute("pragma user_version").fetchone()[0]
            )


@pytest.fixture(params=["sqlite", "redis"])
def old(request, tmp_path):
    with ExitStack() as running:
        yield OldStore(request.param, tmp_path, running)


def test_the_first_use_migrates_and_keeps_every_field(old):
    before = old.fields()
    assert old.run("usage").returncode == 0
    assert (old.format(), old.fields()) == (2, before)
    if old.kind == "redis":
        with redis.from_url(old.place) as client:
            assert client.keys("toolbridge:1:*") == []
            assert all(client.ttl(key) > 0 for key in client.keys("toolbridge:2:*"))


def test_a_newer_format_is_refused_by_name_and_not_touched(old):
    old.format(3)
    before, done = old.fields(), old.run("log")
    assert (done.returncode, "has format 3" in done.stderr, "upgrade toolbridge" in done.stderr) == (
        2,
        True,
        True,
    )
    assert (old.format(), old.fields()) == (3, before)


def test_forget_finds_the_holds_responses_and_long_results_of_format_1(old):
    before = old.fields()
    assert old.run("forget", "--user", "ada").returncode == 0
    after = old.fields()
    assert {key.partition(":")[0] for key, _ in before.keys() - after.keys()} == {
        "hold",
        "response",
        "result",
    }
    assert not any('"ada"' in value for value in after.values())
    assert {"hold", "response", "result"} <= {key.partition(":")[0] for key, _ in after}
