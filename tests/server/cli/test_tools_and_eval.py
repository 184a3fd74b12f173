"""`toolbridge tools QUERY` and `toolbridge eval FILE`."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from support.office import TOOLS, defined, listed_in, select
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import COMMAND, isolated_environment, toolbridge

CASES = [
    {"request": "Get the weather forecast", "gold": ["weather__get_forecast"]},
    {"request": "Xyzzy plugh frobozz", "gold": ["lock_door"]},
    {
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "Shall I play a song?"},
            {"role": "user", "content": [{"type": "text", "text": "Yes please"}]},
        ],
        "gold": [["music", "play_track"]],
    },
    {"request": "Create a branch", "gold": ["vcs__create_branch"]},
]
LINES = "".join(f"{json.dumps(case)}\n" for case in CASES)


@pytest.fixture
def folder(tmp_path, office_servers):
    (tmp_path / "toolbridge.json").write_text(
        json.dumps({"mcpServers": office_servers, "selection": {"model": False}})
    )
    (tmp_path / "cases.jsonl").write_text(LINES)
    return tmp_path


def test_tools_shows_the_tiers_that_the_sidecar_sends(office_bridge, tmp_path):
    query, config = "Create a new branch", str(office_bridge.folder / "toolbridge.json")
    shown = toolbridge("tools", query, "--limit", "200", "--json", "--config", config, folder=tmp_path)
    report, sent = json.loads(shown.stdout), select(office_bridge, query)
    tiers = {
        tier: {row["name"] for row in report["tools"] if row["tier"] == tier}
        for tier in ("block", "signature")
    }
    assert tiers == {"block": set(defined(sent)[3:]), "signature": set(listed_in(sent["signatures"]))}
    assert (report["tokens"], report["tools"][0]["score"]) == (sent["tokens"], sent["ranking"][0]["score"])
    lines = {line.partition("(")[0]: line for line in sent["signatures"].splitlines()}
    for row in report["tools"]:
        if row["tier"] == "signature":
            assert row["tokens"] == pytest.approx(len(lines[row["name"]]) / 4, abs=2)


def test_tools_prints_a_table(folder):
    heading, first, *_, footer = toolbridge("tools", "weather forecast", folder=folder).stdout.splitlines()
    assert heading.split() == ["name", "score", "tier", "tokens", "description"]
    assert first.split()[:3:2] == ["weather__get_forecast", "signature"]
    assert f"built-in tools included. The servers have {len(TOOLS)} tools, " in footer


def test_one_tool_and_one_request_are_singular(tmp_path):
    rig = Rig(tmp_path, tools=[tool("forecast", "Forecast the weather.", READ)])
    (tmp_path / "toolbridge.json").write_text(
        json.dumps({"mcpServers": {"rig": rig.entry}, "selection": {"model": False}})
    )
    (tmp_path / "cases.jsonl").write_text(json.dumps({"request": "Weather?", "gold": ["rig__forecast"]}))
    assert toolbridge("tools", folder=tmp_path).stdout.splitlines()[-1].startswith("1 tool, ")
    assert toolbridge("eval", "cases.jsonl", folder=tmp_path).stdout.startswith("1 request against 1 tool\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_eval_reports_recall_bills_and_misses(folder, encoding):
    (folder / "cases.jsonl").write_text(f"\n{LINES}\n", encoding=encoding, newline="\r\n")
    report = json.loads(toolbridge("eval", "cases.jsonl", "--json", folder=folder).stdout)
    assert (report["requests"], report["recall@10"], report["missed"]) == (4, 0.75, {"home__lock_door": 1})
    searching = {name: bill["turns_that_search"] for name, bill in report["bills"].items()}
    assert searching == {"toolbridge": 1 / 5, "search only": 4 / 5, "send everything": 0}
    # Each turn ends with an answer of 100 tokens, which cost five times as much as input.
    assert all(500 < bill["tokens_per_turn"] < 5000 for bill in report["bills"].values())


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(CASES, indent=2),
        "\n".join(json.dumps(case, indent=2) for case in CASES),
        "".join(f"\ufeff{line}\n" for line in LINES.splitlines()),
    ],
    ids=["array", "indented", "joined"],
)
def test_eval_reads_a_file_as_other_programs_leave_it(folder, text):
    (folder / "cases.jsonl").write_text(text, encoding="utf-8")
    report = json.loads(toolbridge("eval", "cases.jsonl", "--json", folder=folder).stdout)
    assert (report["requests"], report["recall@10"]) == (4, 0.75)


def test_eval_bills_at_the_cache_prices_of_a_model(folder):
    (folder / "cases.jsonl").write_text(LINES)
    cheap, dear = (
        json.loads(toolbridge("eval", "cases.jsonl", "--json", "--model", name, folder=folder).stdout)
        for name in ("claude-opus-5-5", "gpt-4o")
    )
    assert (cheap["cache"]["read"], dear["cache"]["read"]) == (0.05, 0.5)
    assert (
        2 * cheap["bills"]["send everything"]["tokens_per_turn"]
        < dear["bills"]["send everything"]["tokens_per_turn"]
    )


def test_eval_shows_progress_on_a_terminal_and_keeps_it_out_of_the_report(folder):
    ours, theirs = pty.openpty()
    environment = isolated_environment(folder, TERM="xterm")
    command = [COMMAND, "eval", "cases.jsonl"]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=theirs) as run:
        os.close(theirs)
        shown = b""
        # Linux reports the other end's closing as an error.
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while part := terminal.read(4096):
                shown += part
        report = run.stdout.read().decode()
    assert b"ranking" in shown and b"100%" in shown
    assert "recall@10 75.0%" in report and "ranking" not in report


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "holds no requests"),
        ('{"request": "Hi", "gold": []}', "no recall to measure"),
        ('{"request": "Замкни двері", "gold": ["lock_door"]}', "is not UTF-8"),
        (f"{LINES}{{oops", "line 5: not valid JSON"),
        ('{"request": "Hi"}', 'line 1: it needs "request" or "messages", and a list "gold"'),
        ('{"request": "Hi", "gold": ["home__lockdoor"]}', "Did you mean home__lock_door?"),
    ],
)
def test_eval_says_what_is_wrong_with_a_file(folder, text, problem):
    (folder / "cases.jsonl").write_text(text, encoding="cp1251")
    refused = toolbridge("eval", "cases.jsonl", folder=folder)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert problem in refused.stderr.splitlines()[-1]
