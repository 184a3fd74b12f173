"""A made-up company's MCP servers, on stdio, with data that is the same in every run. company.py SERVER [FOLDER]

Each write is appended to FOLDER/writes.jsonl, from which the benchmark checks that a task was done.
"""

import json
import random
import sys
from pathlib import Path

chance = random.Random(7)
WORDS = "budget launch review hiring roadmap customer risk quarter vendor metric goal team plan cost".split()


def prose(words):
    return " ".join(chance.choices(WORDS, k=words))


DOCUMENT = "\n\n".join(f"## Section {n}\n{prose(85)}." for n in range(40))
CUSTOMERS = {
    f"c{n}": {"customer_id": f"c{n}", "name": f"Customer {n}", "email": f"c{n}@example.com", "tier": "basic"}
    for n in range(60)
}
ORDERS = [
    {
        "order_id": 1000 + n,
        "customer_id": f"c{n % 60}",
        "status": "late" if n % 27 == 0 else chance.choice(["paid", "shipped"]),
        "region": chance.choice(["north", "south", "east", "west"]),
        "total": chance.randrange(500, 90_000) / 100,
    }
    for n in range(400)
]
TICKETS = [
    {"ticket_id": n, "subject": prose(9), "priority": chance.choice(["low", "normal", "urgent"])}
    for n in range(200)
]
LOG = "\n".join(
    f"2026-12-01T10:{n // 60 % 60:02}:{n % 60:02}Z {chance.choice(['INFO'] * 9 + ['ERROR'])} {prose(7)}"
    for n in range(1500)
)
PAGE = 25

TEXT, NUMBER, INTEGER = ({"type": kind} for kind in ("string", "number", "integer"))


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def many(**fields):
    return {"type": "array", "items": record(**fields)}


def tool(name, description, run, returns=None, /, optional=(), **parameters):
    """With no `run` it is a write."""
    properties = {key: TEXT | {"description": about} for key, about in parameters.items()}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [p for p in parameters if p not in optional],
    }
    hints = {"readOnlyHint": True} if run else {"readOnlyHint": False, "destructiveHint": False}
    listing = {"name": name, "description": description, "inputSchema": schema, "annotations": hints}
    return listing | ({"outputSchema": returns} if returns else {}), run


def page_of_tickets(status, cursor=None):
    end = int(cursor or 0) + PAGE
    return {"tickets": TICKETS[end - PAGE : end], "next_cursor": str(end) if end < len(TICKETS) else None}


SERVERS = {
    "drive": [
        tool(
            "get_document",
            "Get the text of a document in the drive.",
            lambda document_id: DOCUMENT,
            document_id="Its id.",
        ),
        tool(
            "upload_file",
            "Save a new text file in the drive.",
            None,
            name="The file's name.",
            content="Its text.",
        ),
    ],
    "wiki": [
        tool("create_page", "Create a page in the wiki.", None, title="Its title.", body="Its Markdown.")
    ],
    "shop": [
        tool(
            "list_orders",
            "List all the orders of a month.",
            lambda month: {"orders": ORDERS},
            record(orders=many(order_id=INTEGER, customer_id=TEXT, status=TEXT, region=TEXT, total=NUMBER)),
            month="As YYYY-MM.",
        )
    ],
    "helpdesk": [
        tool(
            "list_tickets",
            "List support tickets by status, a page at a time.",
            page_of_tickets,
            record(
                tickets=many(ticket_id=INTEGER, subject=TEXT, priority=TEXT),
                next_cursor={"type": ["string", "null"]},
            ),
            optional=["cursor"],
            status="open or closed.",
            cursor="The next_cursor of the page before.",
        )
    ],
    "crm": [
        tool(
            "get_customer",
            "Get a customer's name, email address and tier.",
            lambda customer_id: CUSTOMERS[customer_id],
            record(customer_id=TEXT, name=TEXT, email=TEXT, tier=TEXT),
            customer_id="The customer's id.",
        )
    ],
    "ops": [
        tool(
            "read_log",
            "Read a service's log for one day.",
            lambda service, day: LOG,
            service="Its name.",
            day="As YYYY-MM-DD.",
        )
    ],
}


def answer(server, folder, method, params):
    if method == "initialize":
        about = {"name": server, "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [listing for listing, _ in SERVERS[server]]}
    if method != "tools/call":
        return None
    run = next(run for listing, run in SERVERS[server] if listing["name"] == params["name"])
    if run is None:
        with Path(folder, "writes.jsonl").open("a") as writes:
            print(json.dumps(params["arguments"]), file=writes)
    value = run(**params["arguments"]) if run else "Saved."
    if isinstance(value, str):
        return {"content": [{"type": "text", "text": value}]}
    return {"content": [{"type": "text", "text": json.dumps(value, indent=2)}], "structuredContent": value}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = answer(*sys.argv[1:], message["method"], message.get("params"))
            reply = (
                {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            )
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply), flush=True)
