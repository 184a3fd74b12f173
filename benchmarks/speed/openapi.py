"""`toolbridge-tools openapi` beside FastMCP's converter, from the start of each process to its first list of tools.

    scripts/bench speed/openapi DESCRIPTION...

A description is a JSON or YAML file, which may be gzipped. FastMCP is installed from PyPI into the user's cache folder.
Each contender runs three times, or once if it takes over ten seconds, and the median counts.
"""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jsonschema
import psutil
from contenders import CONTENDERS, ENVIRONMENT
from meter import print_heading, print_row

BASE_URL = "http://127.0.0.1:9"
FASTMCP = f"""
import json, sys, httpx2, yaml
from fastmcp import FastMCP
text = open(sys.argv[1], "rb").read()
spec = json.loads(text) if text.lstrip().startswith(b"{{") else yaml.load(text, yaml.CSafeLoader)
FastMCP.from_openapi(spec, httpx2.AsyncClient(base_url={BASE_URL!r})).run(show_banner=False)
"""
GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


def first_list(command):
    """The tools, the CPU seconds and the peak megabytes, or None if the server does not start."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, **pipes) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
            server.stdin.flush()

        send(id=1, method="initialize", params=GREETING)
        if not server.stdout.readline():
            return None
        send(method="notifications/initialized")
        send(id=2, method="tools/list")
        tools = json.loads(server.stdout.readline())["result"]["tools"]
        cpu = sum(psutil.Process(server.pid).cpu_times()[:2])
        status = Path(f"/proc/{server.pid}/status").read_text()
        server.kill()
        return tools, cpu, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure(command):
    if not (first := first_list(command)):
        return None
    tools, cpu, peak = first
    if cpu < 10:
        cpu = statistics.median([cpu, first_list(command)[1], first_list(command)[1]])
    parts = ([tool["name"], tool.get("description"), tool["inputSchema"]] for tool in tools)
    tokens = [
        len(json.dumps(each, separators=(",", ":"), ensure_ascii=False).encode()) // 4 for each in parts
    ]
    meta = jsonschema.Draft202012Validator
    checker = meta(meta.META_SCHEMA, format_checker=meta.FORMAT_CHECKER)
    invalid = sum(not checker.is_valid(tool["inputSchema"]) for tool in tools)
    return len({tool["name"] for tool in tools}), cpu, peak, sum(tokens), max(tokens), invalid


def main(files):
    peer = next(each for each in CONTENDERS if each.name == "FastMCP").install()
    print_heading(
        "description", "server", "tools", "CPU s", "peak MB", "tokens", "largest", "invalid", "CPU ratio"
    )
    with tempfile.TemporaryDirectory() as folder:
        for file in map(Path, files):
            plain = Path(folder) / file.name.removesuffix(".gz")
            plain.write_bytes(
                gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            )
            ours = measure(
                [sys.executable, "-m", "toolbridge_tools", "openapi", plain, "--base-url", BASE_URL]
            )
            theirs = measure([peer / "python", "-c", FASTMCP, plain])
            print_row(plain.name, "toolbridge", *ours, ours[1] / theirs[1] if theirs else "")
            print_row("", "FastMCP", *theirs or ["does not load"])


if __name__ == "__main__":
    main(sys.argv[1:])
