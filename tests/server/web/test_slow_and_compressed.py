"""Clients that stall, and bodies that are compressed."""

import gzip
import json
import socket
import time
import zlib

import brotli
import psutil
import pytest

from support.model import call
from support.sidecar import Sidecar, eventually
from toolbridge_server.web.compression import zstd

COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
CHAT = json.dumps({"model": "gpt-4.1", "messages": [{"role": "user", "content": "Hello."}]}).encode()
HEAD = b"POST /v1/tools/call HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig):
    config = {
        "mcpServers": {"rig": shared_rig.entry},
        "upstreams": upstreams,
        "selection": {"model": False},
        "http": {"client_timeout_s": 1, "max_body_mb": 1},
    }
    with Sidecar(tmp_path_factory.mktemp("slow"), config) as running:
        yield running
    assert "Traceback" not in running.log


def connect(bridge, sent):
    connection = socket.create_connection(("127.0.0.1", bridge.http.base_url.port), timeout=30)
    connection.sendall(sent)
    return connection


@pytest.mark.parametrize(
    ("sent", "answer"), [(b"", b""), (HEAD, b""), (HEAD + b"content-length: 9\r\n\r\n{", b"HTTP/1.1 408")]
)
def test_a_request_that_stalls_is_ended(bridge, sent, answer):
    with connect(bridge, sent) as connection, connection.makefile("rb") as reply:
        assert reply.read()[:12] == answer


@pytest.mark.parametrize("sent", [HEAD + b"x-slow: ", HEAD + b"content-length: 9000\r\n\r\n"])
def test_a_trickle_does_not_keep_a_request_open(bridge, sent):
    def trickle(connection):
        for _ in range(600):
            connection.sendall(b"x")
            time.sleep(0.05)

    with connect(bridge, sent) as connection, pytest.raises(ConnectionError):
        trickle(connection)


def test_headers_without_end_are_refused(bridge):
    with connect(bridge, HEAD) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"x-long: " + b"x" * 2**26)


def test_a_client_that_never_reads_is_dropped(bridge):
    params = {"name": "rig__repeat", "arguments": {"text": "x", "times": 2 * 10**7}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    head = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
    with connect(bridge, head + body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        process, address = psutil.Process(bridge.process.pid), connection.getsockname()
        eventually(lambda: all(each.raddr != address for each in process.net_connections()))


def test_a_slow_answer_is_not_the_clients_stall(bridge):
    assert "from" in bridge.run(call("rig__sleep", {"seconds": 1.5}))[0]


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_body_is_decoded_within_the_limit(bridge, model, encoding):
    def post(path, content):
        return bridge.http.post(path, content=content, headers={"content-encoding": encoding})

    compress = COMPRESSORS[encoding]
    model.script("Hi.")
    assert post("/v1/chat/completions", compress(CHAT)).json()["choices"][0]["message"]["content"] == "Hi."
    too_large = compress(b" " * 2**21)
    for path in ("/v1/responses", "/v1/messages", "/v1/tools/call", "/mcp", "/v1/embeddings"):
        assert post(path, too_large).status_code == 413
        for broken in (CHAT, compress(CHAT)[:-5]):
            reply = post(path, broken)
            assert (reply.status_code, "Content-Encoding" in reply.text) == (400, True)


def test_brotli_without_its_extra_names_it(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['brotli'] = None")
    bridge = start({}, env={"PYTHONPATH": str(tmp_path)})
    reply = bridge.http.post(
        "/v1/responses", content=brotli.compress(CHAT), headers={"content-encoding": "br"}
    )
    assert (reply.status_code, "toolbridge[brotli]" in reply.text) == (415, True)


def test_an_unknown_encoding_is_named(bridge):
    reply = bridge.http.post("/v1/responses", content=CHAT, headers={"content-encoding": "lz4"})
    assert (reply.status_code, "'lz4' is not supported" in reply.text) == (415, True)
