"""What the SQLite store takes of the disk: it grows with what is new, shrinks again, and outlives a full disk."""

import resource
import secrets
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import openai
import pytest

from support.model import call, calls
from support.rig import Rig
from support.sidecar import eventually
from upgrades import stored

MB = 2**20


def files(path):
    return list(path.parent.glob(f"{path.name}*"))


def size(path):
    return sum(file.stat().st_size for file in files(path))


def held(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("select sum(length(key) + length(field) + length(value)) from fields").fetchone()[0]


def is_on_disk(text, path):
    return any(text.encode() in file.read_bytes() for file in files(path))


def is_stored(bridge, text):
    made = bridge.client.responses.create(model="m", input=text)
    return bridge.http.get(f"/v1/responses/{made.id}").status_code == 200


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def path(tmp_path, model):
    model.script(then=lambda _: "Fine.")
    return tmp_path / "store.db"


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("This user may not mount a small disk.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("limit", ["disk", "file"])
def test_a_full_store_recovers_when_its_content_expires(start, path, request, limit):
    if limit == "disk":
        path = request.getfixturevalue("small_disk") / "store.db"
    elif not hasattr(resource, "prlimit"):
        pytest.skip("Only Linux limits another process.")
    bridge = start({}, store=str(path), retention_days=5 / 86400)
    if limit == "file":
        resource.prlimit(bridge.process.pid, resource.RLIMIT_FSIZE, (12 * MB, 12 * MB))
    eventually(lambda: not is_stored(bridge, "x" * MB))
    eventually(lambda: size(path) < 3 * MB)
    assert is_stored(bridge, "x" * MB)


def test_a_store_with_no_room_even_to_delete_recovers(start, path, small_disk):
    stored.restore_sqlite(stored.load(stored.RELEASES[0], "sqlite")["store"], path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("pragma wal_autocheckpoint = 0")
        db.execute("update keys set expires = 1")
        db.execute("update fields set value = zeroblob(6000000) where rowid = 1")
        for file in files(path):
            shutil.copy(file, small_disk)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "another program's").write_bytes(bytes(12 * MB))
    assert is_stored(start({}, store=str(small_disk / path.name)), "x" * MB)


def test_the_log_stays_small_under_ten_times_its_size_in_writes(start, path):
    bridge = start({}, store=str(path))
    assert all(is_stored(bridge, "x" * 2 * MB) for _ in range(40))
    assert path.with_name("store.db-wal").stat().st_size <= 16 * MB


def test_a_released_store_shrinks_without_traffic(start, path):
    stored.restore_sqlite(stored.load(stored.RELEASES[0], "sqlite")["store"], path)
    before = held(path)
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany("insert into keys values (?, 1)", [(f"old{n}",) for n in range(1000)])
        db.execute("insert into fields select key, 'text', zeroblob(30000) from keys where expires = 1")
    start({}, store=str(path))
    eventually(lambda: size(path) < 2 * MB)
    assert before <= held(path) < before + 100


def test_a_resent_history_is_stored_once_and_goes_with_its_last_response(start, path):
    responses = start({}, store=str(path)).client.responses
    picture, history, made = secrets.token_hex(100_000), [], []
    for turn in range(80):
        history.append(user(f"Turn {turn}. {'' if turn else picture}"))
        made.append(
            responses.create(model="m", input=[{"role": "system", "content": f"At {turn}."}, *history])
        )
        history.append({"role": "assistant", "content": made[-1].output_text})
    assert held(path) < 4 * len(picture)
    last = made.pop()
    for response in made:
        responses.delete(response.id)
    listed = [item.content[0].text for item in responses.input_items.list(last.id, order="asc", limit=100)]
    assert listed == ["At 79.", *(item["content"] for item in history[:-1])]
    responses.delete(last.id)
    assert not is_on_disk(picture[:40], path) and not is_on_disk("Turn 7", path)


def test_a_deleted_response_takes_its_hidden_rounds_with_it(start, model, path, tmp_path):
    responses = start({"rig": Rig(tmp_path).entry}, store=str(path)).client.responses
    model.script(calls(call("rig__echo", {"note": "a private call"})), "A private answer.")
    made = responses.create(model="m", input="A private question.")
    assert is_on_disk("a private call", path)
    responses.delete(made.id)
    assert not is_on_disk("private", path)


def test_many_conversations_may_open_alike(start, path):
    responses = start({}, store=str(path)).client.responses
    opening = [user("Example."), {"role": "assistant", "content": "Answer."}]
    for number in range(70):
        made = responses.create(model="m", input=[*opening, user(f"Case {number}.")])
    listed = [item.content[0].text for item in responses.input_items.list(made.id, order="asc")]
    assert listed == ["Example.", "Answer.", "Case 69."]


def test_a_long_chain_keeps_its_order(start, model, path):
    responses, previous = start({}, store=str(path)).client.responses, openai.omit
    for turn in range(40):
        previous = responses.create(model="m", input=str(turn), previous_response_id=previous).id
    assert [message["content"] for message in model.requests[-1]["messages"]][::2] == [*map(str, range(40))]


def test_a_chain_in_use_outlasts_the_retention_period(start, model, path, tmp_path):
    responses = start(
        {"rig": Rig(tmp_path).entry}, store=str(path), retention_days=4 / 86400
    ).client.responses
    model.script(calls(call("rig__now")), then=lambda _: "Fine.")
    made = responses.create(model="m", input=[user("First."), user("Second.")])
    for _ in range(10):
        time.sleep(0.5)
        made = responses.create(model="m", input="More.", previous_response_id=made.id)
    assert "First." in str(model.requests[-1]["messages"][0])
    assert model.results() == ["noon"]
