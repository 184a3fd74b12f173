"""`toolbridge chat`, through pipes and in a terminal."""

import json
import os
import sys

import pexpect
import pytest

from support.apis import Thinks
from support.model import Raw, Says, answers, call, calls, chunk, fails, sse
from support.programs import free_port
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import COMMAND, eventually, isolated_environment, toolbridge

QUESTION = "Run it?"


@pytest.fixture
def configure(tmp_path, upstreams, rig, model):
    def configure(**sections):
        config = {"mcpServers": {"rig": rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
        (tmp_path / "toolbridge.json").write_text(json.dumps(config | sections))

    configure()
    return configure


@pytest.fixture
def piped(tmp_path, configure):
    return lambda *arguments, **options: toolbridge("chat", *arguments, folder=tmp_path, **options)


class Terminal(pexpect.spawn):
    def see(self, text):
        self.expect_exact(text)

    def enter(self, text, at=">"):
        # The editor turns bracketed paste on when it takes over the keyboard.
        self.see("\x1b[?2004h")
        self.see(at)
        self.send(f"{text}\r")

    def leave(self):
        self.enter("/exit")
        return self.exit_code()

    def exit_code(self):
        self.expect(pexpect.EOF)
        assert "Traceback" not in self.before
        return self.wait()


@pytest.fixture
def terminal(tmp_path, configure):
    opened = []

    def terminal(line="toolbridge chat -m m"):
        path = f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}"  # noqa: PTH120
        env = isolated_environment(tmp_path, TERM="xterm", PROMPT_TOOLKIT_NO_CPR="1", PATH=path)
        line = line if "|" in line else f"exec {line}"
        opened.append(Terminal("sh", ["-c", line], cwd=tmp_path, env=env, encoding="utf-8", timeout=60))
        return opened[-1]

    yield terminal
    for each in opened:
        each.close(force=True)


def texts(request):
    return [message.get("content") for message in request["messages"]]


def test_a_pipe_gets_the_reply_alone_and_the_calls_go_to_standard_error(piped, model):
    model.script(Says("Let me see.", [call("rig__add", {"x": 41})]), "It is 42.")
    done = piped("What follows 41?", "--model", "other", "--system", "Be brief.")
    assert (done.returncode, done.stdout) == (0, "Let me see.\nIt is 42.\n")
    began, ended = done.stderr.splitlines()
    assert began == '→ rig__add {"x":41}'
    assert ended.startswith("✓ rig__add ") and ended.endswith(" 42")
    assert model.requests[0]["model"] == "other"
    assert texts(model.requests[0]) == ["Be brief.", "What follows 41?"]


def test_an_upstream_of_another_api_streams_and_calls_alike(piped, configure, provider, other_api):
    configure(upstreams=other_api)
    provider.script(Thinks("Let me see.", [call("rig__add", {"x": 41})]))
    done = piped("-m", "m", "What follows 41?")
    assert (done.stdout, provider.refusals) == ("Let me see.\n42\n", [])
    assert set(provider.paths) == {f"/v1/{other_api['main']['api']}"}


def test_piped_text_is_the_prompt_or_is_added_to_it(piped, model):
    piped("-m", "m", input="\ufefftwo\nlines é\n")
    piped("-m", "m", "Sum this up.", input="a diff")
    assert [texts(each) for each in model.requests] == [["two\nlines é\n"], ["Sum this up.\n\na diff"]]


def test_the_model_comes_from_the_environment_the_config_or_the_list(piped, configure, model, upstreams):
    assert "Asking m." in piped("hi").stderr
    piped("hi", TOOLBRIDGE_MODEL="mine")
    configure(upstreams={"main": upstreams["main"] | {"models": ["x-*", "named"]}})
    piped("hi")
    assert [each["model"] for each in model.requests] == ["m", "mine", "named"]


def test_with_no_terminal_a_destructive_call_needs_yes(piped, model, rig):
    model.script(calls(call("rig__delete", {"key": "a"})))
    refused = piped("-m", "m", "Delete a.", input="y\n")
    assert (refused.returncode, rig.ran()) == (1, [])
    assert "--yes" in refused.stderr
    model.script(calls(call("rig__delete", {"key": "a"})))
    assert piped("-m", "m", "Delete a.", "--yes").stdout == "deleted a\n"


def test_yes_does_not_reach_a_tool_that_is_narrowed_away(piped, model, rig):
    model.script(calls(call("rig__delete", {"key": "a"})))
    assert "✗ rig__delete invalid" in piped("-m", "m", "Delete a.", "--yes", "--tools", "read-only").stderr
    assert rig.ran() == []


def test_what_a_model_or_a_server_wrote_cannot_drive_the_terminal(piped, model):
    text = "\x1b[2J[bold]x[/bold]\n✓ forged"
    model.script(calls(call("rig__repeat", {"text": text, "times": 1}), call(text)), "\x1b]0;title\x07")
    done = piped("-m", "m", "hi")
    assert "\x1b" not in done.stdout + done.stderr
    assert "[bold]x[/bold]" in done.stderr
    assert len(done.stderr.splitlines()) == 4


def test_a_large_catalogue_is_selected_from(piped, configure, model, tmp_path):
    listed = [tool(f"get_item_{n}", f"Read item {n} of the stock.", READ) for n in range(300)]
    listed.append(tool("forecast", "Forecast the weather.", READ))
    configure(mcpServers={"big": Rig(tmp_path, "big", tools=listed).entry})
    piped("-m", "m", "What is the weather forecast?")
    assert "big__forecast" in str(model.requests[-1]["messages"]) and len(model.offered()) < 20


def test_each_failure_is_one_line_and_an_exit_code(piped, configure, model):
    model.script(fails(429, "Slow down."))
    failed = piped("-m", "m", "hi")
    assert (failed.returncode, failed.stdout, failed.stderr) == (1, "", "toolbridge: Slow down.\n")
    model.script(answers(Says("Half", finish_reason="length").whole({"model": "m"})))
    assert "cut off" in piped("-m", "m", "hi").stderr
    empty = piped()
    assert empty.returncode == 2 and "nothing to ask" in empty.stderr
    configure(upstreams={"main": {"base_url": f"{model.url}/elsewhere"}})
    assert "--model" in piped("hi").stderr
    configure(upstreams={"main": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "max_retries": 0}})
    assert piped("hi").stderr.startswith("toolbridge: The connection")
    configure(upstreams={})
    unset = piped("hi")
    assert unset.returncode == 2 and "OPENAI_API_KEY" in unset.stderr


