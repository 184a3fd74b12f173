"""Real agents and frameworks with the sidecar as their provider, by real models' names, over each API.

The cells marked `quick` always run. TOOLBRIDGE_TEST_ALL_CLIENTS=1 runs them all.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from support import agents
from support.apis import Thinks
from support.model import call
from support.sidecar import Sidecar

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]

# The client, the model, the upstream's API, and for a framework its own API and its style.
CELLS = """
codex          gpt-5.6-sol           responses                       quick
codex          gpt-5.6-sol           chat
codex          claude-sonnet-5-5     messages                        quick
codex          Qwen/Qwen3.5-27B      chat
claude-code    claude-sonnet-5-5     messages                        quick
claude-code    gpt-5.6-sol           responses
claude-code    qwen3-coder:30b       chat                            quick
claude-code    Qwen/Qwen3.5-27B      chat
claude-code    mistral-large-latest  chat
opencode       mistral-large-latest  chat
opencode       claude-sonnet-5-5     messages
opencode       gpt-5.6-sol           responses
qwen-code      Qwen/Qwen3.5-27B      chat
qwen-code      claude-sonnet-5-5     messages
qwen-code      gpt-5.6-sol           responses
cline          Qwen/Qwen3.5-27B      chat
cline          claude-sonnet-5-5     messages
cline          gpt-5.6-sol           responses
langchain      gemini-3-pro          chat       responses  streamed
langchain      claude-sonnet-5-5     messages   chat       plain
langchain      gpt-5.6-sol           responses  messages   streamed
langchain      gpt-5.6-sol           responses  chat       forced
langchain      claude-sonnet-5-5     messages   chat       format
pydantic-ai    Qwen/Qwen3.5-27B      chat       messages   streamed
pydantic-ai    claude-sonnet-5-5     messages   chat       streamed
pydantic-ai    gpt-5.6-sol           responses  responses  streamed
pydantic-ai    gpt-5.6-sol           responses  chat       forced
pydantic-ai    claude-sonnet-5-5     messages   responses  forced
pydantic-ai    gpt-5.6-sol           responses  chat       format
openai-agents  mistral-large-latest  chat       responses  handoff
openai-agents  claude-sonnet-5-5     messages   responses  handoff   quick
openai-agents  gpt-5.6-sol           responses  chat       handoff
ai-sdk         gemini-3-pro          chat       messages   streamed  quick
ai-sdk         claude-sonnet-5-5     messages   responses  streamed  quick
ai-sdk         gpt-5.6-sol           responses  responses  plain     quick
ai-sdk         gpt-5.6-sol           responses  chat       streamed  quick
"""

# Each agent, and the call by which its model reads a file.
AGENTS = {
    "codex": (agents.Codex, lambda path: call("exec_command", {"cmd": f"cat {path}"})),
    "claude-code": (agents.ClaudeCode, lambda path: call("Read", {"file_path": path})),
    "opencode": (agents.Opencode, lambda path: call("read", {"filePath": path})),
    "qwen-code": (agents.Qwen, lambda path: call("read_file", {"file_path": path})),
    "cline": (agents.Cline, lambda path: call("read_files", {"files": [{"path": path}]})),
}
PROGRAMS = Path(__file__).with_name("programs")
LANGCHAIN_AND_PYDANTIC_AI = (
    "langchain==1.5.0",
    "langchain-openai==1.7.4",
    "langchain-anthropic==1.7.10",
    "pydantic-ai-slim==2.68.0",
)
PYTHON_PACKAGES = {
    "langchain": LANGCHAIN_AND_PYDANTIC_AI,
    "pydantic-ai": LANGCHAIN_AND_PYDANTIC_AI,
    "openai-agents": ["openai-agents==0.30.0"],
}
# What only a refusal can tell the bridge, since no mock has its provider's host. It must learn each at once.
MENDS = {("gpt-5.6-sol", "chat"): 1, ("qwen3-coder:30b", "chat"): 2, ("mistral-large-latest", "chat"): 1}
NOTE = "Written by the user."


def cells():
    for row in map(str.split, CELLS.strip().splitlines()):
        client, model, api, *options = cell = [word for word in row if word != "quick"]
        if "quick" in row or os.environ.get("TOOLBRIDGE_TEST_ALL_CLIENTS"):
            yield pytest.param(client, model, api, options, id="-".join(cell))


@pytest.fixture(scope="module")
def bridge_over(tmp_path_factory, shared_provider, shared_rig):
    @cache
    def bridge(api):
        config = {
            "mcpServers": {"rig": shared_rig.entry},
            "upstreams": {"main": {"base_url": shared_provider.url, "api": api}},
            "selection": {"model": False},
        }
        return running.enter_context(Sidecar(tmp_path_factory.mktemp(api), config))

    with ExitStack() as running:
        yield bridge


@pytest.fixture
def say(npm_package, python_with, tmp_path, bridge_over, client, model, api, options):
    """Gives the client's answer to the next message of one conversation."""
    url = f"{bridge_over(api).url}/v1"
    if client in AGENTS:
        agent = AGENTS[client][0](npm_package, tmp_path, url, {}, model)
    elif client in PYTHON_PACKAGES:
        program = PROGRAMS / f"chat_{client.replace('-', '_')}.py"
        agent = agents.Program(tmp_path, python_with(*PYTHON_PACKAGES[client]), program, url, model, *options)
    else:
        (tmp_path / "node_modules").symlink_to(npm_package(*agents.AI_SDK))
        program = shutil.copy(PROGRAMS / "chat_ai_sdk.mjs", tmp_path)
        agent = agents.Program(tmp_path, "node", program, url, model, *options)
    with agent.conversation() as say:
        yield say


