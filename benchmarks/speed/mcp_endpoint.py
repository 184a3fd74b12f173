"""The bridge's CPU time through each MCP door, on small and large inputs.

scripts/bench speed/mcp_endpoint
"""

import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from meter import cpu_ms_each, cpu_seconds, print_heading, print_row
from workload import question, tools

from support.mcp_clients import HttpClient, StdioClient, text_of
from support.rig import Rig
from support.sidecar import Sidecar

SMALL = {
    "a call": lambda client: client.call("s0__add", x=41),
    "a call with a 10 MB result": lambda client: client.call("s0__repeat", text="0123456789", times=10**6),
    "a call with 1 MB of arguments": lambda client: client.call("s0__add", x=41, note="n" * 10**6),
    "the list of tools": lambda client: client.names(),
}
LARGE = {
    "a call through `call_read_tool`": lambda client: client.call("call_read_tool", name="s0__add", x=41),
    "a search": lambda client: client.call("search_tools", query=question()["content"]),
    "a call to a misspelt name": lambda client: client.call("s0__get_recent_invoise"),
    "the list of tools": lambda client: client.names(),
}


def config(folder, servers, tools_each):
    entries = {f"s{n}": Rig(folder, f"s{n}", tools=tools(tools_each)).entry for n in range(servers)}
    return {"mcpServers": entries, "selection": {}}


def report_requests(folder, servers, tools_each, cases):
    settings = config(folder, servers, tools_each)
    with ExitStack() as stack:
        sidecar = stack.enter_context(Sidecar(folder, settings))
        stdio = stack.enter_context(StdioClient(folder, settings))
        doors = {sidecar.process.pid: HttpClient(sidecar), stdio.process.pid: stdio}
        for client in doors.values():
            client.greet()
            assert text_of(client.call("s0__add", x=41)) == "42"
            client.call("search_tools", query="wait for the index")
        for case, request in cases.items():
            figures = (
                statistics.median(cpu_ms_each(pid, lambda: request(client)) for _ in range(3))  # noqa: B023
                for pid, client in doors.items()
            )
            print_row(f"{case} ({servers * tools_each:,} tools)", *figures)


def report_start(folder, servers, tools_each):
    settings = config(folder, servers, tools_each)
    for known in ("no list known", "list known"):
        with StdioClient(folder, settings) as client:
            client.greet()
            greeted = cpu_seconds(client.process.pid)
            client.names()
            print_row(f"{servers * tools_each:,} tools, {known}", greeted, cpu_seconds(client.process.pid))


def main():
    print_heading("CPU ms for", "`/mcp`", "`stdio`")
    for case in ((1, 10, SMALL), (50, 60, LARGE)):
        with tempfile.TemporaryDirectory() as folder:
            report_requests(Path(folder), *case)
    print_heading("`stdio`, CPU s until", "the handshake", "the first list")
    for size in ((1, 10), (50, 60)):
        with tempfile.TemporaryDirectory() as folder:
            report_start(Path(folder), *size)


if __name__ == "__main__":
    main()
