"""CPU per request, start-up and memory of toolbridge, a bare relay and the peers, side by side.

    scripts/bench speed/overhead [NAME...]

The peers are installed from PyPI into the user's cache folder. Names limit the run to those contenders.
The contenders take turns at each case, seven times, and the median counts.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from contenders import CONTENDERS, running
from conversations import agent_session, long_chat
from meter import cpu_ms_each, print_heading, print_row, resident_mb, seconds
from upstream import running_upstream
from workload import history, question, tools

from support.rig import Rig
from support.sidecar import COMMAND, eventually

TURNS = 7
RATIO_TO = ("FastMCP", "openai-agents", "floor")
EARLIER = history(200, characters=720)
CHAT_CASES = {
    "plain chat": lambda each: each.chat([question()]),
    "one tool round": lambda each: each.chat([question("Call")], expected="42"),
    "200 streamed chunks": lambda each: each.chat([question()], stream=True),
    "200 messages of 720 characters": lambda each: each.chat([*EARLIER, question()]),
}
CONVERSATIONS = {"turn 300 of a chat": long_chat, "turn 100 of an agent on Messages": agent_session}


class Race:
    def __init__(self, contenders, folder, upstream_url):
        self.commands = {contender.name: contender.install() for contender in contenders}
        self.contenders, self.folder, self.upstream_url = contenders, folder, upstream_url
        self.chatting = [each for each in contenders if each.chat_fields is not None]
        self.serving_mcp = [each for each in contenders if each.mcp_path]

    def start(self, contender, tool_count=10, **settings):
        config = {"mcpServers": {"rig": Rig(self.folder, tools=tools(tool_count)).entry}} | settings
        return running(contender, self.commands[contender.name], self.folder, config, self.upstream_url)

    def report(self, case, entrants, measure):
        """`measure` gives one figure for a contender. The ratio is to the first of `RATIO_TO` that takes part."""
        turns = [{each.name: measure(each) for each in entrants} for _ in range(TURNS)]
        medians = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
        peer = next(filter(None, map(medians.get, RATIO_TO)), None)
        ratio = medians["toolbridge"] / peer if peer and "toolbridge" in medians else ""
        print_row(case, *(medians.get(each.name, "") for each in self.contenders), ratio)

    def report_cpu(self, cases, entrants, tool_count, prepare):
        with ExitStack() as stack:
            started = {each.name: stack.enter_context(self.start(each, tool_count)) for each in entrants}
            for each in started.values():
                prepare(each)

            def measure(request, contender):
                each = started[contender.name]
                return cpu_ms_each(each.pid, partial(request, each))

            for case, request in cases.items():
                self.report(f"{case}, CPU ms", entrants, partial(measure, request))
            memory = {name: resident_mb(each.pid) for name, each in started.items()}
            self.report(f"then resident MB ({tool_count} tools)", entrants, lambda each: memory[each.name])

    def report_conversation(self, case, hold):
        """Only beside the floor, since no peer remembers a conversation."""
        entrants = [each for each in self.contenders if each.name in ("toolbridge", "floor")]
        upstream = {"base_url": self.upstream_url, "api_key": "key"}
        upstreams = {
            "chat": upstream | {"api": "chat", "models": ["m"]},
            "messages": upstream | {"api": "messages", "models": ["claude-*"]},
        }
        with ExitStack() as stack:
            last_turns = {}
            for each in entrants:
                started = stack.enter_context(self.start(each, upstreams=upstreams))
                wait_for_ranker(started)
                started.must_remember = True
                last_turns[each.name] = started.pid, hold(started)
            self.report(f"{case}, CPU ms", entrants, lambda each: cpu_ms_each(*last_turns[each.name]))

    def ready_s(self, contender):
        began = time.perf_counter()
        with self.start(contender) as started:
            started.list_over_mcp() if contender.mcp_path else started.chat([question()])
            return time.perf_counter() - began


def wait_for_ranker(started):
    if started.contender.name == "toolbridge":
        eventually(lambda: started.http.get("/readyz").status_code == 200, timeout=300)


def main(names):
    contenders = [each for each in CONTENDERS if not names or each.name in names]
    with tempfile.TemporaryDirectory() as folder, running_upstream() as upstream_url:
        race = Race(contenders, Path(folder), upstream_url)
        print_heading("case (10 tools unless stated)", *(each.name for each in contenders), "ratio")
        race.report_cpu(CHAT_CASES, race.chatting, 10, wait_for_ranker)
        race.report_cpu(
            {"plain chat, 300 tools": CHAT_CASES["plain chat"]}, race.chatting, 300, wait_for_ranker
        )
        for case, hold in CONVERSATIONS.items():
            race.report_conversation(case, hold)
        calling = {"tools/call on /mcp": lambda each: each.call_over_mcp()}
        race.report_cpu(calling, race.serving_mcp, 10, lambda each: each.list_over_mcp())
        race.report("first tool list or chat, s", contenders, race.ready_s)
    helping = partial(subprocess.run, [COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
    print(f"\ntoolbridge --help: {statistics.median(seconds(helping) for _ in range(9)):.3f} s")


if __name__ == "__main__":
    main(sys.argv[1:])