def reading(client, model, path):
    # Codex gives this model one tool, for scripts, in an `additional_tools` item.
    if client == "codex" and model.startswith("gpt"):
        code = f"text(await tools.exec_command({json.dumps({'cmd': f'cat {path}'})}))"
        return call("exec", {"input": code})
    return AGENTS[client][1](path) if client in AGENTS else call("read_note", {"path": path})


def answering(text, options):
    if "forced" in options:
        return Thinks(None, [call("Answer", {"text": text})])
    return Thinks(json.dumps({"text": text}) if "format" in options else text)


def in_the_conversation(*replies):
    """The requests that a client makes for itself, such as for a title, get none of `replies`."""
    replies = list(replies)
    return lambda body: replies.pop(0) if "rig__add" in json.dumps(body.get("tools")) else "A title"


@pytest.mark.parametrize(("client", "model", "api", "options"), [*cells()])
def test_a_client_uses_its_tool_and_ours_remembers_both_and_approves(
    say, tmp_path, provider, rig, client, model, api, options
):
    (note := tmp_path / "project" / "note.txt").write_text(NOTE)
    handoff = [Thinks(None, [call("transfer_to_reader")])] if "handoff" in options else []
    provider.script(
        then=in_the_conversation(
            Thinks(None, [call("rig__add", {"x": 41})]),
            *handoff,
            Thinks("Reading.", [reading(client, model, str(note))]),
            Thinks(None, [call("rig__now")]),
            answering("It is 42.", options),
            Thinks(None, [call("rig__delete", {"key": "a"})]),
            answering("It is gone.", options),
        )
    )
    assert "It is 42." in say("Add one to 41, and read the note.")
    held = say("Delete a.")
    assert rig.ran() == ["add", "now"]
    assert "It is gone." in say(re.search(r"approve \w+", held)[0])
    assert rig.ran() == ["add", "now", "delete"]

    last = max(i for i in range(len(provider.requests)) if "rig__add" in provider.offered(i))
    remembered = provider.results(last)
    assert provider.requests[last]["model"] == model
    ours = ["42", "noon", "deleted a"]
    assert [result for result in remembered if result in ours] == ours
    assert NOTE in remembered[remembered.index("noon") - 1]

    # Claude's reasoning is tied to all before it. A handoff changes that, and so does Qwen Code when it resumes.
    loses_reasoning = api == "messages" and ("handoff" in options or client == "qwen-code")
    mends = MENDS.get((model, api), 0) + loses_reasoning
    assert len(provider.refusals) <= mends, provider.refusals


def test_claude_codes_guess_at_the_next_message_does_not_refuse_a_held_call(
    npm_package, tmp_path, bridge_over, provider, rig
):
    def guesses(body):
        return "SUGGESTION MODE" in json.dumps(body["messages"])

    reply = in_the_conversation("Hello.", Thinks(None, [call("rig__delete", {"key": "a"})]), "It is gone.")
    provider.script(then=lambda body: "run the tests" if guesses(body) else reply(body))
    agent = agents.ClaudeCode(
        npm_package, tmp_path, f"{bridge_over('messages').url}/v1", {}, "claude-sonnet-5-5"
    )
    agent.say("Hello.")
    # In a terminal it guesses unasked.
    guessing = "--prompt-suggestions=true", "--output-format=stream-json", "--verbose"
    held = agent.say("Delete a.", *agent.again, *guessing)
    assert guesses(provider.requests[-1])
    agent.say(re.search(r"approve tb\w+", held)[0], *agent.again)
    assert (rig.ran(), provider.refusals) == (["delete"], [])
