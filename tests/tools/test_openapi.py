"""Every address here is one of the tests' own loopback servers."""

import base64
import json
from urllib.parse import parse_qsl, unquote

import jsonschema
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model import call
from toolbridge_tools import SetupError
from toolbridge_tools.openapi import api_tools
from toolbridge_tools.openapi.client import Credentials
from tools.processes import http_server, stdio_server
from tools.rest_api import (
    BINARY,
    INTEGER,
    LIST,
    NULL,
    OBJECT,
    PNG,
    TEXT,
    array,
    described,
    form_of,
    listed,
    operation,
    parameter,
    parts_of,
    record,
    ref,
    sent,
    serving,
    taking,
)

KEY = "made-up-key-123"
FIND = [
    parameter("tag", LIST),
    parameter("ids", LIST, explode=False),
    parameter("either", LIST, style="pipeDelimited"),
    parameter("all", LIST, style="spaceDelimited"),
    parameter("point", OBJECT),
    parameter("filter", OBJECT, style="deepObject"),
    parameter("open", {"type": "boolean"}),
    parameter("q"),
    {"name": "where", "in": "query", "content": {"application/json": {"schema": OBJECT}}},
    *(parameter(name, place="header") for name in ("X-Trace", "Authorization", "x-api-key", "Host")),
    parameter("session", place="cookie"),
]
PATHS = {
    "/find": {"get": operation("find", *FIND), "head": operation("peek")},
    "/items/{id}": {
        "parameters": [parameter("id", {}, "path")],
        "get": operation("item", parameter("id")),
        "put": operation("replace", body=record(id=INTEGER)),
        "delete": operation("remove"),
    },
    "/at/{spot}": {"get": operation("at", parameter("spot", LIST, "path", style="matrix", explode=True))},
    "/comments": {
        "post": operation("comment", body=record(["body"], body=TEXT, to=TEXT | {"nullable": True}, cc=TEXT))
    },
    "/batch": {"post": operation("batch", body=LIST)},
    "/maybe": {"post": operation("maybe", body=record(["why"], why=TEXT), required=False)},
    "/pets": {"post": operation("pet", body={"allOf": [ref("Base"), record(["age"], age=INTEGER)]})},
    "/pay": {
        "post": operation("pay", body={"oneOf": [record(["card"], card=TEXT), record(["iban"], iban=TEXT)]})
    },
    "/trees": {"post": operation("tree", body=ref("Node"))},
    "/form": {
        "post": operation(
            "form",
            body=record(live={"type": "boolean"}, tags=LIST, meta=OBJECT, plain=OBJECT),
            media="application/x-www-form-urlencoded",
            meta={"style": "deepObject", "explode": True},
        )
    },
    "/upload": {
        "post": operation("upload", body=record(file=BINARY, info=OBJECT), media="multipart/form-data")
    },
    "/raw": {"put": operation("raw", body=BINARY, media="application/octet-stream")},
    "/odd": {"get": {"operationId": "odd", "parameters": [{"$ref": "#/nowhere"}]}},
}


@pytest.fixture(scope="module")
def server(shared_api, tmp_path_factory):
    file = described(tmp_path_factory.mktemp("api"), PATHS)
    with stdio_server(
        "openapi", file, "--base-url", f"{shared_api.url}/v1/", "--header", f"X-Api-Key: {KEY}"
    ) as each:
        yield each


def test_only_get_and_head_read_and_one_odd_operation_is_left_out(server):
    effects = server.effects()
    assert {name for name in effects if effects[name] != "destructive"} == {"find", "peek", "item", "at"}
    assert ("odd" in effects, len(effects)) == (False, 15)
    assert not any(tool.output_schema for tool in server.tools.values())


@pytest.mark.parametrize(
    ("arguments", "query"),
    [
        ({"tag": ["a", "b"]}, "tag=a&tag=b"),
        ({"ids": [1, "x,y"]}, "ids=1,x%2Cy"),
        ({"either": ["a", "b"], "all": ["c", "d"]}, "either=a%7Cb&all=c%20d"),
        ({"point": {"x": 0, "y": 2}}, "x=0&y=2"),
        ({"filter": {"mine": True, "in": [7]}}, "filter%5Bmine%5D=true&filter%5Bin%5D%5B0%5D=7"),
        ({"open": False, "q": None}, "open=false"),
        ({"where": {"a": 1}}, "where=%7B%22a%22%3A1%7D"),
    ],
)
def test_a_query_is_written_in_its_style(server, api, arguments, query):
    server.text("find", **arguments)
    assert (api.last.path, api.last.query) == ("/v1/find", query)


