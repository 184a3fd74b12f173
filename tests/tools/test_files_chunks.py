"""Reading and searching a chunk at a time agree with doing it to the whole text, wherever chunks end."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbridge_tools.files import finding, reading
from toolbridge_tools.files.roots import Roots

pytestmark = pytest.mark.pure

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
LINES = st.lists(st.text("abж ", max_size=5), min_size=1, max_size=12)
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("chunks").resolve() / "a"


def search(file, query):
    pattern = finding.compile_query(query, is_regex=True, case_sensitive=True)
    return finding.search(Roots([file.parent]), file, None, pattern)


@seeded
@given(LINES, LINE_ENDS, st.integers(1, 30), st.data())
def test_a_range_is_those_lines(file, lines, line_end, chunk, data):
    file.write_bytes("".join(line + line_end for line in lines).encode())
    start = data.draw(st.integers(1, len(lines)))
    end = data.draw(st.integers(start, 15))
    wanted = "".join(f"{line}\n" for line in lines[start - 1 : end])
    with patch.object(reading, "CHUNK_CHARS", chunk):
        assert reading.read_range(file, start, end, 1) == wanted
        assert reading.read_range(file, start - len(lines) - 1, end, 1) == wanted
        assert reading.read_range(file, -start, None, 1) == "".join(f"{line}\n" for line in lines[-start:])


@seeded
@given(
    LINES,
    LINE_ENDS,
    st.integers(6, 20),
    st.sampled_from(["a", "bж", "^a", "b$", "^$", "a*", r"^\s+b", "a[^ж]*b", r"\s$"]),
)
def test_a_search_finds_each_matching_line_once(file, lines, line_end, chunk, query):
    file.write_bytes("".join(line + line_end for line in lines).encode())
    pattern = finding.compile_query(query, is_regex=True, case_sensitive=True)
    wanted = [f"a:{number}: {line}" for number, line in enumerate(lines, 1) if pattern.search(line)]
    with patch.object(finding, "CHUNK_CHARS", chunk):
        assert search(file, query) == ("\n".join(wanted) or "No matches.")


def test_a_slow_pattern_is_stopped_and_earlier_matches_are_kept(file):
    file.write_text("aa\n" + "a" * 80 + "!")
    with patch.object(finding, "TIME_LIMIT_S", 0.2):
        assert search(file, "^(a|aa)+$").startswith("a:1: aa\n[Stopped after")
