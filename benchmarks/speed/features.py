"""The bridge's CPU time for scripts, an issuer's tokens and REST APIs, on small and large inputs.

scripts/bench speed/features [scripts] [tokens] [apis]
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from meter import cpu_ms_each, cpu_seconds, print_heading, print_row, seconds
from upstream import running_upstream
from workload import question, tools

from support.issuer import Issuer, bearer
from support.model import call
from support.rig import Rig
from support.sidecar import COMMAND, Sidecar

ORDERS = '''
def list_orders(count: int) -> list[dict]:
    """List orders."""
    return [{"id": n, "customer": f"Customer {n % 997}", "total": n % 50, "paid": n % 3 > 0} for n in range(count)]
'''
TOTAL = """
import json
orders = json.loads(shop__list_orders(count={count}))
print("Total:", sum(order["total"] for order in orders))
"""


def served(sidecar, action):
    return cpu_ms_each(sidecar.process.pid, action)


def run(sidecar, name, arguments, expected, headers=None):
    (text,) = sidecar.run(call(name, arguments), headers=headers)
    assert expected in text, text[:500]


def chat(sidecar, headers=None):
    body = {"model": "m", "messages": [question()]}
    reply = sidecar.http.post("/v1/chat/completions", json=body, headers=headers)
    assert "Done." in reply.text, reply.text[:500]


def scripts(folder, upstream_url):
    (folder / "shop.py").write_text(ORDERS)
    shop = {"command": f"{COMMAND}-tools", "args": ["host", str(folder / "shop.py")]}
    print_heading("Rows", "a script adds them up, CPU ms", "in all, s", "called directly, CPU ms")
    with Sidecar(folder, {"mcpServers": {"shop": shop}}) as sidecar:
        for count in (1000, 10_000, 100_000):
            script = {"code": TOTAL.format(count=count)}
            adding = partial(run, sidecar, "run_script", script, f"Total: {count * 49 // 2}")
            calling = partial(run, sidecar, "shop__list_orders", {"count": count}, f"list[{count}]")
            print_row(f"{count:,}", served(sidecar, adding), seconds(adding), served(sidecar, calling))


def tokens(folder, upstream_url):
    print_heading("CPU ms, with", "a chat", "a call")
    with Issuer() as issuer:
        config = {
            "mcpServers": {"rig": Rig(folder, tools=tools(10)).entry},
            "upstreams": {"main": {"base_url": upstream_url, "api_key": "key"}},
            "keys": {"ui": {"key": "client-key"}},
            "auth": issuer.auth,
            "groups": {f"team{n}": {"tools": ["rig__*"]} for n in range(200)},
        }
        few, many = issuer.token("ann", "team0"), issuer.token("bob", *config["groups"])
        credentials = {
            "a key": lambda: "client-key",
            "a token that has been seen": lambda: few,
            "the same in 200 groups": lambda: many,
            "a new token each time": lambda: issuer.token("ann", "team0"),
        }
        with Sidecar(folder, config) as sidecar:
            doors = (partial(chat, sidecar), partial(run, sidecar, "rig__add", {"x": 41}, "42"))
            for case, credential in credentials.items():
                print_row(case, *(served(sidecar, lambda: door(bearer(credential()))) for door in doors))  # noqa: B023


def apis(folder, upstream_url):
    print_heading("Operations", "to the first list, s", "then CPU s", "a call, CPU ms", "a chat, CPU ms")
    for count in (100, 1000):
        (folder / "api.json").write_text(json.dumps(description(count)))
        config = {
            "mcpServers": {"api": {"openapi": "api.json", "base_url": upstream_url}},
            "upstreams": {"main": {"base_url": upstream_url, "api_key": "key"}},
            "selection": {"model": False},
        }
        began = time.perf_counter()
        with Sidecar(folder, config) as sidecar:
            assert len(sidecar.tool_names()) >= count
            start = time.perf_counter() - began, cpu_seconds(sidecar.process.pid)
            calling = partial(run, sidecar, "api__get_recent_invoice", {"invoice_id": "7"}, "Done.")
            print_row(f"{count:,}", *start, served(sidecar, calling), served(sidecar, partial(chat, sidecar)))


def description(count):
    """An API with a GET for each made-up tool."""

    def operation(tool):
        fields = tool["inputSchema"]["properties"].items()
        parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in fields]
        return {"operationId": tool["name"], "summary": tool["description"], "parameters": parameters}

    paths = {f"/api/{tool['name']}": {"get": operation(tool)} for tool in tools(count + 2)[2:]}
    return {"openapi": "3.1.0", "info": {"title": "Made up", "version": "1"}, "paths": paths}


def main(names):
    with running_upstream() as upstream_url:
        for group in (scripts, tokens, apis):
            if not names or group.__name__ in names:
                with tempfile.TemporaryDirectory() as folder:
                    group(Path(folder), upstream_url)


if __name__ == "__main__":
    main(sys.argv[1:])
