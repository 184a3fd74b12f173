"""The writers of the three APIs, used directly."""

import pytest

from toolbridge.dialects.translation import DIALECTS

pytestmark = pytest.mark.pure


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_seen_after_foretells_say_and_changes_nothing(dialect):
    body = {"model": "m", "max_tokens": 9, dialect.history_fields[0]: [dialect.user_item("Hello.")]}
    writer = dialect.writer(dialect.read_request(body))
    writer.write([{"content": "Let me see."}])
    foretold = writer.seen_after("May I?")
    assert [dialect.summarize(item).text for item in writer.seen()] == ["Let me see."]
    writer.say("May I?")
    assert writer.seen() == foretold
    assert dialect.summarize(foretold[-1]).text.endswith("May I?")
