"""Lines and links, whatever text goes into them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from toolbridge.core.artifacts import ROUTE, new_artifact_id
from toolbridge.core.calls import File
from toolbridge.dialects import shown

pytestmark = pytest.mark.pure

texts = st.text() | st.lists(st.sampled_from([*"`*_[]()<>\\!&#\n ⚙a", "</think>", "http://x"])).map("".join)


def parsed(markdown):
    _, paragraph, _ = MarkdownIt().parse(markdown)
    return paragraph.children


def after_resending(text):
    return shown.as_never_shown([{"role": "assistant", "content": text}])[0]["content"]


@given(texts, texts)
def test_a_line_is_only_text_and_can_be_taken_back(tool, detail):
    line = shown.line(tool, "failed after", "1.5 s", detail)
    assert {token.type for token in parsed(line)} == {"text", "code_inline"}
    assert "<" not in line
    assert after_resending(f"{line}Answer.") == "Answer."


@given(texts.filter(bool).map(lambda name: name[:120]))
def test_a_link_is_one_link_and_can_be_taken_back(name):
    file = File(new_artifact_id(), "text/csv", name)
    link = shown.link(file, url := f"http://localhost{ROUTE}{file.id}")
    opening, *label, _ = parsed(link)
    assert (opening.attrs, {token.type for token in label}) == ({"href": url}, {"text"})
    assert after_resending(f"Answer.\n\n{link}") == "Answer."


def test_a_models_own_gear_and_links_stay():
    text = "⚙ Settings, then ⚙ `Save`. See [the docs](http://localhost/v1/artifacts/1)."
    assert after_resending(text) == text


def test_calls_and_the_types_of_parts_are_never_edited():
    line = shown.line("a", "started")
    reply = {"role": "assistant", "content": [{"type": line, "id": line, "name": line, "input": {"a": line}}]}
    assert shown.as_never_shown([reply]) == [reply]