def test_a_conversation_remembers_its_results_until_it_is_started_afresh(terminal, model):
    model.script(calls(call("rig__now")), "Lunch time.", fails(500, "Overloaded."), "Still lunch.", "Hello.")
    screen = terminal()
    screen.see("12 tools")
    screen.enter("What time is it?")
    screen.see("noon")
    screen.see("20 tokens in")
    screen.enter("Lost?")
    screen.see("Overloaded.")
    screen.enter("\x1b[200~And\nnow?\x1b[201~")
    screen.see("Still lunch.")
    assert texts(model.requests[-1]) == ["What time is it?", None, "noon", "Lunch time.", "And\nnow?"]
    screen.enter("/new")
    screen.enter("/model other")
    screen.enter("/tools")
    screen.see("rig__add")
    screen.enter("Hi.")
    screen.see("Hello.")
    assert (model.requests[-1]["model"], texts(model.requests[-1])) == ("other", ["Hi."])
    screen.see("\x1b[?2004h")
    screen.sendeof()
    assert screen.exit_code() == 0


def test_a_destructive_call_is_shown_whole_and_waits_for_an_answer(terminal, model, rig):
    screen = terminal()
    long = "k" * 500
    for key, answer in [(long, ""), ("b", "y"), ("c", "a"), ("d", None)]:
        model.script(calls(call("rig__delete", {"key": key})), "Over.")
        screen.enter("Delete it.")
        if answer is not None:
            screen.see(f'rig__delete {{"key": "{key}"}}')
            screen.enter(answer, at=QUESTION)
        screen.see("Over.")
    assert [each["key"] for each in rig.ran("delete")] == ["b", "c", "d"]
    model.script(calls(call("rig__delete", {"key": "e"})))
    screen.enter("/new")
    screen.enter("Delete it.")
    screen.enter("\x03", at=QUESTION)
    screen.see("Stopped.")
    assert (screen.leave(), len(rig.ran("delete"))) == (0, 3)


def test_keys_pressed_before_the_question_do_not_answer_it(terminal, model, rig):
    model.script(calls(call("rig__sleep", {"seconds": 2})), calls(call("rig__delete", {"key": "a"})))
    screen = terminal()
    screen.enter("Go.\ry")
    screen.see("rig__sleep")
    screen.send("y\r")
    screen.enter("n", at=QUESTION)
    screen.see("the user refused")
    assert (screen.leave(), rig.ran("delete")) == (0, [])


def test_the_terminal_is_asked_although_the_prompt_is_piped(terminal, model, rig):
    model.script(calls(call("rig__delete", {"key": "a"})))
    screen = terminal("echo Delete a. | toolbridge chat -m m | cat")
    screen.enter("y", at=QUESTION)
    assert (screen.exit_code(), rig.ran()) == (0, ["delete"])


def test_a_question_leaves_the_terminal_blocking(terminal, model):
    """The mode is shared by every program on the terminal, whose writes would otherwise fail whenever it is busy."""
    model.script(calls(call("rig__delete", {"key": "a"})))
    probe = "import os, sys; sys.stdin.read(); print('blocking:', os.get_blocking(1))"
    screen = terminal(f'toolbridge chat Delete. -m m | {sys.executable} -c "{probe}"')
    screen.enter("y", at=QUESTION)
    screen.see("blocking: True")


def test_a_reader_that_leaves_early_ends_it_quietly(terminal, model):
    model.script(
        Raw([sse(chunk({"content": "one\n"}), done=False), 2, sse(chunk({"content": "two"}, "stop"))])
    )
    screen = terminal("toolbridge chat hi -m m | head -1")
    screen.see("one")
    assert screen.exit_code() == 0


def test_text_streams_and_ctrl_c_stops_the_turn_but_not_the_conversation(terminal, model, rig):
    endless = Raw([sse(chunk({"role": "assistant", "content": "Once upon"}), done=False), 120])
    model.script(endless, calls(call("rig__put", {"key": "a", "value": "b", "seconds": 120})))
    screen = terminal()
    screen.enter("A story.")
    screen.see("Once upon")
    screen.sendintr()
    screen.enter("Store it.")
    screen.see("running rig__put")
    eventually(rig.ran)
    screen.sendintr()
    model.script(calls(call("rig__now")))
    screen.enter("And now?")
    screen.see("noon")
    _, story, question, _, result, _, _ = texts(model.requests[0])
    assert (story, question) == ("Once upon", "Store it.") and "may or may not have taken effect" in result
    assert screen.leave() == 0


def test_the_remedy_for_a_refused_call_fits_the_rule_that_held_it(piped, configure, model):
    configure(policy={"ask": ["rig__now"]})
    model.script(calls(call("rig__now")))
    assert "Add --yes, or take the tool out of `policy.ask`." in piped("Time?", "-m", "m").stderr
