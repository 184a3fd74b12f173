"""A program with a loop of its own appends the signatures to the user's message, and leaves them there."""

import re

import pytest

from support import office
from support.model import call
from toolbridge import Bridge

QUESTIONS = ["Create a new branch", "Turn off the kitchen light", "Get the weather forecast for Oslo"]
DONE = {"role": "assistant", "content": "Done."}


def as_text(question, signatures):
    return f"{question}\n\n{signatures}"


def as_parts(question, signatures):
    return [{"type": "text", "text": text} for text in (question, signatures)]


def tools_in(selection):
    return set(re.findall(r"^(\w+)\(", selection["signatures"], re.MULTILINE))


@pytest.mark.anyio
async def test_the_library_keeps_the_definitions_as_the_conversation_grows(office_servers, tmp_path):
    config = {
        "mcpServers": office_servers,
        "store": str(tmp_path / "store.db"),
        "selection": {"model": False},
    }
    messages, selections = [], []
    async with Bridge.open(config) as bridge:
        for question in QUESTIONS:
            selection = await bridge.select([*messages, {"role": "user", "content": question}])
            messages.append({"role": "user", "content": f"{question}\n\n{selection.signatures}"})
            selections += [selection, await bridge.select(messages)]
            calls = [call("vcs__show_status", {"repository": "x"})]
            messages += [{"role": "assistant", "tool_calls": calls}, *await bridge.call(calls), DONE]
    assert selections[0].signatures
    assert [selection.tools for selection in selections] == [selections[0].tools] * 6
    assert selections[0].ranking == selections[1].ranking


@pytest.mark.parametrize("appended", [as_text, as_parts])
def test_signatures_do_not_count_as_the_users_words(start, office_servers, appended):
    bridge = start(office_servers)
    for question in (*QUESTIONS, "What is <more_tools> for? Create a new branch"):
        first = office.select(bridge, question)
        asked = {"role": "user", "content": appended(question, first["signatures"])}
        second = office.select(bridge, asked, DONE, "Lock the front door")
        assert second["tools"] == first["tools"]
        plain = office.select(bridge, question, DONE, "Lock the front door")
        assert second["ranking"] == plain["ranking"]
        # What the conversation holds already is not listed again, and nothing else is left out.
        assert tools_in(second) == tools_in(plain) - tools_in(first)
        assert office.select(bridge, asked) == first
