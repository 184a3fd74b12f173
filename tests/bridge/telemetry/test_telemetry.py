"""Log lines, metrics, spans and the OpenAPI document."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jsonschema_rs
import openai
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.chat import Chat
from support.console import console_api, logged, metric
from support.doors import DOORS, Clients
from support.mcp_clients import HttpClient
from support.model import Raw, Says, call, calls, chunk, sse
from support.sidecar import eventually
from toolbridge.core.tokens import read_usage

CACHED = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 80}}
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def collector():
    """An OTLP collector on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            server.spans += [
                span for each in sent.resource_spans for scope in each.scope_spans for span in scope.spans
            ]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_request_and_its_calls_log_one_line_each_under_its_id_without_payloads(chat, sidecar, model):
    name = f"turn-{chat.stream}"
    model.script(calls(call("rig__echo", {"body": "private-argument"}), call("rig__add", {"x": "?"})))
    chat.say("private-prompt", extra_headers={"x-request-id": name})
    (request,) = eventually(lambda: logged(sidecar, "request", name))
    expected = {
        "door": "chat",
        "status": "200",
        "model": "m",
        "rounds": "2",
        "calls": "2",
        "input_tokens": "20",
    }
    assert expected.items() <= request.items()
    outcomes = {line["tool"]: line["outcome"] for line in logged(sidecar, "call", name)}
    assert outcomes == {"rig__echo": "ok", "rig__add": "invalid"}
    assert "private-" not in sidecar.log


def test_the_other_doors_are_counted_and_reach_the_console(start, rig, provider, other_api):
    bridge, api = start({"rig": rig.entry}, upstreams=other_api), other_api["main"]["api"]
    provider.script(calls(call("rig__now"), usage=CACHED), Says("Noon.", usage=CACHED))
    DOORS[api](Clients(bridge.url), "m", stream=True).say("The time?")
    client = HttpClient(bridge)
    client.greet()
    client.call("rig__add", x=1)
    eventually(lambda: metric(bridge, "toolbridge_requests_total", door=api, outcome="ok") == 1)
    assert metric(bridge, "toolbridge_tool_calls_total", outcome="ok") == 2
    assert [metric(bridge, "toolbridge_tokens_total", kind=kind) for kind in ("input", "cache_read")] == [
        200,
        160,
    ]
    shown = console_api(bridge, "activity").json()["requests"]
    assert [(each["door"], each["prompt"], each["calls"]) for each in shown] == [
        (api, "The time?", 1),
        ("mcp", "", 1),
    ]


def test_a_refused_request_gets_an_id_and_a_line_too(sidecar):
    reply = sidecar.http.get(
        "/v1/tools", headers={"origin": "https://other.example", "x-request-id": "a b=c"}
    )
    (line,) = eventually(lambda: logged(sidecar, "request", reply.headers["x-toolbridge-request-id"]))
    assert (line["status"], line["outcome"], line["request_id"][:4]) == ("403", "error", "req_")


def test_a_name_that_a_model_wrote_cannot_forge_a_line_or_a_field(sidecar):
    sidecar.run(call("x outcome=ok\n00:00:00 INFO forged\x1b[2J"), headers={"x-request-id": "forging"})
    (line,) = logged(sidecar, "call", "forging")
    assert line["outcome"] == "invalid"
    assert "\n00:00:00" not in sidecar.log and "\x1b" not in sidecar.log


def test_a_stream_that_fails_after_its_200_is_an_error(sidecar, model):
    model.script(
        Raw([sse(chunk({"content": "So"}), done=False), 0.05, sse({"error": {"message": "Overloaded"}})])
    )
    with pytest.raises(openai.APIError):
        Chat(sidecar.client, stream=True).say("Hi", extra_headers={"x-request-id": "broken"})
    (line,) = eventually(lambda: logged(sidecar, "request", "broken"))
    assert (line["status"], line["outcome"]) == ("200", "error")
    assert "Overloaded" in console_api(sidecar, "activity").json()["requests"][-1]["error"]


def test_logs_can_be_json_and_can_hold_payloads(start, rig):
    bridge = start({"rig": rig.entry}, env={"TOOLBRIDGE_LOG_FORMAT": "json", "TOOLBRIDGE_LOG_PAYLOADS": "1"})
    bridge.run(call("rig__add", {"x": 1}))
    lines = [json.loads(line) for line in bridge.log.splitlines() if line.startswith("{")]
    (line,) = [line for line in lines if line.get("event") == "call"]
    assert (line["arguments"], line["result"], line["level"]) == ('{"x":1}', "2", "info")
    assert any("rig is up" in line.get("message", "") for line in lines)


