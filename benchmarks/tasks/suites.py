"""The tasks: what the user asks, the script that does it, and how to tell that it was done."""

import json
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import company
import platformdirs

from speed.contenders import Contender
from support.rig import Rig

MEMORY_SERVER = "@modelcontextprotocol/server-memory@2026.8.31"
# GitPython 3.3 needs Git 2.52, which is newer than Debian's.
GIT_SERVER = Contender("git", (), ("mcp-server-git==2026.10.19", "gitpython==3.2.1"))
TOOLS = 300


@dataclass(frozen=True)
class Task:
    question: str
    needs: dict[str, str]
    """For each tool of the script, the words that a model would search with."""
    fields: tuple[str, ...]
    """The names of arguments and results that the script uses, which the model must have been shown."""
    script: str
    is_done: Callable[[str], bool]
    """Takes what the script gave."""


def made_up(folder, other_servers):
    """Six tasks that move or sum data. The tools of `other_servers` fill the catalogue up to 300."""
    servers = {
        name: {"command": sys.executable, "args": ["-S", company.__file__, name, str(folder)]}
        for name in company.SERVERS
    }
    room = TOOLS - sum(map(len, company.SERVERS.values()))
    for name, tools in other_servers.items():
        if room > 0 and name not in servers:
            servers[name], room = Rig(folder, name, tools=tools[:room]).entry, room - len(tools)

    def written():
        path = folder / "writes.jsonl"
        arguments = json.loads(path.read_text())
        path.unlink()
        return arguments

    orders, tickets = company.ORDERS, company.TICKETS
    north = round(sum(order["total"] for order in orders if order["region"] == "north"), 2)
    late = {company.CUSTOMERS[order["customer_id"]]["email"] for order in orders if order["status"] == "late"}
    list_orders = {"shop__list_orders": "list the orders of a month"}
    return servers, [
        Task(
            'Copy the drive document plan-2027 to a new wiki page called "Plan 2027".',
            {"drive__get_document": "get a drive document", "wiki__create_page": "create a wiki page"},
            ("document_id", "title", "body"),
            'wiki__create_page(title="Plan 2027", body=drive__get_document(document_id="plan-2027"))',
            lambda _: written()["body"] == company.DOCUMENT,
        ),
        Task(
            "Export the shop's orders of December 2026 to orders.csv in the drive.",
            list_orders | {"drive__upload_file": "save a file in the drive"},
            ("month", "orders", "content"),
            'orders = shop__list_orders(month="2026-12")["orders"]\n'
            'rows = [",".join(orders[0])] + [",".join([str(v) for v in o.values()]) for o in orders]\n'
            'drive__upload_file(name="orders.csv", content="\\n".join(rows))',
            lambda _: len(written()["content"].splitlines()) == len(orders) + 1,
        ),
        Task(
            "What did the orders of December 2026 come to in each region?",
            list_orders,
            ("month", "orders", "region", "total"),
            "totals = {}\n"
            'for o in shop__list_orders(month="2026-12")["orders"]:\n'
            '    totals[o["region"]] = totals.get(o["region"], 0) + o["total"]\n'
            "{region: round(total, 2) for region, total in totals.items()}",
            lambda told: str(north) in told,
        ),
        Task(
            "How many of the open support tickets are urgent?",
            {"helpdesk__list_tickets": "list support tickets"},
            ("status", "cursor", "tickets", "priority", "next_cursor"),
            'page = helpdesk__list_tickets(status="open")\n'
            'tickets = page["tickets"]\n'
            'while page["next_cursor"]:\n'
            '    page = helpdesk__list_tickets(status="open", cursor=page["next_cursor"])\n'
            '    tickets += page["tickets"]\n'
            'len([t for t in tickets if t["priority"] == "urgent"])',
            lambda told: str(sum(ticket["priority"] == "urgent" for ticket in tickets)) in told,
        ),
        Task(
            "Give me the email address of each customer who had a late order in December 2026.",
            list_orders | {"crm__get_customer": "get a customer's email address"},
            ("month", "orders", "status", "customer_id", "email"),
            "emails = []\n"
            'for o in shop__list_orders(month="2026-12")["orders"]:\n'
            '    if o["status"] == "late":\n'
            '        emails.append(crm__get_customer(customer_id=o["customer_id"])["email"])\n'
            "emails",
            lambda told: all(email in told for email in late),
        ),
        Task(
            "How many ERROR lines does the log of the api service have for 1 December 2026?",
            {"ops__read_log": "read a service's log"},
            ("service", "day"),
            'ops__read_log(service="api", day="2026-12-01").count(" ERROR ")',
            lambda told: str(company.LOG.count(" ERROR ")) in told,
        ),
    ]


def real(folder):
    """Two tasks over the bundled `sql` and `files`, and the reference `git` and `memory` servers."""
    commands, graph, project = Path(sys.executable).parent, folder / "graph.jsonl", folder / "project"
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("create table orders (order_id, customer_id, status, region, total)")
        rows = [[*order.values()] for order in company.ORDERS[:200]]
        database.executemany("insert into orders values (?, ?, ?, ?, ?)", rows)
    (folder / "shop.toml").write_text('database = "sqlite:///shop.db"')
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "--quiet", project], check=True)
    for number in range(40):
        subprocess.run(
            [*git, "commit", "-q", "--allow-empty", "-m", f"Change {number}"], cwd=project, check=True
        )
    home = platformdirs.user_cache_path("toolbridge-tests") / "peers" / MEMORY_SERVER.replace("/", "+")
    quiet = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    subprocess.run(["npm", "install", "--prefix", home, *quiet, MEMORY_SERVER], check=True)
    bundled = str(commands / "toolbridge-tools")
    servers = {
        "sql": {"command": bundled, "args": ["sql", str(folder / "shop.toml")]},
        "files": {"command": bundled, "args": ["files", str(project)]},
        "git": {"command": str(GIT_SERVER.install() / "mcp-server-git")},
        "memory": {
            "command": str(home / "node_modules" / ".bin" / "mcp-server-memory"),
            "env": {"MEMORY_FILE_PATH": str(graph)},
        },
    }

    def lines_in(path):
        count = len(path.read_text().splitlines())
        path.unlink()
        return count

    return servers, [
        Task(
            "Export the orders table to orders.csv.",
            {"sql__query": "run a SQL query", "files__write_file": "write a file"},
            ("sql", "columns", "rows", "path", "content"),
            'table = sql__query(sql="select * from orders")\n'
            'lines = [",".join([str(v) for v in row]) for row in [table["columns"]] + table["rows"]]\n'
            'files__write_file(path="orders.csv", content="\\n".join(lines))',
            lambda _: lines_in(project / "orders.csv") == len(rows) + 1,
        ),
        Task(
            f"Remember each of the last 40 commits of the git repository {project} as an entity.",
            {"git__git_log": "show the commit log", "memory__create_entities": "create entities in memory"},
            ("repo_path", "max_count", "entities", "entityType", "observations"),
            f"commits = git__git_log(repo_path={str(project)!r}, max_count=40).split('Commit: ')[1:]\n"
            'entities = [{"name": c.split()[0], "entityType": "commit", "observations": [c]} for c in commits]\n'
            'len(memory__create_entities(entities=entities)["entities"])',
            lambda _: lines_in(graph) == 40,
        ),
    ]
