"""Fifty scripts that a model wrote from the tools' signatures alone, with no word of the sandbox.

Each must print in the sandbox what it prints on the Python that runs these tests.
"""

import ast
import asyncio
import inspect
import io
import json
import logging
import re
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pytest

from support.script_host import EchoHost
from toolbridge.sandbox import Failure

pytestmark = pytest.mark.anyio

_, *PARTS = re.split(
    r"^### (.*)\n", Path(__file__).with_name("data").joinpath("model_written.txt").read_text(), flags=re.M
)
SCRIPTS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
NEED_A_PACKAGE = ("pandas pivot", "outliers with numpy")

ORDERS = [
    {
        "order_id": 1000 + n,
        "customer_id": n % 7 + 1,
        "status": ("new", "late", "shipped")[n * n % 5 % 3 or n % 3],
        "total": round(12.5 + n * 37.13 % 400, 2),
        "placed_at": f"2026-12-{n % 28 + 1:02}T{n * 5 % 24:02}:30:00+0{n % 3}:00",
    }
    for n in range(40)
]
PLACES = [("DE", "Europe/Berlin"), ("US", "America/New_York"), ("JP", "Asia/Tokyo")]
TICKETS = [
    {
        "id": n,
        "title": f"{('Login fails', 'Invoice is wrong', 'Export is slow')[n % 3]} on day {n % 5}",
        "priority": ("low", "normal", "high")[n * 2 % 3],
        "tags": ["billing", "auth", "bug"][n % 3 :],
        "opened": f"2026-12-{n + 1:02}",
    }
    for n in range(25)
]
LOG_LINES = ("INFO api served in {}ms", "ERROR db timeout after {}ms", "WARN cache miss after {}ms")
FILES = {
    "app.log": "".join(
        f"2026-12-01 {10 + n // 20}:{n * 3 % 60:02}:03 {LOG_LINES[n % 3].format(n * 7 + 20)}\n"
        for n in range(60)
    ),
    "sales.csv": "region,product,amount\n"
    + "".join(f"{'NSE'[n % 3]},{('tea', 'cups')[n % 2]},{n * 3.5 + 1}\n" for n in range(30)),
    "notes.md": "# Notes\n\n## Café\n\n- [ ] Order tea from [the shop](https://shop.example/tea)\n- [x] Call Ann\n",
    "notes-old.md": "# Notes\n\n## Café\n\n- [ ] Call Ann\n",
    "config.json": '{"name": "shop", "db": {"host": "db", "port": 5432, "password": "x"}, "debug": true}',
    "config.toml": 'name = "shop"\n[db]\nhost = "db"\nport = 5433\n',
    "feed.xml": "<rss><channel><title>News</title><item><title>Tea</title><link>https://shop.example/1</link>"
    "<description>Green</description><pubDate>Tue, 01 Dec 2026 10:00:00 GMT</pubDate></item></channel></rss>",
    "page.html": '<html><title>Shop</title><h1>Tea</h1><p>See <a href="https://shop.example/a?b=1">prices</a>.</p>'
    "<table><tr><th>Tea</th></tr><tr><td>Green</td></tr></table></html>",
}


def list_orders(month="2026-12"):
    return {"orders": ORDERS if month == "2026-12" else []}


def get_customer(customer_id):
    country, zone = PLACES[customer_id % 3]
    person = {"name": f"Zoë {customer_id}", "email": f"c{customer_id}@shop.example"}
    return {"customer_id": customer_id, "country": country, "timezone": zone} | person


def list_tickets(cursor=None):
    start = int(cursor or 0)
    return {"tickets": TICKETS[start : start + 10], "next_cursor": str(start + 10) if start < 20 else None}


class Tools(EchoHost):
    def __init__(self):
        super().__init__()
        self.files = dict(FILES)
        self.by_name = {
            "shop__list_orders": list_orders,
            "crm__get_customer": get_customer,
            "crm__add_note": lambda customer_id, text: {"ok": True},
            "desk__list_tickets": list_tickets,
            "files__read_file": lambda path: self.files.get(path, Failure("No such file.")),
            "files__write_file": lambda path, content: self.files.update({path: content}) or "Saved.",
        }

    async def calls(self, batch):
        return [self.by_name[name](**arguments) for name, arguments in batch]


class ToolError(Exception):
    pass


class Ready:
    """A value that may be used as it is, awaited, or made a task of."""

    def __await__(self):
        yield from ()
        return self

    def send(self, _):
        raise StopIteration(self)

    throw = close = send
    __hash__ = object.__hash__


def on_this_python(code, tools):
    def call(name, **arguments):
        if isinstance(value := tools.by_name[name](**arguments), Failure):
            raise ToolError("No such file.")
        bases = (Ready, dict) if isinstance(value, dict) else (str, Ready)
        return type("Result", bases, {})(json.loads(json.dumps(value)))

    names = {"__name__": "__main__"} | {name: partial(call, name) for name in tools.by_name}
    with redirect_stdout(io.StringIO()) as printed:
        running = eval(
            compile(code, "script", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True), names
        )
        if inspect.iscoroutine(running):
            asyncio.run(running)
    return printed.getvalue()


@pytest.mark.parametrize("task", [task for task in SCRIPTS if task not in NEED_A_PACKAGE])
async def test_it_runs_rightly_at_the_first_try(run, task, monkeypatch):
    ours, theirs = Tools(), Tools()
    end = await run(SCRIPTS[task], host=ours, names=tuple(ours.by_name))
    assert end.error is None
    assert end.printed or end.value is not None
    with monkeypatch.context() as patched:
        # A script's `basicConfig` does nothing while pytest's handlers are there.
        patched.setattr(logging, "root", logging.RootLogger(logging.WARNING))
        assert end.printed == await asyncio.to_thread(on_this_python, SCRIPTS[task], theirs)
    assert without_the_time(ours.files) == without_the_time(theirs.files)


def without_the_time(files):
    return {name: re.sub(r'"updated_at": "[^"]*"', "", text) for name, text in files.items()}


@pytest.mark.parametrize("task", NEED_A_PACKAGE)
async def test_one_that_needs_a_package_is_told_the_way_round(run, task):
    tools = Tools()
    assert "Use lists" in (await run(SCRIPTS[task], host=tools, names=tuple(tools.by_name))).error.message
