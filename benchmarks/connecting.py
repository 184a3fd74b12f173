"""Times loading a config, `toolbridge import` and `toolbridge connect`, on a small and a large Claude Code file.

scripts/bench connecting

Figures are CPU seconds, the least of three runs. Those of `connect` include the servers that it starts.
"""

import resource
import tempfile
import time
from pathlib import Path

from support.desk import Desk
from toolbridge.config import load_config

# Servers, and projects with their history.
SIZES = ((2, 2), (50, 500))
HISTORY = [{"display": "What does this function do? " * 6, "pastedContents": {}}] * 80


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(servers: int, projects: int) -> tuple[float, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder))
        entries = {f"s{number}": desk.server(f"s{number}") for number in range(servers)}
        known = {f"{folder}/p{number}": {"history": HISTORY} for number in range(projects)}
        path = desk.install("claude-code", entries, projects=known)
        desk.write(
            ".claude/settings.json", {"permissions": {"deny": [f"mcp__{name}__delete" for name in entries]}}
        )
        start = time.process_time()
        assert len(load_config(path).servers) == servers
        seconds = {"load": time.process_time() - start}
        for label, command, expected in (
            ("import", ("import",), "Saved"),
            ("connect", ("connect", "claude-code", "--yes"), f"s{servers - 1} moves"),
            ("undo", ("connect", "claude-code", "--undo"), "is back"),
        ):
            start = children_cpu()
            assert expected in desk.run(*command)
            seconds[label] = children_cpu() - start
        return path.stat().st_size / 1e6, seconds


if __name__ == "__main__":
    for servers, projects in SIZES:
        sizes, runs = zip(*(measure(servers, projects) for _ in range(3)), strict=True)
        figures = ", ".join(f"{label} {min(run[label] for run in runs):.3f} s" for label in runs[0])
        print(f"{servers} servers, {projects} projects, {sizes[0]:.2f} MB: {figures}")
