"""An MCP result as text and images, with no server. `test_results.py` has what a model sees of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.content import blob
from support.values import json_values
from toolbridge.execution.results import render

pytestmark = pytest.mark.pure

PICTURE = {"type": "image", "mimeType": "image/png", "data": "AAAA"}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        ([text("a"), text(""), text("b")], "a\nb"),
        ("bare", "bare"),
        ([], "The tool succeeded, with no output."),
        ([blob("text/csv", "é,1".encode())], "[resource x:1] é,1"),
        (
            [blob("text/plain", b"\xff\xfe\xfd")],
            "[resource x:1] [text/plain, 3 bytes, which cannot be shown]",
        ),
        ([PICTURE | {"mimeType": "image/tiff"}], "[image/tiff, 3 bytes, which cannot be shown]"),
        ([{"type": "resource_link", "uri": "x:1", "name": "One"}], "[link x:1] One"),
        ([{"type": "new", "n": 1}], '{"type":"new","n":1}'),
    ],
)
def test_each_kind_of_content_is_put_in_words(content, shown):
    result = render({"content": content})
    assert (result.text, result.images, result.is_error) == (shown, (), False)


@pytest.mark.parametrize(
    ("words", "structured"),
    [
        ('{"n":1}', {"n": 1}),
        ("[1,\n 2]", {"result": "[1,\n 2]"}),
        ('{"n": 1}', {"content": {"n": 1}}),
        ("Ada is in Kyiv.", {"who": "Ada", "at": "Kyiv"}),
    ],
)
def test_structured_content_that_the_text_repeats_is_not_sent_twice(words, structured):
    assert render({"content": [text(words)], "structuredContent": structured}).text == words


@pytest.mark.parametrize("texts", [['{\n "result": [1, 2]\n}'], ["[1, 2]"], ["1", "2"]])
def test_a_copy_of_structured_content_is_sent_compact(texts):
    result = {"content": [*map(text, texts)], "structuredContent": {"result": [1, 2]}}
    assert render(result).text == '{"result":[1,2]}'


@pytest.mark.parametrize(
    ("words", "structured", "added"),
    [("Looked.", {"state": "ok"}, '{"state":"ok"}'), ("Page 1.", {"a": 1, "b": 1}, '{"a":1,"b":1}')],
)
def test_structured_content_that_says_more_is_added(words, structured, added):
    assert render({"content": [text(words)], "structuredContent": structured}).text == f"{words}\n{added}"


@pytest.mark.parametrize("reason", ["no row", "Error: no row"])
def test_a_failure_says_so_once_and_keeps_its_image(reason):
    result = render({"content": [text(reason), PICTURE], "isError": True})
    assert (result.text, result.is_error, len(result.images)) == (
        "Error: no row\n[image 1: image/png]",
        True,
        1,
    )


def test_images_beyond_the_eighth_are_only_named():
    result = render({"content": [PICTURE] * 9})
    assert (len(result.images), result.text.count("cannot be shown")) == (8, 1)


blocks = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "image", "audio", "resource", "resource_link"])},
    optional=dict.fromkeys(["text", "data", "mimeType", "resource", "uri"], json_values),
)


@given(json_values | st.lists(blocks, max_size=2), json_values, st.booleans())
def test_any_result_gives_the_model_some_text(content, structured, failed):
    result = render({"content": content, "structuredContent": structured, "isError": failed})
    assert (bool(result.text.strip()), result.is_error, result.ran) == (True, failed, True)
