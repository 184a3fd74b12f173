"""An old-revision MCP server on stdio that does too much, too late or not at all. It handles one message at a time.

Its argument is a way to list its tools. Calls that it leaves open are ended by `finish`.
"""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

NAMES = "stats hold finish ask log hang flood pings questions huge orphan".split()
MODE = sys.argv[1] if sys.argv[1:] else "plain"
FORM = {"message": "A secret question", "requestedSchema": {"type": "object", "properties": {}}}
seen, held, answers = Counter(), {}, []


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")
    sys.stdout.flush()


def reply(request_id, text, **more):
    send(id=request_id, result={"content": [{"type": "text", "text": text}]} | more)


def tools(*names):
    hints = {"readOnlyHint": True}
    return {"tools": [{"name": n, "inputSchema": {"type": "object"}, "annotations": hints} for n in names]}


def page(cursor):
    match MODE, cursor:
        case "empty-cursor", "":
            return {"result": tools("second") | {"nextCursor": "more"}}
        case "empty-cursor", "more":
            return {"result": tools() | {"nextCursor": "last"}}
        case "empty-cursor", "last":
            return {"result": tools("third")}
        case "refuses-empty", "":
            return {"error": {"code": -32602, "message": "Invalid cursor"}}
        case "empty-cursor" | "refuses-empty" | "starts-again", _:
            return {"result": tools("stats") | {"nextCursor": ""}}
    return {"result": tools(*NAMES)}


def call(request_id, name, arguments):
    match name:
        case "stats":
            reply(request_id, json.dumps(seen | Counter(pid=os.getpid(), held=len(held)) | Counter(answers)))
        case "hold":
            held[arguments["name"]] = request_id
        case "finish":
            reply(held.pop(arguments["name"]), "finished", isError=arguments.get("fails", False))
            reply(request_id, "done")
        case "ask":
            # Once the call is over, as a server does that works on in the background.
            reply(request_id, "asking")
            time.sleep(0.3)
            send(id=f"q{request_id}", method="elicitation/create", params=FORM)
        case "log":
            if arguments.get("late"):
                reply(request_id, "logging")
                time.sleep(0.3)
            send(method="notifications/message", params={"level": "error", "data": arguments["text"]})
            if not arguments.get("late"):
                reply(request_id, "logged")
        case "hang":
            time.sleep(600)
        case "flood":
            for _ in range(arguments["times"]):
                send(method=arguments["method"], params={"level": "error", "data": "x" * arguments["size"]})
            reply(request_id, "flooded")
            if "then_touch" in arguments:
                Path(arguments["then_touch"]).touch()
        case "pings":
            for number in range(arguments["times"]):
                send(id=f"p{number}", method="ping")
            reply(request_id, "pinged")
        case "questions":
            for number in range(arguments["times"]):
                send(id=f"q{number}", method="elicitation/create", params=FORM)
            reply(request_id, "asked")
        case "huge":
            result = {"content": [{"type": "text", "text": "x" * 70 * 2**20}]}
            send(result=result, id=request_id) if arguments["id_last"] else send(id=request_id, result=result)
        case "orphan":
            send(**arguments, error={"code": -32600, "message": "The body could not be bound"})


for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    seen[method or "answer"] += 1
    if method == "initialize":
        capabilities = {"tools": {"listChanged": True}, "logging": {}}
        send(id=message["id"], result={"protocolVersion": "2025-06-18", "capabilities": capabilities})
    elif method == "tools/list":
        send(id=message["id"], **page(params.get("cursor")))
        if MODE == "restless":
            send(method="notifications/tools/list_changed")
    elif method == "tools/call":
        call(message["id"], params["name"], params["arguments"])
    elif method is None:
        answers += ["refused"] * ("error" in message)
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
    elif MODE == "answers-notifications":
        time.sleep(0.2)
        send(id=None, error={"code": -32600, "message": "Invalid request"})
