"""A script's calls take the one path, and the model is told what came of them."""

import json
import re

import pytest

from support.chat import Chat
from support.content import blob
from support.mcp_clients import HttpClient
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, tool
from support.scripts import returning, script

ORDERS = {"orders": [{"id": n, "status": "late" if n % 4 else "paid"} for n in range(4000)], "count": 4000}


def test_a_script_moves_data_that_the_model_never_sees(chat, model, rig):
    code = "text = rig__repeat(text='é \\n', times=50_000)\nrig__put(key='copy', value=text)\nlen(text)"
    model.script(calls(script(code)))
    assert chat.say("Copy it.").content == "150000\nWrites that ran: rig__put."
    assert rig.ran("put") == [{"key": "copy", "value": "é \n" * 50_000}]
    assert "run_script" in model.offered()


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('a')\n{'b': 1}", 'a\n{"b":1}'),
        ("x = 1", "The script ran, and printed nothing."),
        ("await rig__now()", "noon"),
        ("'rig__now' in call_tool('search_tools', {'query': 'rig__now'})", "true"),
        ("async def main(): rig__now()\nmain()\nprint('Done.')", "Done.\nNever awaited, so not run: main."),
        ("call_tool('rig__add', {'x': 1})", "2"),
        (f"{returning(structuredContent={'n': [1]}, text='One.')}['n']", "[1]"),
        (f"repr({returning(text=' ')})", "' '"),
        (f"repr({returning()})", "''"),
        ("import asyncio\n(await asyncio.gather(*(rig__add(x=n) for n in range(200))))[-1]", "200"),
    ],
)
def test_what_a_script_gets_and_gives(sidecar, code, told):
    assert sidecar.run(script(code)) == [told]


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ([blob("text/csv", "é,n\r\n1,2\n".encode())], "é,n\r\n1,2\n"),
        ([blob("application/json; charset=utf-8", b"[1]")], "[1]"),
        ([blob("text/plain", b"")], ""),
        (
            [{"type": "text", "text": "Done."}, blob("application/pdf", b"%PDF\xff")],
            {"text": "Done.", "files": [{"uri": "x:1", "mimeType": "application/pdf", "base64": "JVBERv8="}]},
        ),
        (
            [blob("text/plain", b"\xff")],
            {"text": "", "files": [{"uri": "x:1", "mimeType": "text/plain", "base64": "/w=="}]},
        ),
        (
            [{"type": "image", "mimeType": "image/png", "data": "AAAA"}],
            {"text": "", "files": [{"mimeType": "image/png", "base64": "AAAA"}]},
        ),
    ],
)
def test_a_file_in_a_result_reaches_a_script_unchanged(sidecar, content, value):
    (told,) = sidecar.run(script(f"[{returning(content=content)}]"))
    assert json.loads(told) == [value]


def test_an_argument_that_python_cannot_name_may_end_in_an_underscore(start, tmp_path):
    rig = Rig(tmp_path, tools=[tool("echo", "Echo.", READ, **dict.fromkeys(["from", "in", "in_"], "string"))])
    (told,) = start({"rig": rig.entry}).run(script("rig__echo(from_='a', in_='b', as_='c')"))
    assert json.loads(told) == {"from": "a", "in_": "b", "as_": "c"}


def test_gathered_reads_run_together(sidecar):
    code = "import asyncio\nawait asyncio.gather(rig__sleep(seconds=1), rig__sleep(seconds=1))"
    first, second = map(json.loads, json.loads(sidecar.run(script(code))[0]))
    assert first["from"] < second["to"] and second["from"] < first["to"]


def test_failures_are_told_even_if_they_are_caught(sidecar):
    code = f"""
failing = lambda: {returning(text="no row", isError=True)}
for attempt in (lambda: rig__add(x="a"), failing, lambda: call_tool("nope", {{}})):
    try:
        attempt()
    except Exception:
        print("caught")
"""
    (told,) = sidecar.run(script(code))
    assert told.startswith("caught\ncaught\ncaught\nCalls that failed: rig__add, rig__reply, nope.")
    assert "no row" in told


@pytest.mark.parametrize(
    ("pages", "is_told"),
    [
        ([{"structuredContent": {"rows": [], "truncated": "Only 5 rows."}}, {"text": "x"}], True),
        ([{"text": "rows\n[truncated]"}], True),
        ([{"text": '{"has_more": true}'}], True),
        ([{"text": "[Output truncated.]", "structuredContent": {"rows": []}}], True),
        ([{"text": '{"rows": [], "truncated": false}'}], False),
        ([{"structuredContent": {"next_cursor": "2"}}, {"structuredContent": {"next_cursor": None}}], False),
        ([{"structuredContent": {"truncated": False}}, {"text": "The table was truncated."}], False),
    ],
)
def test_a_partial_result_is_not_taken_for_a_whole_one(sidecar, pages, is_told):
    (told,) = sidecar.run(script("\n".join([*(returning(**page) for page in pages), "'sum'"])))
    assert ("said they were truncated" in told) == is_told


