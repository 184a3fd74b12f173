"""A file reaches the API as its bytes, however the description declares it."""

import base64
import json
from urllib.parse import quote

import pytest

from tools.rest_api import (
    BINARY,
    NULL,
    OBJECT,
    OCTETS,
    PNG,
    TEXT,
    array,
    form_of,
    parameter,
    parts_of,
    record,
    ref,
    sent,
    taking,
)

PICTURE = f"data:image/png;name=a.png;base64,{base64.b64encode(PNG).decode()}"
UPLOADED = ("a.png", "image/png", PNG)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("content", "label"),
    [
        ({OCTETS: {}}, OCTETS),
        ({"image/jpeg": None, "Image/PNG; q=1": None}, "image/png"),
        ({"*/*": {}}, "image/png"),
        ({"*/*": {"schema": {}}}, "image/png"),
        ({"application/*": {"schema": {"description": "Any file."}}}, OCTETS),
        ({"*/*": {"schema": ref("File")}}, "image/png"),
        ({"*/*": {"schema": {"anyOf": [{"allOf": [ref("File")]}, NULL]}}}, "image/png"),
        ({"*/*": {"schema": TEXT | {"contentMediaType": "image/png"}}}, "image/png"),
        ({"application/json": {"schema": BINARY}}, "application/json"),
        ({"application/json": {"schema": BINARY}, OCTETS: {"schema": BINARY}}, OCTETS),
        ({"application/json": {}, "image/png": {}}, "image/png"),
    ],
)
def test_upload_as_the_whole_body(api, tmp_path, content, label):
    listing, _ = sent(api, tmp_path, taking(content), {"body": PICTURE})
    assert (api.last.body, api.last.headers["content-type"]) == (PNG, label)
    assert "base64" in listing.input_schema["properties"]["body"]["description"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("content", "value", "label", "body"),
    [
        ({"*/*": {}}, "a,b", OCTETS, b"a,b"),
        ({"*/*": {}}, "data:text/csv,a%2Cb", "text/csv", b"a,b"),
        ({"*/*": {}}, "data:a,b", OCTETS, b"data:a,b"),
        ({"*/*": {}}, {"a": 1}, "application/json", b'{"a":1}'),
        ({"*/*": {"schema": OBJECT}}, {"a": 1}, "application/json", b'{"a":1}'),
        ({"application/json": {}}, PICTURE, "application/json", json.dumps(PICTURE).encode()),
    ],
)
def test_upload_or_json_where_the_body_may_be_anything(api, tmp_path, content, value, label, body):
    sent(api, tmp_path, taking(content), {"body": value})
    assert (api.last.headers["content-type"], api.last.body) == (label, body)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("is_list", [False, True])
@pytest.mark.parametrize(
    ("schema", "stated"),
    [
        ({}, None),
        ({"description": "A scan."}, None),
        ({}, "image/png, image/jpeg"),
        (TEXT, "image/*"),
        (TEXT, "text/csv"),
        (BINARY, "application/json"),
        (BINARY | {"nullable": True, "maxLength": 20}, None),
        ({"contentMediaType": "image/png"}, None),
        (TEXT | {"contentMediaType": "image/png", "contentEncoding": "binary"}, None),
        ({"allOf": [ref("File")], "description": "A scan."}, None),
        ({"anyOf": [NULL, ref("File")]}, None),
        ({"oneOf": [OBJECT, TEXT, BINARY]}, None),
    ],
)
def test_upload_in_a_form(api, tmp_path, schema, stated, is_list):
    content = form_of(record(f=array(schema) if is_list else schema), f={"contentType": stated})
    listing, _ = sent(api, tmp_path, taking(content), {"f": [PICTURE] * 2 if is_list else PICTURE})
    assert parts_of(api.last) == [UPLOADED] * (1 + is_list)
    assert "base64" in listing.input_schema["properties"]["f"]["description"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        (form_of(None), {"body": {"f": PICTURE}}),
        (form_of(OBJECT | {"additionalProperties": BINARY}), {"body": {"f": PICTURE}}),
        (form_of(record(a=TEXT) | {"patternProperties": {"^f": BINARY}}), {"f": PICTURE}),
        (form_of(record(f={"oneOf": [BINARY, array(BINARY)]})), {"f": [PICTURE]}),
        (form_of(record(f={"oneOf": [array(BINARY), BINARY]})), {"f": PICTURE}),
        (form_of(record(f=BINARY), "multipart/mixed"), {"f": PICTURE}),
    ],
)
def test_upload_in_a_form_of_another_shape(api, tmp_path, content, arguments):
    listing, _ = sent(api, tmp_path, taking(content), arguments)
    assert (parts_of(api.last), [api.last.headers.get_content_type()]) == ([UPLOADED], [*content])
    assert "base64" in listing.model_dump_json()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("schema", "value", "part"),
    [
        (TEXT, PICTURE, (None, "text/plain", PICTURE.encode())),
        (TEXT | {"format": "byte"}, PICTURE, (None, "text/plain", base64.b64encode(PNG))),
        (TEXT | {"contentEncoding": "base64"}, "YQ==", (None, "text/plain", b"YQ==")),
        (TEXT | {"contentMediaType": "application/json"}, "[]", (None, "text/plain", b"[]")),
        ({"anyOf": [BINARY, TEXT]}, "file-1", (None, "text/plain", b"file-1")),
        ({}, {"a": 1}, (None, "application/json", b'{"a":1}')),
        (BINARY, "words", ("f.txt", "text/plain", b"words")),
    ],
)
def test_upload_is_not_made_of_a_field_that_is_no_file(api, tmp_path, schema, value, part):
    sent(api, tmp_path, taking(form_of(record(f=schema))), {"f": value})
    assert parts_of(api.last) == [part]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_upload_goes_as_multipart_where_json_is_taken_too(api, tmp_path):
    schema = record(f=BINARY | {"nullable": True})
    paths = taking(form_of(schema, "application/json") | form_of(schema))
    sent(api, tmp_path, paths, {"f": PICTURE})
    assert parts_of(api.last) == [UPLOADED]
    sent(api, tmp_path, paths, {"f": None})
    assert api.last.body == b'{"f":null}'


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_upload_in_a_form_that_is_only_urlencoded(api, tmp_path):
    sent(
        api, tmp_path, taking(form_of(record(f=BINARY), "application/x-www-form-urlencoded")), {"f": PICTURE}
    )
    assert api.last.body.decode() == f"f={quote(PNG)}"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("consumes", [[], ["application/json"], ["*/*"], ["application/json", OCTETS]])
@pytest.mark.parametrize("schema", [ref("File"), {"type": "file"}])
def test_upload_as_swaggers_body(api, tmp_path, schema, consumes):
    own = {"parameters": [parameter("f", schema, "body")], "consumes": consumes}
    sent(api, tmp_path, {"/p": {"post": own}}, {"body": PICTURE}, swagger="2.0", host=api.url)
    assert api.last.body == PNG


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "field", [{"type": "file"}, BINARY, {"schema": ref("File")}, array({"type": "file"})]
)
def test_upload_in_swaggers_form(api, tmp_path, field):
    own = {"parameters": [{"name": "f", "in": "formData"} | field]}
    value = [PICTURE] if "items" in field else PICTURE
    sent(api, tmp_path, {"/p": {"post": own}}, {"f": value}, swagger="2.0", host=api.url)
    assert parts_of(api.last) == [UPLOADED]
