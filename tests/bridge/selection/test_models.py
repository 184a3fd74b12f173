"""Where the embedding model comes from, and how the bridge does without it."""

import hashlib
import json
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pexpect
import pytest

from support.chat import Chat
from support.office import ranked
from support.sidecar import COMMAND, eventually, isolated_environment
from toolbridge.config.model import DEFAULT_MODEL
from toolbridge.selection.ranking.models import REVISIONS

PINNED = REVISIONS[DEFAULT_MODEL]
BY_WORDS_ALONE = "tools are ranked by words alone"


def ranks_by_words(bridge):
    return ranked(bridge, "Get the forecast")[0] == "weather__get_forecast"


def ranks_by_meaning(bridge):
    return "weather__get_forecast" in ranked(bridge, "Will it rain?")


class Hub(ThreadingHTTPServer):
    """Serves `files` as the default model's pinned commit, once it is `open`, and has no other."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), HubRequest)
        self.files, self.asked, self.open = dict(files), [], threading.Event()
        self.open.set()


class HubRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.open.wait()
        file = self.server.files.get(self.path.removeprefix(f"/{DEFAULT_MODEL}/resolve/{PINNED}/"))
        body = Path(file).read_bytes() if file else b""
        with suppress(ConnectionError):
            self.send_response(200 if file else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", PINNED)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(model_files):
    with Hub(model_files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


@pytest.fixture
def machine(hub, tmp_path):
    """The variables of a machine that has no model and no cache, and that reaches `hub` alone."""
    return {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "0",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }


@pytest.fixture
def first_run(start, office_servers, machine):
    def first_run(*, wait=True, env=(), only=office_servers, **selection):
        return start(
            {name: office_servers[name] for name in only},
            wait=wait,
            env=machine | dict(env),
            selection=selection,
        )

    return first_run


def test_requests_are_served_while_the_model_downloads(first_run, hub, model):
    hub.open.clear()
    bridge = first_run(wait=False)
    eventually(lambda: hub.asked and "weather__get_forecast" in bridge.tool_names())
    Chat(bridge.client).say("Get the forecast")
    assert "weather__get_forecast" in json.dumps(model.requests[-1])
    assert not ranks_by_meaning(bridge)
    assert [bridge.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    hub.open.set()
    eventually(lambda: bridge.http.get("/readyz").status_code == 200, timeout=120)
    assert ranks_by_meaning(bridge)


def test_a_stalled_download_does_not_keep_the_bridge_from_stopping(first_run, hub):
    hub.open.clear()
    bridge = first_run(wait=False)
    eventually(lambda: hub.asked)
    assert bridge.stop() == 0


def test_a_model_that_cannot_be_had_is_one_line_in_the_log(first_run, hub):
    hub.files.clear()
    bridge = first_run()
    assert (ranks_by_words(bridge), ranks_by_meaning(bridge)) == (True, False)
    [line] = [line for line in bridge.log.splitlines() if DEFAULT_MODEL in line]
    assert BY_WORDS_ALONE in line


def test_without_onnxruntime_it_ranks_by_words_and_says_why(first_run, hub, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    bridge = first_run(env={"PYTHONPATH": str(tmp_path)})
    assert (ranks_by_words(bridge), hub.asked) == (True, [])
    [line] = [line for line in bridge.log.splitlines() if BY_WORDS_ALONE in line]
    assert "no wheel for Intel Macs" in line


def test_a_command_on_a_terminal_says_what_it_waits_for(first_run, hub, tmp_path, machine):
    first_run(only=["weather"]).stop()
    hub.open.clear()
    environment = isolated_environment(tmp_path, TERM="xterm", **machine)
    with pexpect.spawn(COMMAND, ["tools", "Rain?"], cwd=tmp_path, env=environment, timeout=120) as command:
        command.expect("loading the ranking model")
        hub.open.set()
        command.expect("weather__get_forecast")


def test_offline_nothing_is_downloaded(first_run, hub):
    bridge = first_run(env={"HF_HUB_OFFLINE": "1"})
    assert (ranks_by_words(bridge), hub.asked) == (True, [])
    [line] = [line for line in bridge.log.splitlines() if BY_WORDS_ALONE in line]
    assert "HF_HUB_OFFLINE" in line


def test_a_second_start_needs_no_network_and_computes_no_vector(first_run, hub, tmp_path):
    def last_row():
        [path] = tmp_path.rglob("vectors.sqlite")
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT max(rowid) FROM vectors").fetchone()

    first_run(only=["weather", "home"], budget_tokens=100).stop()
    written = last_row()
    hub.asked.clear()
    assert ranks_by_meaning(first_run(only=["weather", "home"], budget_tokens=100))
    assert (hub.asked, last_row()) == ([], written)


def test_a_damaged_vector_cache_does_no_harm(first_run, tmp_path):
    (tmp_path / "cache/toolbridge").mkdir(parents=True)
    (tmp_path / "cache/toolbridge/vectors.sqlite").write_text("not a database" * 100)
    assert ranks_by_meaning(first_run(only=["weather", "home"], budget_tokens=100))


def test_a_model_in_a_folder_needs_no_hub(first_run, hub, model_files, tmp_path):
    for name, file in model_files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "mine" / name)
    bridge = first_run(only=["weather", "home"], budget_tokens=100, model=str(tmp_path / "mine"))
    assert (ranks_by_meaning(bridge), hub.asked) == (True, [])


def test_a_folder_that_is_missing_is_named(first_run, hub, tmp_path):
    bridge = first_run(model=str(tmp_path / "typo"))
    assert (ranks_by_words(bridge), hub.asked) == (True, [])
    assert f"there is no folder {tmp_path / 'typo'}" in bridge.log


@pytest.mark.parametrize("settings", [{"model": False}, {"only": ["weather"]}], ids=["off", "sent whole"])
def test_a_model_that_is_not_needed_is_not_fetched(first_run, hub, model, settings):
    Chat(first_run(**settings).client).say("Какой прогноз? Get the forecast")
    assert ("weather__get_forecast" in json.dumps(model.requests[-1]), hub.asked) == (True, [])


@pytest.mark.parametrize("is_on", [True, False])
def test_the_multilingual_model_is_sought_only_for_another_language(first_run, hub, is_on):
    bridge = first_run(only=["disk"], budget_tokens=100, **({} if is_on else {"multilingual_model": False}))
    hub.asked.clear()
    terse = (
        "kubectl rollout nginx",
        "get env var",
        "ls dir",
        "del tmp dir",
        "min max col num",
        "ps aux",
        "man grep",
    )
    for english in ("Rename the file Отчёт.txt for José", *terse):
        ranked(bridge, english)
    assert hub.asked == []
    # The commonest words of computing are understood without it.
    for russian in ("Переименуй файл", "Перенеси этот файл"):
        assert ranked(bridge, russian)[0] == "disk__move_file"
    eventually(lambda: bridge.log.count("requests in other languages find few tools") == is_on)
    assert bool(hub.asked) == is_on


def test_a_model_without_a_graph_names_the_extra_that_converts_it(first_run, hub, tmp_path):
    del hub.files["onnx/model_quantized.onnx"]
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnx'] = None")
    bridge = first_run(env={"PYTHONPATH": str(tmp_path)})
    assert ranks_by_words(bridge)
    assert "pip install 'toolbridge[convert]'" in bridge.log
    assert not any(path.endswith(".safetensors") for path in hub.asked)