@settings(max_examples=30)
@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: text not in (".", "..")))
def test_any_text_stays_one_value(server, shared_api, text):
    server.text("item", id=text, id_query=text)
    _, _, _, segment = shared_api.last.path.split("/")
    assert (unquote(segment), parse_qsl(shared_api.last.query)) == (text, [("id", text)])


def test_values_in_a_path(server, api):
    server.text("item", id=[1, 2])
    server.text("at", spot=["a", "b"])
    assert [each.path for each in api.requests] == ["/v1/items/1,2", "/v1/at/;spot=a;spot=b"]
    assert '".."' in server.error("remove", id="..")
    assert "may not be empty" in server.error("remove", id="")
    assert "'id' is required" in server.error("remove", id=None)
    assert "Unknown argument 'opne'" in server.error("find", opne=True)
    assert "line break" in server.error("find", **{"X-Trace": "a\r\nX-Admin: 1"})
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("tool", "arguments", "body"),
    [
        ("replace", {"id": 7, "body": {"id": 8}}, {"id": 8}),
        ("comment", {"body": "Hi", "to": None, "cc": None}, {"body": "Hi", "to": None}),
        ("batch", {"body": [1, 2]}, [1, 2]),
        ("maybe", {}, None),
        ("pet", {"name": "Rex", "age": 3}, {"name": "Rex", "age": 3}),
        ("pet", {"body": {"name": "Rex", "age": 3}}, {"name": "Rex", "age": 3}),
        ("pay", {"card": "1"}, {"card": "1"}),
        ("pay", {"iban": "2"}, {"iban": "2"}),
        ("tree", (tree := {"children": [{"children": [{"children": [{"label": "x"}]}]}]}), tree),
    ],
)
def test_a_json_body(server, api, tool, arguments, body):
    server.text(tool, **arguments)
    assert json.loads(api.last.body or "null") == body


def test_a_composed_body_asks_for_what_a_request_must_hold(server):
    assert server.tools["pet"].input_schema == record(["name", "age"], name=TEXT, age=INTEGER)
    assert "card; or iban" in server.tools["pay"].description


def test_forms_and_files(server, api):
    server.text("form", live=True, tags=["a", "b"], meta={"plan": "gold"}, plain={"a": 1})
    pairs = [("live", "true"), ("tags", "a"), ("tags", "b"), ("meta[plan]", "gold"), ("plain", '{"a":1}')]
    assert parse_qsl(api.last.body.decode()) == pairs
    picture = f"data:image/png;name=a%22b.png;base64,{base64.b64encode(PNG).decode()}"
    server.text("upload", file=picture, info={"a": 1})
    assert parts_of(api.last) == [("a%22b.png", "image/png", PNG), (None, "application/json", b'{"a":1}')]
    server.text("raw", body=picture)
    assert api.last.body == PNG


def test_given_headers_are_sent_and_never_shown(server, api):
    server.text("find", session="a;b", **{"X-Trace": "t"})
    assert [api.last.headers[name] for name in ("x-api-key", "x-trace", "cookie")] == [
        KEY,
        "t",
        "session=a%3Bb",
    ]
    assert {"Authorization", "x-api-key", "Host"}.isdisjoint(server.tools["find"].input_schema["properties"])
    api.answer("/v1/find", f'{{"error": "{KEY} is wrong"}}'.encode(), 401)
    assert server.error("find") == 'The API answered 401 Unauthorized.\n{"error": "*** is wrong"}'


