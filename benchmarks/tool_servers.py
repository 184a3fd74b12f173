"""Times the `files` server beside the reference filesystem server, and measures memory on large inputs.

    npm install --prefix /tmp/reference @modelcontextprotocol/server-filesystem
    python benchmarks/tool_servers.py /tmp/reference/node_modules/.bin/mcp-server-filesystem

The two servers take turns on the same files, so that other load weighs on both alike.
Needs Linux and 1.2 GB of disk.
"""

import json
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

TOOLS = [sys.executable, "-m", "toolbridge_tools"]
LINE = "2027-01-02T10:00:00Z INFO request served in 12 ms from the cache\n"
BIG_LINES = 2**30 // len(LINE)

Call = tuple[str, dict[str, Any]]


class Server:
    """Bare JSON-RPC on pipes, so that no client library's cost is in the figures."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._last_id = 0

    def send(self, message: dict[str, Any]) -> None:
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self._process.stdin.flush()

    def request(self, method: str, params: dict[str, Any]) -> bytes:
        self._last_id += 1
        self.send({"id": self._last_id, "method": method, "params": params})
        return self._process.stdout.readline()

    def time(self, call: Call, expected: str) -> tuple[float, int]:
        """A call's milliseconds and the bytes of its reply, which must hold the expected text."""
        start = time.perf_counter()
        reply = self.request("tools/call", {"name": call[0], "arguments": call[1]})
        elapsed = time.perf_counter() - start
        result = json.loads(reply)["result"]
        if result.get("isError") or expected not in result["content"][0]["text"]:
            raise RuntimeError(f"{call} answered {reply[:300]!r}")
        return elapsed * 1000, len(reply)

    def peak_megabytes(self) -> int:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024


@contextmanager
def started(*command: str | Path) -> Iterator[Server]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        server = Server(process)
        client = {"name": "benchmark", "version": "1"}
        server.request(
            "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        )
        server.send({"method": "notifications/initialized"})
        yield server


def write_files(root: Path) -> None:
    (root / "small.log").write_text(LINE * 16)
    (root / "medium.log").write_text(LINE * 1400)
    for number in range(5000):
        file = root / "tree" / f"package{number // 25}" / f"module{number}.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(LINE * 60 + ("needle\n" if number == 4999 else ""))
    with (root / "big.log").open("w") as big:
        big.writelines(LINE for _ in range(BIG_LINES))
        big.write("needle\n")


def compare(root: Path, reference_command: str) -> None:
    small, medium, big, tree = (str(root / name) for name in ("small.log", "medium.log", "big.log", "tree"))
    # The reference server's search_files matches names; it cannot search inside files.
    cases: list[tuple[str, int, str, Call, Call]] = [
        ("read 1 KB", 1000, LINE, ("read_file", {"path": small}), ("read_text_file", {"path": small})),
        ("read 90 KB", 300, LINE, ("read_file", {"path": medium}), ("read_text_file", {"path": medium})),
        (
            "first 20 lines of 1 GB",
            300,
            LINE,
            ("read_file", {"path": big, "end_line": 20}),
            ("read_text_file", {"path": big, "head": 20}),
        ),
        (
            "last 20 lines of 1 GB",
            300,
            "needle",
            ("read_file", {"path": big, "start_line": -20}),
            ("read_text_file", {"path": big, "tail": 20}),
        ),
        (
            "search 5,000 files by name",
            9,
            "module4999",
            ("list_files", {"path": tree, "glob": "**/module4999.*"}),
            ("search_files", {"path": tree, "pattern": "**/module4999.*"}),
        ),
    ]
    print(
        "| call | ours, ms | reference, ms | time ratio | reply size ratio |\n| --- | --- | --- | --- | --- |"
    )
    with started(*TOOLS, "files", root) as ours, started(reference_command, root) as reference:
        for label, repeats, expected, our_call, their_call in cases:
            runs = [
                (*ours.time(our_call, expected), *reference.time(their_call, expected))
                for _ in range(repeats)
            ]
            our_ms, our_bytes, their_ms, their_bytes = map(statistics.median, zip(*runs, strict=True))
            ratios = f"{our_ms / their_ms:.2f} | {our_bytes / their_bytes:.2f}"
            print(f"| {label} | {our_ms:.2f} | {their_ms:.2f} | {ratios} |")


def measure_large_inputs(root: Path) -> None:
    with closing(sqlite3.connect(root / "big.db")) as database, database:
        database.execute("create table events (id integer primary key, line text)")
        database.executemany("insert into events values (?, ?)", ((n, LINE) for n in range(1_000_000)))
    (root / "big.toml").write_text('database = "sqlite:///big.db"')
    files, sql = ("files", root), ("sql", root / "big.toml")
    cases = [
        (
            "search inside 5,000 files (20 MB)",
            files,
            "needle",
            ("search_files", {"query": "needle", "path": "tree"}),
        ),
        ("search inside 1 GB", files, "needle", ("search_files", {"query": "needle", "path": "big.log"})),
        (
            "read 1 GB's last line by number",
            files,
            "needle",
            ("read_file", {"path": "big.log", "start_line": BIG_LINES + 1}),
        ),
        ("select all of a million rows", sql, "truncated", ("query", {"sql": "select * from events"})),
        (
            "group a million rows",
            sql,
            "1000000",
            ("query", {"sql": "select line, count(*) from events group by line"}),
        ),
    ]
    print("\n| call | ms | memory at rest, MB | peak, MB |\n| --- | --- | --- | --- |")
    for label, command, expected, call in cases:
        with started(*TOOLS, *command) as server:
            at_rest = server.peak_megabytes()
            elapsed_ms = statistics.median(server.time(call, expected)[0] for _ in range(3))
            print(f"| {label} | {elapsed_ms:.0f} | {at_rest} | {server.peak_megabytes()} |")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        compare(Path(folder), sys.argv[1])
        measure_large_inputs(Path(folder))