@pytest.mark.parametrize(
    ("first", "second", "is_told"),
    [
        ("customer='big'", "customer='small'", True),
        ("customer='big', page=1", "customer='small', page=2", True),
        ("page='Tea'", "page='Coffee'", True),
        ("start_date='2026-01-01'", "start_date='2026-02-01'", True),
        ("customer='big'", "limit=5", True),
        ("customer='big', page=0", "customer='big', page=1", False),
        ("url='a'", "url='a', start_index=5000, max_length=9000", False),
        ("where={'n': 1}", "where={'n': 1}, paging={'pageToken': 'b'}", False),
        ("customer='big'", "cursor='b'", False),
    ],
)
def test_only_a_page_of_the_same_query_goes_on_with_it(sidecar, first, second, is_told):
    (told,) = sidecar.run(script(f"rig__echo({first}, next_cursor='b')\nrig__echo({second})"))
    assert told.endswith('may be partial: rig__echo (next_cursor: "b")') == is_told


def test_an_error_gives_the_line_the_writes_and_the_shapes(sidecar):
    orders = returning(structuredContent={"orders": [{"id": 1}]})
    code = f"rig__put(key='k', value='v')\nprint('so far')\n{orders}['rows']"
    (told,) = sidecar.run(script(code))
    assert told.startswith("Error: the script failed: KeyError")
    for part in ("line 3", "so far", 'rig__put {"key":"k","value":"v"}', "{orders: list[1] of {id: int}}"):
        assert part in told


def test_the_account_survives_a_long_output(sidecar):
    (told,) = sidecar.run(script("rig__put(key='k', value='v')\nprint('x' * 100_000)"))
    assert (len(told) < 33_000, told.endswith("Writes that ran: rig__put.")) == (True, True)


@pytest.mark.parametrize(
    ("result", "shown", "code"),
    [
        ({"structuredContent": ORDERS}, "orders: list[4000] of {id: int, status: str}", "r['count']"),
        ({"structuredContent": ORDERS, "text": "Found."}, "Found.\nShape:", "r['count']"),
        ({"text": json.dumps(ORDERS, indent=1)}, "for json.loads", "json.loads(r)['count']"),
        ({"text": "a" * 40_000 + "the end"}, "aathe end", "len(r[:4000])"),
        (
            {"text": "a" * 40_000, "structuredContent": {"body": "a" * 40_000}},
            "is {body: str}",
            "len(r['body']) // 10",
        ),
    ],
    ids=["structured", "with prose", "JSON text", "text", "text in a field"],
)
def test_a_long_result_is_outlined_and_whole_in_a_script(sidecar, result, shown, code):
    fields = dict(result)
    content = [{"type": "text", "text": fields.pop("text")}] if "text" in fields else []
    (told,) = sidecar.run(call("rig__reply", {"result": fields | {"content": content}}))
    assert shown in told and len(told.encode()) <= 32_000
    entry = script(f"import json\nr = {re.search(r'result[(].*?[)]', told)[0]}\n{code}")
    assert sidecar.run(entry) == ["4000"]
    assert "no result with that id" in sidecar.run(entry, headers={"X-Toolbridge-User": "other"})[0]


@pytest.mark.parametrize(
    ("entry", "headers", "told"),
    [
        (script("rig__put(key='k', value='v')", "run_read_script"), {}, "Use run_script for it"),
        (
            call("call_read_tool", {"name": "run_script", "arguments": {"code": "rig__crash()"}}),
            {},
            "Use run_script",
        ),
        (
            script("call_tool('call_tool', {'name': 'rig__crash', 'arguments': {}})", "run_read_script"),
            {},
            "Use run",
        ),
        (script("call_tool('rig__crash', {})"), {"X-Toolbridge-Tools": "read-only"}, "no tool named"),
        (script("call_tool('run_script', {'code': 'rig__crash()'})"), {}, "cannot run another"),
        (call("run_script", {"code": " "}), {}, '"code" must be'),
    ],
)
def test_a_script_reaches_no_more_than_its_caller(sidecar, rig, entry, headers, told):
    assert told in sidecar.run(entry, headers=headers)[0]
    assert rig.ran() == []


def test_tool_choice_holds_inside_a_script(chat, model, rig):
    allowed = [{"type": "function", "function": {"name": name}} for name in ("run_script", "rig__now")]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": allowed}}
    model.script(calls(script("rig__now()\nrig__put(key='k', value='v')")))
    assert "allows only these tools" in chat.say("Go.", tool_choice=choice).content
    assert rig.ran() == ["now"]


def test_scripts_can_be_switched_off_and_a_bridge_with_no_tools_has_none(start, model, tmp_path):
    bridge = start({"rig": Rig(tmp_path).entry}, loop={"scripts": False})
    bridge.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi."}])
    assert "run_script" not in model.offered()
    assert "not available" in bridge.run(script("1"))[0]
    bridge.reconfigure(bridge.config | {"mcpServers": {}, "loop": {}})
    model.script()
    bridge.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hello."}])
    assert "tools" not in model.requests[0]


def test_a_catalogue_that_is_sent_whole_still_shows_its_return_types(start, model, tmp_path):
    rows = {"type": "object", "properties": {"rows": {"type": "array", "items": {"type": "integer"}}}}
    tools = [{"name": name, "outputSchema": rows} for name in ("get_a", "get_b")]
    bridge = start({"db": Rig(tmp_path, tools=tools).entry})
    assert "db__get_a, db__get_b -> {rows" in str(HttpClient(bridge).result("tools/list"))
    Chat(bridge.client).say("Hi.")
    assert "db__get_a, db__get_b -> {rows" in model.requests[0]["tools"][-1]["function"]["description"]
