"""Cutting output into lines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbridge.servers.framing import LineSplitter, error_in_place_of

pytestmark = pytest.mark.pure


@settings(derandomize=True)
@given(st.lists(st.text("a\n").map(str.encode)))
def test_lines_do_not_depend_on_the_chunks(chunks):
    splitter = LineSplitter()
    lines = [line.text for chunk in chunks for line in splitter.feed(chunk)]
    assert lines == b"".join(chunks).split(b"\n")[:-1]


def test_a_request_of_ten_times_the_limit_is_not_kept_or_taken_for_a_reply():
    splitter = LineSplitter()
    chunks = [b'{"jsonrpc":"2.0","id":7,"method":"m","params":"', *[b"x" * 2**20] * 640, b'"}\nnext\n']
    large, following = (line for chunk in chunks for line in splitter.feed(chunk))
    assert (len(large.text) < 1000, error_in_place_of(large), following) == (True, None, (b"next", False))