def test_metrics_count_calls_rounds_tokens_and_time(start, rig, model):
    bridge = start({"rig": rig.entry})
    failing = call("rig__reply", {"result": {"content": [], "isError": True}})
    model.script(
        calls(call("rig__now"), failing, call("made_up"), call("rig__add")), Says("Done.", usage=CACHED)
    )
    Chat(bridge.client).say("Go.")
    bridge.run(call("rig__now"), call("rig__delete", {"key": "k"}))
    eventually(lambda: metric(bridge, "toolbridge_requests_total") == 2)
    counts = {
        ("rig__now", "ok"): 2,
        ("rig__reply", "error"): 1,
        ("rig__add", "invalid"): 1,
        ("(unknown)", "invalid"): 1,
        ("rig__delete", "held"): 1,
    }
    for (tool, outcome), count in counts.items():
        assert metric(bridge, "toolbridge_tool_calls_total", tool=tool, outcome=outcome) == count
    assert metric(bridge, "toolbridge_tool_call_duration_seconds_count") == 3
    assert metric(bridge, "toolbridge_rounds_total", model="m", outcome="ok") == 2
    tokens = [
        metric(bridge, "toolbridge_tokens_total", kind=kind) for kind in ("input", "cache_read", "output")
    ]
    assert tokens == [110, 80, 12]
    assert metric(bridge, "toolbridge_request_duration_seconds_sum", door="chat") > 0
    assert metric(bridge, "toolbridge_server_up", server="rig") == 1
    assert metric(bridge, "toolbridge_requests_in_flight") == 0
    text = bridge.http.get("/metrics").text
    assert all(line.startswith(("#", "toolbridge_")) for line in text.splitlines())
    assert "made_up" not in text


@pytest.mark.pure
@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (CACHED, (100, 80, 0, 7)),
        ({"prompt_tokens": 100, "completion_tokens": 7, "prompt_cache_hit_tokens": 80}, (100, 80, 0, 7)),
        (
            {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 80}},
            (100, 80, 0, 7),
        ),
        (
            {"input_tokens": 5, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 15},
            (100, 80, 15, 0),
        ),
        ({"prompt_tokens": "many", "completion_tokens": -1, "prompt_tokens_details": []}, (0, 0, 0, 0)),
    ],
)
def test_every_apis_usage_counts_the_cache_as_input(usage, expected):
    assert read_usage(usage) == expected


def test_spans_join_the_clients_trace_and_reach_the_server(start, rig, model, collector):
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    bridge = start({"rig": rig.entry}, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
    failing = call("rig__reply", {"result": {"content": [], "isError": True}})
    model.script(calls(call("rig__echo", {"body": "private"}, id="c1"), failing), Says("Done.", usage=CACHED))
    Chat(bridge.client).say("private", extra_headers={"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01"})
    bridge.stop()
    traced = sorted(
        (s for s in collector.spans if s.trace_id.hex() == TRACE_ID), key=lambda s: s.start_time_unix_nano
    )
    root = traced[0]
    assert (root.name, root.parent_span_id.hex()) == ("POST /v1/chat/completions", PARENT_ID)
    children = [span for span in traced if span.parent_span_id == root.span_id]
    names = ["select_tools", "chat m", "execute_tool rig__echo", "execute_tool rig__reply", "chat m"]
    assert sorted(span.name for span in children) == sorted(names)
    named = {span.name: attributes(span) for span in children}
    assert named["chat m"]["gen_ai.usage.cache_read.input_tokens"] == 80
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.call.id": "c1",
        "mcp.method.name": "tools/call",
    }
    assert expected.items() <= named["execute_tool rig__echo"].items()
    assert named["execute_tool rig__reply"]["error.type"] == "tool_error"
    assert all(TRACE_ID in sent["_meta"]["traceparent"] for sent in rig.received("tools/call"))
    assert "private" not in str(collector.spans)


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("get", "/v1/tools", None, "200"),
        ("post", "/v1/tools/select", {"messages": [{"role": "user", "content": "Add one."}]}, "200"),
        (
            "post",
            "/v1/tools/call",
            {"tool_calls": [call("rig__now"), call("rig__delete", {"key": "k"})]},
            "200",
        ),
        ("post", "/v1/tools/call", {}, "default"),
        ("get", "/readyz", None, "200"),
    ],
)
def test_replies_are_as_the_openapi_document_says(sidecar, method, path, body, status):
    document = sidecar.http.get("/openapi.json").json()
    for schema in document["components"]["schemas"].values():
        # A field that the document lacks is a fault in it.
        schema["additionalProperties"] = False
    described = document["paths"][path][method]["responses"][status]["content"]["application/json"]["schema"]
    reply = sidecar.http.request(method, path, json=body)
    assert reply.is_success == (status == "200")
    jsonschema_rs.validate(described | {"components": document["components"]}, reply.json())
