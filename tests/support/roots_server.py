"""An old-revision MCP server that, like the filesystem server, asks for roots outside any call and keeps them."""

import json
import os
import sys
import threading

kept, notes = ["from args"], []
capabilities = {"tools": {}} | ({"resources": {"listChanged": True}} if "--resources" in sys.argv else {})


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def take_up(roots):
    kept[:] = [root["uri"] for root in roots] or kept


for message in map(json.loads, sys.stdin):
    match message.get("method"):
        case "initialize":
            info = {"name": "roots", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
        case "notifications/initialized" | "notifications/roots/list_changed":
            send(id="roots", method="roots/list")
            continue
        case "tools/list":
            result = {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            notes.append({"name": "note", "uri": f"note://{len(notes)}"})
            send(method="notifications/resources/list_changed")
            text = json.dumps({"roots": kept, "pid": os.getpid()}).ljust(
                message["params"]["arguments"].get("size", 0)
            )
            result = {"content": [{"type": "text", "text": text}]}
        case "resources/list":
            result = {"resources": notes}
        case None:
            threading.Timer(0.005, take_up, [message["result"]["roots"]]).start()
            continue
        case _:
            result = {}
    if "id" in message:
        send(id=message["id"], result=result)
