"""An old-revision MCP server on stdio, written without the SDK so that it can misbehave.

It appends all that it receives to `--log`, which is how tests see what really ran.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

READ = {"readOnlyHint": True}
WRITE = {"readOnlyHint": False, "destructiveHint": False}
DESTRUCTIVE = {"readOnlyHint": False, "destructiveHint": True}


def tool(name, description, hints, required=(), **types):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"name": name, "description": description, "annotations": hints} | {
        "inputSchema": schema | {"required": list(required)}
    }


TOOLS = [
    tool("now", "Tell the time.", READ),
    tool("add", "Add one to a number.", READ, ["x"], x="integer"),
    tool(
        "echo",
        "Repeat the arguments.",
        READ,
        n="integer",
        ok="boolean",
        ids="array",
        zip="string",
        body="string",
    ),
    tool("sleep", "Wait.", READ, seconds="number"),
    tool("get", "Read a value.", READ, ["key"], key="string"),
    tool("put", "Store a value.", WRITE, ["key", "value"], key="string", value="string", seconds="number"),
    tool("delete", "Delete a value.", DESTRUCTIVE, ["key"], key="string", seconds="number"),
    tool(
        "reply", "Answer with the given result or error.", READ, result="object", error="object", raw="string"
    ),
    tool("repeat", "Repeat a text.", READ, text="string", times="integer", then="string"),
    tool("crash", "Exit without answering.", WRITE),
    tool("process", "Describe this process.", READ),
    tool("relist", "Change the list of tools.", WRITE, add="array", remove="array"),
]


class Rig:
    def __init__(self, options):
        self.options = options
        self.tools = json.loads(Path(options.tools).read_text()) if options.tools else list(TOOLS)
        self.values = {}
        self.cancelled = {}
        self.writing = threading.Lock()

    def send(self, message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=False))

    def write(self, line):
        with self.writing:
            sys.stdout.buffer.write(line.encode() + b"\n")
            sys.stdout.flush()

    def receive(self, message):
        if self.options.log:
            with Path(self.options.log).open("a") as log:
                log.write(json.dumps(message) + "\n")
        method, params, request_id = message.get("method"), message.get("params") or {}, message.get("id")
        if method == "notifications/cancelled" and params["requestId"] in self.cancelled:
            self.cancelled[params["requestId"]].set()
        elif request_id is None or self.options.mute:
            pass
        elif method == "tools/call":
            self.cancelled[request_id] = threading.Event()
            threading.Thread(target=self.call, args=(request_id, params), daemon=True).start()
        elif method == "tools/list":
            self.send({"id": request_id, "result": self.page(int(params.get("cursor", 0)))})
        else:
            self.greet(method, request_id)

    def greet(self, method, request_id):
        probe, capabilities = self.options.probe, {"tools": {"listChanged": True}}
        if method == "initialize" and probe == "late":
            data = {"supported": ["2026-07-28"], "requested": "2025-11-25"}
            self.send({"id": request_id, "error": {"code": -32022, "message": "Unsupported", "data": data}})
            self.options.probe = "new"
        elif method == "initialize":
            info = {"name": "rig", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}
            said = {"instructions": self.options.instructions} if self.options.instructions else {}
            self.send({"id": request_id, "result": result | said})
        elif method == "server/discover" and probe == "new":
            result = {
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}},
                "resultType": "complete",
            }
            self.send({"id": request_id, "result": result | {"ttlMs": 0, "cacheScope": "private"}})
        elif method == "server/discover" and probe == "exit":
            os._exit(1)
        elif method != "server/discover" or probe == "refuse":
            self.send({"id": request_id, "error": {"code": -32601, "message": "Method not found"}})

    def page(self, start):
        end = start + self.options.page_size
        return {"tools": self.tools[start:end]} | ({"nextCursor": str(end)} if end < len(self.tools) else {})

    def call(self, request_id, params):
        name, arguments = params["name"], params.get("arguments") or {}
        if self.cancelled[request_id].wait(arguments.get("seconds", 0)):
            return
        del self.cancelled[request_id]
        if name == "reply" and "raw" in arguments:
            self.write(arguments["raw"].replace("ID", json.dumps(request_id)))
        elif name == "reply":
            self.send({"id": request_id} | arguments)
        else:
            self.send(
                {
                    "id": request_id,
                    "result": {"content": [{"type": "text", "text": self.run(name, arguments)}]},
                }
            )

    def run(self, name, arguments):
        match name:
            case "now":
                return "noon"
            case "add":
                return str(arguments["x"] + 1)
            case "echo":
                return json.dumps(arguments)
            case "sleep":
                return json.dumps({"from": time.time() - arguments["seconds"], "to": time.time()})
            case "get":
                return self.values.get(arguments["key"], "nothing")
            case "put":
                self.values[arguments["key"]] = arguments["value"]
                return f"stored {arguments['key']}"
            case "delete":
                self.values.pop(arguments["key"], None)
                return f"deleted {arguments['key']}"
            case "repeat":
                return arguments["text"] * arguments["times"] + arguments.get("then", "")
            case "crash":
                os._exit(3)
            case "process":
                return json.dumps(
                    {"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv, "cwd": str(Path.cwd())}
                )
            case "relist":
                self.tools = [each for each in self.tools if each["name"] not in arguments.get("remove", ())]
                self.tools += [tool(added, f"The {added} tool.", READ) for added in arguments.get("add", ())]
                replacing = {each["name"]: each for each in arguments.get("replace", ())}
                self.tools = [replacing.get(each["name"], each) for each in self.tools]
                self.send({"method": "notifications/tools/list_changed"})
                return "changed"
        return f"{name} ran with {json.dumps(arguments)}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--log")
    parser.add_argument("--tools", help="a JSON file of tools to list instead")
    parser.add_argument("--instructions")
    parser.add_argument("--page-size", type=int, default=10**6)
    parser.add_argument("--probe", default="refuse", choices=["refuse", "silent", "exit", "late", "new"])
    parser.add_argument("--delay", type=float, default=0)
    for flag in ("--noisy", "--stubborn", "--mute", "--children"):
        parser.add_argument(flag, action="store_true")
    options, _ = parser.parse_known_args()
    time.sleep(options.delay)
    if options.noisy:
        print("ready!\n\n42", flush=True)
        sys.stderr.write("x" * 2**20)
        sys.stderr.flush()
    if options.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if options.children:
        for detached in (False, True):
            subprocess.Popen(["sleep", "120"], stdin=subprocess.DEVNULL, start_new_session=detached)
    rig = Rig(options)
    for line in sys.stdin.buffer:
        rig.receive(json.loads(line))
    if options.stubborn:
        time.sleep(120)


if __name__ == "__main__":
    main()