def test_redirects(server, api):
    api.answer("/v1/batch", status=307, location="/v2/batch")
    server.text("batch", body=[1])
    assert (api.last.method, api.last.path, api.last.body, api.last.headers["x-api-key"]) == (
        "POST",
        "/v2/batch",
        b"[1]",
        KEY,
    )
    with serving("127.0.0.2") as other:
        for path in ("/v1/batch", "/v1/find"):
            api.answer(path, status=307, location=other.url)
        assert other.url in server.error("batch", body=[1])
        assert "private or loopback" in server.error("find")
        assert other.requests == []


def test_a_write_whose_connection_drops_is_not_sent_again(server, api):
    api.answer("/v1/items/1", status=None)
    assert "may or may not have taken effect" in server.error("remove", id=1)
    assert len(api.requests) == 1


def test_replies(server, api):
    api.answer("/v1/find", b'{"id": 12345678901234567890123}', link='</v1/find?page=2>; rel="next"')
    result = server.call("find")
    assert (result.structured_content, "page=2" in result.content[1].text) == (
        {"id": 12345678901234567890123},
        True,
    )
    api.answer("/v1/find", b"[1]")
    assert server.data("find") == {"result": [1]}
    api.answer("/v1/find", status=204)
    assert server.text("find") == "204 No Content"
    api.answer("/v1/find", "café".encode("latin-1"), content_type="text/plain; charset=iso-8859-1")
    assert server.text("find") == "café"
    api.answer("/v1/find", PNG, content_type="application/octet-stream")
    assert server.call("find").content[0].mime_type == "image/png"
    api.answer("/v1/find", etag="7", set_cookie="secret")
    assert server.text("peek") == "200 OK\ncontent-type: application/json\netag: 7"


