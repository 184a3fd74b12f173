"""Memory and approvals across restarts and replicas, and when the store is down."""

import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from copy import deepcopy

import anyio
import psutil
import pytest
import redis

from support.chat import Chat
from support.model import call, calls
from support.programs import free_port, redis_server
from support.rig import Rig
from support.sidecar import eventually
from toolbridge.config import Config
from toolbridge.store import Entry, open_store


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "shared.db")
    else:
        with redis_server() as url:
            yield url


def moved(chat, bridge):
    copy = Chat(bridge.client)
    copy.messages = deepcopy(chat.messages)
    return copy


def ask_to_delete(model, chat, **arguments):
    model.script(calls(call("rig__delete", {"key": "k"} | arguments)))
    return chat.say("Delete it.").content


def test_any_replica_continues_a_conversation_and_an_approval_runs_once(start, model, store, tmp_path):
    rig = Rig(tmp_path)
    replicas = [start({"rig": rig.entry}, folder=tmp_path / name, store=store) for name in "ab"]
    chat = Chat(replicas[0].client)
    model.script(calls(call("rig__now")), "Noon.")
    chat.say("Time?")
    chat = moved(chat, replicas[1])
    ask_to_delete(model, chat, seconds=0.5)
    assert model.results() == ["noon"]
    with ThreadPoolExecutor() as threads:
        answers = threads.map(lambda bridge: moved(chat, bridge).say(f"approve {chat.code}"), replicas * 2)
        assert [answer.content for answer in answers] == ["deleted k"] * 4
    assert rig.ran() == ["now", "delete"]


def test_a_write_that_a_killed_bridge_began_is_not_run_again(start, model, store, tmp_path):
    rig = Rig(tmp_path)
    doomed = start({"rig": rig.entry}, store=store)
    chat = Chat(doomed.client)
    ask_to_delete(model, chat, seconds=30)
    with ThreadPoolExecutor() as threads:
        threads.submit(moved(chat, doomed).say, f"approve {chat.code}")
        eventually(rig.ran)
        doomed.process.kill()
    answer = moved(chat, start({"rig": rig.entry}, store=store)).say(f"approve {chat.code}")
    assert ("outcome unknown" in answer.content, rig.ran()) == (True, ["delete"])


def test_the_default_store_is_private_versioned_and_bounded(start, model, tmp_path):
    chat = Chat(start({"rig": Rig(tmp_path).entry}, retention_days=1 / 86400).client)
    model.script(calls(call("rig__now")), "Noon.")
    chat.say("Time?")
    files = list((tmp_path / "state" / "toolbridge").glob("store.db*"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    with closing(sqlite3.connect(min(files))) as db:
        assert db.execute("pragma user_version").fetchone() == (2,)
    time.sleep(1.1)
    chat.say("And?")
    assert model.results() == []


def test_an_empty_file_is_made_private_when_it_becomes_the_store(start, model, tmp_path):
    file = tmp_path / "mounted.db"
    file.touch(mode=0o644)
    Chat(start({}, store=str(file)).client).say("Hello.")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("trouble", ["unreachable", "unwritable", "damaged", "newer"])
def test_without_its_store_chat_goes_on_and_approvals_fail_closed(start, model, tmp_path, trouble):
    file = tmp_path / "store.db"
    if trouble == "newer":
        with closing(sqlite3.connect(file)) as db:
            db.execute("pragma user_version = 999")
    else:
        file.write_text("Not a database. " * 100)
    before = file.read_bytes()
    places = {"unreachable": f"redis://127.0.0.1:{free_port()}", "unwritable": f"{file}/below.db"}
    rig = Rig(tmp_path)
    bridge = start({"rig": rig.entry}, store=places.get(trouble, str(file)))
    chat = Chat(bridge.client)
    model.script(calls(call("rig__put", {"key": "k", "value": "v"})))
    assert chat.say("Store it.").content == "stored k"
    assert "store is down" in ask_to_delete(model, chat)
    assert (rig.ran(), bridge.log.count("the store failed"), file.read_bytes()) == (["put"], 1, before)


@contextmanager
def stalled(store):
    if "://" not in store:
        with closing(sqlite3.connect(store, isolation_level=None)) as db:
            db.execute("begin immediate")
            yield
        return
    with redis.from_url(store) as client:
        server = psutil.Process(client.info()["process_id"])
    server.suspend()
    try:
        yield
    finally:
        server.resume()


def test_a_store_that_hangs_is_waited_for_once_and_used_again_when_back(start, model, store, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, store=store)
    Chat(bridge.client).say("Hello.")
    with stalled(store):
        with ThreadPoolExecutor(20) as threads:
            # The client gives up after a minute, which is twelve of the store's time-outs.
            assert all(threads.map(lambda chat: chat.say("Hello."), [Chat(bridge.client) for _ in range(20)]))
        impatient = Chat(bridge.client.with_options(timeout=4))
        assert "store is down" in ask_to_delete(model, impatient)
    eventually(lambda: "approve tb" in ask_to_delete(model, Chat(bridge.client)))


def test_a_store_that_goes_down_after_a_hold_runs_nothing_and_is_used_again_when_back(start, model, tmp_path):
    rig, port = Rig(tmp_path), free_port()
    with redis_server(port) as url:
        chat = Chat(start({"rig": rig.entry}, store=url).client)
        ask_to_delete(model, chat)
    chat.say(f"approve {chat.code}")
    assert rig.ran() == []
    with redis_server(port):
        ask_to_delete(model, chat)
        assert chat.say(f"approve {chat.code}").content == "deleted k"


def test_probes_show_a_store_that_is_down_and_the_log_one_that_may_lose_writes(start):
    def health():
        return bridge.http.get("/readyz").json(), "\ntoolbridge_store_up 1" in bridge.http.get(
            "/metrics"
        ).text

    port = free_port()
    bridge = start({}, store=f"redis://127.0.0.1:{port}")
    assert health() == ({"status": "degraded", "store": "down"}, False)
    with redis_server(port):
        eventually(lambda: health() == ({"status": "ready"}, True))
    assert bridge.log.count("appendonly yes") == 1


@pytest.mark.anyio
async def test_keys_are_deleted_by_name_or_by_owner(store):
    async with opened_store(store) as opened:
        entries = [
            Entry(key, "f", b"v", 1, owner)
            for key, owner in zip("abcd", ("ann", "ann", "an*", None), strict=True)
        ]
        assert await opened.add([*entries, Entry("a", "g", b"", 1, "ann")]) == [True] * 4 + [False]
        assert await opened.forget("ann") == 2
        assert await opened.read([*"abcd"]) == [{}, {}, {"f": b"v"}, {"f": b"v"}]
        await opened.delete(["d"])
        await opened.renew(["d"])
        assert (await opened.read(["d"]), await opened.forget("an*")) == ([{}], 1)


@pytest.mark.anyio
async def test_an_expired_key_starts_afresh(store):
    async with opened_store(store, retention_days=0.2 / 86400) as opened:
        await opened.add([Entry("k", "f", b"old")])
        await anyio.sleep(0.3)
        assert await opened.add([Entry("k", "f", b"new")]) == [True]


@asynccontextmanager
async def opened_store(place, **settings):
    opened = open_store(Config(store=place, **settings))
    try:
        yield opened
    finally:
        await opened.close()