def test_swagger_in_yaml_over_several_files(api, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/country.yaml").write_text("type: string\nenum: [NO, on, 12:30, =, 2024-01-15]\n")
    (tmp_path / "parts/body.yaml").write_text("Order: {properties: {country: {$ref: country.yaml}}}\n")
    text = f"""
swagger: "2.0"
host: {api.url.removeprefix("http://")}
basePath: /base
schemes: [http]
paths:
  /orders:
    post:
      responses: {{200: {{description: Done}}}}
      parameters:
        - &ids {{name: ids, in: query, type: array, items: {{type: integer}}}}
        - {{<<: *ids, name: more, collectionFormat: multi}}
        - {{name: order, in: body, schema: {{$ref: "parts/body.yaml#/Order"}}}}
    put:
      parameters: [{{name: note, in: formData, type: string, required: true}}]
"""
    (tmp_path / "api.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    with stdio_server("openapi", tmp_path / "api.yaml") as server:
        country = server.tools["post_orders"].input_schema["properties"]["country"]
        assert country["enum"] == ["NO", "on", "12:30", "=", "2024-01-15"]
        server.text("post_orders", ids=[1, 2], more=[3, 4], country="NO")
        assert (api.last.path, api.last.query, api.last.body) == (
            "/base/orders",
            "ids=1,2&more=3&more=4",
            b'{"country":"NO"}',
        )
        server.text("put_orders", note="a b")
        assert api.last.body == b"note=a%20b"


def test_a_download_reaches_no_file_and_no_private_address_but_its_own(api, tmp_path):
    (tmp_path / "secret.json").write_text(json.dumps(parameter("secret")))
    with serving("127.0.0.2") as other:
        paths = {
            "/own": {"get": operation("own", {"$ref": "parameter.json"})},
            "/file": {"get": operation("file", {"$ref": (tmp_path / "secret.json").as_uri()})},
            "/private": {"get": operation("private", {"$ref": f"{other.url}/parameter.json"})},
            "/moved": {"get": operation("moved") | {"servers": [{"url": other.url}]}},
        }
        api.answer("/docs/api.json", described(tmp_path, paths, servers=[{"url": "/v3"}]).read_bytes())
        api.answer("/docs/parameter.json", json.dumps(parameter("q")).encode())
        with stdio_server("openapi", f"{api.url}/docs/api.json", "--header", f"X-Api-Key: {KEY}") as server:
            assert list(server.tools) == ["own", "moved"]
            assert "private or loopback" in server.error("moved")
            server.text("own", q="x")
        assert other.requests == []
    # The description may be hosted by somebody else than the API.
    assert [(each.path, each.headers["x-api-key"]) for each in api.requests] == [
        ("/docs/api.json", None),
        ("/docs/parameter.json", None),
        ("/v3/own", KEY),
    ]


def test_headers_stay_with_the_apis_own_origin(api, tmp_path):
    with serving("127.0.0.2") as other:
        paths = {"/files": {"servers": [{"url": other.url}], "get": operation("files")}}
        file = described(
            tmp_path, paths, servers=[{"url": "{at}", "variables": {"at": {"default": api.url}}}]
        )
        with stdio_server("openapi", file, "--header", f"X-Api-Key: {KEY}") as server:
            server.text("files")
        assert other.last.headers["x-api-key"] is None


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("path", "declared", "value", "target"),
    [
        ("/files/{x+}", parameter("x", place="path"), "a/b?c", "/files/a/b%3Fc?"),
        ("/v1/{+x}:run", parameter("x", place="path"), "a/b", "/v1/a/b:run?"),
        ("/v1/{x=shelves/*}", parameter("x", place="path"), "shelves/1", "/v1/shelves/1?"),
        ("/n/{x:[a-z]{1,3}}", parameter("x", place="path"), "a/b", "/n/a%2Fb?"),
        ("/n/{x}", parameter("x", place="path", allowReserved=True), "a?admin=1", "/n/a%3Fadmin=1?"),
        ("/find?kind=all&x={x}", parameter("x"), "a&b", "/find?kind=all&x=a%26b"),
        ("/find?x={x}", parameter("x", place="path"), "a", "/find?x=a"),
        ("/n", parameter("x", INTEGER | {"enum": ["1", "2"]}), 1, "/n?x=1"),
        ("/n", parameter("x", TEXT | {"enum": [True, False]}), "true", "/n?x=true"),
        ("/n", parameter("x", {"type": "boolean", "enum": [0, 1]}), True, "/n?x=true"),
        ("/n/:x/a:x/:xy", parameter("x", place="path"), "1", "/n/1/a:x/:xy?"),
    ],
)
def test_parameters_as_real_descriptions_write_them(api, tmp_path, path, declared, value, target):
    listing, _ = sent(api, tmp_path, {path: {"get": operation("get", declared)}}, {"x": value})
    assert (list(listing.input_schema["properties"]), f"{api.last.path}?{api.last.query}") == (["x"], target)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "body",
    [
        {"allOf": [{"oneOf": [record(a=TEXT), record(c=TEXT)]}, {"oneOf": [record(b=TEXT), record(d=TEXT)]}]},
        record(a=TEXT) | {"patternProperties": {"^b": TEXT}},
        record(a=TEXT) | {"if": record(["a"]), "then": record(b=TEXT)},
        {"allOf": [ref("Missing"), record(a=TEXT)]},
        record(a=TEXT, b=TEXT | {"default": "x" * 20_000}) | {"type": ["null", "object"]},
    ],
)
def test_every_property_that_a_body_admits_can_be_sent(api, tmp_path, body):
    sent(api, tmp_path, {"/p": {"post": operation("p", body=body)}}, {"a": "1", "b": "2"})
    assert json.loads(api.last.body) == {"a": "1", "b": "2"}


def posting(body, *parameters, method="post", **said):
    own = {
        "parameters": parameters,
        "requestBody": {"content": {"application/json": {"schema": body}}} | said,
    }
    return {"/p": {method: own}}


TITLED = record(["title"], title=TEXT, note=TEXT)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("paths", "required"),
    [
        (posting(TITLED), ["title"]),
        (posting(TITLED, parameter("note")), ["body"]),
        (posting(TITLED, required=False), None),
        (posting(TITLED, method="get"), None),
        (posting({"anyOf": [TITLED, {"type": "null"}]}), None),
        (posting(TITLED | {"nullable": True}), None),
    ],
)
def test_a_body_with_required_fields_is_asked_for_unless_it_is_said_to_be_optional(tmp_path, paths, required):
    (tool,) = listed(described(tmp_path, paths)).values()
    assert tool.input_schema.get("required") == required


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("said", [{}, {"required": False}])
def test_an_optional_body_is_sent_whole_or_not_at_all(api, tmp_path, said):
    _, result = sent(api, tmp_path, posting(TITLED, **said), {"note": "x"})
    assert (result.content[0].text, api.requests) == ("The argument 'title' is required.", [])
    sent(api, tmp_path, posting(TITLED, **said), {})
    assert api.last.body == b""


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("said", "body"), [({}, b"{}"), ({"required": False}, b""), ({"method": "get"}, b"")]
)
def test_a_body_of_optional_fields_with_none_given(api, tmp_path, said, body):
    sent(api, tmp_path, posting(record(name=TEXT), **said), {})
    assert api.last.body == body


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "schema", [{"enum": ["x"]}, TEXT | {"anyOf": [{"format": "date"}, {"maxLength": 3}]}]
)
def test_a_null_that_a_field_does_not_admit_is_left_out(api, tmp_path, schema):
    sent(api, tmp_path, posting(record(a=schema, b=TEXT)), {"a": None, "b": "1"})
    assert api.last.body == b'{"b":"1"}'


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_swaggers_host_and_media_types_as_people_write_them(api, tmp_path):
    form = {"parameters": [{"name": "a", "in": "formData", "type": "string"}]}
    more = {"swagger": "2.0", "host": f"{api.url}/", "basePath": "/v1"}
    more["consumes"] = ["multipart/form-data; charset=utf-8"]
    sent(api, tmp_path, {"/p": {"post": form}}, {"a": "1"}, **more)
    assert (api.last.path, api.last.headers.get_content_type()) == ("/v1/p", "multipart/form-data")


@pytest.mark.pure
def test_a_parameter_in_an_unknown_place_is_not_dropped_in_silence(tmp_path, caplog):
    own = operation("p", parameter("a", place="Query"), parameter("b", place="formData"))
    assert list(listed(described(tmp_path, {"/p": {"get": own}}))["p"].input_schema["properties"]) == ["a"]
    assert "without its parameter 'b'" in caplog.text


@pytest.mark.pure
def test_half_an_emoji_in_a_name_costs_only_its_operation(tmp_path):
    paths = {"/a": {"get": operation("a", parameter("\ud83d"))}, "/b": {"get": operation("b")}}
    assert list(listed(described(tmp_path, paths))) == ["b"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_given_cookie_is_not_asked_for_or_shown_and_a_file_keeps_its_type(api, tmp_path):
    own = [parameter("sid", place="cookie", required=True), parameter("x-mode", place="header")]
    item = {
        "parameters": [parameter("X-Mode", place="header", required=True)],
        "put": operation("put", *own, body=BINARY, media="image/*"),
    }
    servers = [{"url": "/v1"}, {"url": "{at}", "variables": {"at": {"enum": [api.url]}}}]
    api.answer("/p", f"{KEY} has expired".encode(), 401, location=f"/login?was={KEY}")
    picture = {"body": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"}
    listing, result = sent(api, tmp_path, {"/p": item}, picture, [f"Cookie: sid={KEY}"], servers=servers)
    assert list(listing.input_schema["properties"]) == ["x-mode", "body"]
    assert (api.last.headers["cookie"], api.last.headers["content-type"]) == (f"sid={KEY}", "image/png")
    assert result.content[0].text.endswith("*** has expired\nlocation: /login?was=***")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_form_goes_to_its_operations_own_server_under_its_own_type(api, tmp_path):
    paths = {"/form": PATHS["/form"] | {"servers": [{"url": "/v2"}]}}
    sent(api, tmp_path, paths, {"live": True}, ["Content-Type: application/json"])
    assert (api.last.path, api.last.headers["content-type"]) == (
        "/v2/form",
        "application/x-www-form-urlencoded",
    )


def test_a_server_with_an_unknown_variable_is_not_taken_for_the_descriptions_host(api, tmp_path):
    file = described(tmp_path, PATHS, servers=[{"url": f"{api.url}/{{tenant}}"}])
    api.answer("/api.json", file.read_bytes())
    with pytest.raises(SetupError, match="--base-url"):
        api_tools(f"{api.url}/api.json", None, Credentials([], []), 10)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_list_or_a_map_may_be_a_reference(api, tmp_path):
    shared = {
        "paths": {"/p": {"parameters": {"$ref": "#/first"}, "post": {"$ref": "#/post"}}},
        "first": [parameter("a")],
        "more": [{"$ref": "#/last"}, parameter("b")],
        "last": [parameter("c")],
        "post": {"parameters": {"$ref": "#/more"}, "requestBody": {"content": {"$ref": "#/content"}}},
        "content": {"application/json": {"$ref": "#/media"}},
        "media": {"schema": {"properties": {"$ref": "#/fields"}}},
        "fields": {"d": TEXT, "$ref": TEXT},
    }
    (tmp_path / "shared.json").write_text(json.dumps(shared))
    sent(api, tmp_path, {"$ref": "shared.json#/paths"}, dict.fromkeys(["a", "b", "c", "d", "$ref"], "1"))
    assert (api.last.query, api.last.body) == ("a=1&c=1&b=1", b'{"d":"1","$ref":"1"}')


@pytest.mark.pure
def test_parameters_that_cannot_be_found_cost_only_their_operation(tmp_path, caplog):
    paths = {"/a": {"get": {"parameters": {"$ref": "#/nowhere"}}}, "/b": {"get": operation("b")}}
    assert (list(listed(described(tmp_path, paths))), "points at nothing" in caplog.text) == (["b"], True)


PATCHED = record(
    name=TEXT,
    state={"enum": ["open"]},
    either={"oneOf": [INTEGER, record(a=TEXT)]},
    owner=ref("Node"),
    labels=OBJECT | {"additionalProperties": TEXT},
    rows=array(record(a=TEXT)),
)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    "patch",
    [
        dict.fromkeys(PATCHED["properties"]),
        {"owner": {"label": None}, "labels": {"old": None}, "either": {"a": None}},
    ],
)
def test_a_null_removes_a_field_in_a_merge_patch(api, tmp_path, patch, is_whole):
    own = operation(
        "p", parameter("name" if is_whole else "q"), body=PATCHED, media="application/merge-patch+json"
    )
    arguments = {"body": patch} if is_whole else patch
    listing, _ = sent(api, tmp_path, {"/p": {"patch": own}}, arguments)
    assert json.loads(api.last.body) == patch
    jsonschema.validate(arguments, listing.input_schema)


def test_a_null_removes_nothing_within_a_list(api, tmp_path):
    paths = taking(form_of(PATCHED, "application/merge-patch+json"), "patch")
    _, result = sent(api, tmp_path, paths, {"rows": [{"a": None}]})
    assert (result.is_error, api.requests) == (True, [])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_integer_is_sent_without_a_fraction(api, tmp_path):
    body = record(
        rows=array(record(n={"anyOf": [INTEGER, NULL]})),
        counts={"additionalProperties": INTEGER},
        price={"type": "number"},
    )
    own = operation(
        "p",
        parameter("id", INTEGER, "path"),
        parameter("ids", array(INTEGER)),
        parameter("x-n", INTEGER, "header"),
        body=body,
    )
    arguments = {"id": 1.0, "ids": [2.0, 1e23], "x-n": 3.0, "rows": [{"n": 4.0}], "counts": {"a": 5.0}}
    sent(api, tmp_path, {"/p/{id}": {"post": own}}, arguments | {"price": 6.0})
    assert (api.last.path, api.last.query, api.last.headers["x-n"]) == ("/p/1", f"ids=2&ids={10**23}", "3")
    assert api.last.body == b'{"rows":[{"n":4}],"counts":{"a":5},"price":6.0}'


@pytest.mark.parametrize("number", [2**53 + 1, 2**64 + 1])
def test_a_large_integer_is_exact_through_the_bridge(api, start, tmp_path, number):
    own = operation("p", parameter("q", INTEGER), body=record(n=INTEGER))
    described(tmp_path, {"/p": {"get": own}})
    api.answer("/p", b'{"id": %d}' % number)
    bridge = start({"api": {"openapi": "api.json", "base_url": api.url}})
    script = f"print((await api__p(q={number}, n={number}))['id'])"
    results = bridge.run(call("api__p", {"q": number, "n": number}), call("run_script", {"code": script}))
    assert [(each.query, each.body) for each in api.requests] == [(f"q={number}", b'{"n":%d}' % number)] * 2
    assert [str(number) in each for each in results] == [True, True]


def test_in_the_bridge(api, start, tmp_path):
    file = described(tmp_path, {"/find": PATHS["/find"]})
    with http_server(
        "openapi", file, "--base-url", api.url, "--forward-header", "X-Token=Authorization"
    ) as url:
        bridge = start(
            {
                "own": {"openapi": "api.json", "base_url": api.url, "headers": {"X-Api-Key": "${API_KEY}"}},
                "theirs": {"url": url, "forward_headers": ["X-Token"]},
            },
            env={"API_KEY": KEY},
        )
        bridge.run(call("own__find"))
        assert api.last.headers["x-api-key"] == KEY
        for token in ("Bearer ann", "Bearer bob"):
            bridge.run(call("theirs__find"), headers={"X-Token": token})
            assert api.last.headers["authorization"] == token
    command_lines = [
        " ".join(each.cmdline()) for each in psutil.Process(bridge.process.pid).children(recursive=True)
    ]
    assert [KEY in line for line in command_lines if " openapi " in line] == [False]
    assert KEY not in bridge.log


def test_what_cannot_start_says_why(refused_start, tmp_path):
    assert "--base-url" in refused_start("openapi", described(tmp_path, PATHS))
    assert KEY not in refused_start("openapi", tmp_path / "api.json", "--header", KEY)
    (tmp_path / "page.html").write_text("<html></html>")
    assert "not an API description" in refused_start("openapi", tmp_path / "page.html")


@pytest.mark.pure
def test_every_operation_gets_a_valid_name_of_its_own(tmp_path):
    ids = ["a/b", "a_b", "a.b", "x" * 70, "x" * 71, "créer", "名前", None, "twice", "twice"]
    names = listed(
        described(tmp_path, {f"/p{n}": {"get": {"operationId": each}} for n, each in enumerate(ids)})
    )
    assert list(names) == [
        "a_b_2",
        "a_b",
        "a_b_3",
        "x" * 64,
        "x" * 62 + "_2",
        "creer",
        "get_p6",
        "get_p7",
        "twice",
        "twice_2",
    ]


@pytest.mark.pure
def test_no_schema_is_too_large(tmp_path):
    doubling = {f"S{n}": record(**dict.fromkeys("abcd", ref(f"S{n + 1}"))) for n in range(40)}
    choosing = {
        f"C{n}": {"oneOf": [ref(f"C{n + 1}")] * 9, "allOf": [ref(f"C{n + 1}")] * 2} for n in range(40)
    }
    wide = record(
        ["last"], **{f"field{n}": TEXT | {"description": "Long. " * 50} for n in range(3000)}, last=TEXT
    )
    bodies = {"deep": ref("S0"), "choice": ref("C0"), "wide": wide}
    needed = [f"a_field_that_is_required_{n}" for n in range(290)]
    bodies["needy"] = record(needed, **dict.fromkeys(needed, TEXT))
    paths = {f"/{name}": {"post": operation(name, body=body)} for name, body in bodies.items()}
    tools = listed(described(tmp_path, paths, components={"schemas": doubling | choosing}))
    assert [len(json.dumps(tools[name].input_schema, separators=(",", ":"))) < 16_000 for name in bodies] == [
        True
    ] * 4
    assert tools["wide"].input_schema["required"] == ["last"]


KEYWORDS = """type enum const default format pattern minimum exclusiveMinimum maxLength items prefixItems
properties required additionalProperties oneOf anyOf allOf nullable readOnly description $ref""".split()
ODD_VALUES = st.recursive(
    st.sampled_from(
        [None, True, -1, 2.5, "string", "array", "file", "null", "(", "#/components/schemas/Node"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
)


@pytest.mark.pure
@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYWORDS), ODD_VALUES, min_size=1))
def test_any_schema_becomes_a_valid_one(tmp_path_factory, schema):
    paths = {"/p": {"post": operation("p", parameter("q", schema), body=schema)}}
    written = listed(described(tmp_path_factory.getbasetemp(), paths))["p"].input_schema
    jsonschema.Draft202012Validator.check_schema(written)
    assert "q" in written["properties"]
