"""What watching a request costs, and how quick the console's Tools view is with 3,000 tools.

scripts/bench observing [CATALOGS]

CATALOGS is a JSON file of `{"servers": {name: [tool, ...]}}`, whose tools are repeated up to 3,000.
"""

import asyncio
import itertools
import json
import logging
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from support.console import console_link
from support.rig import Rig
from support.rig_server import TOOLS
from support.sidecar import Sidecar, eventually
from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result
from toolbridge.core.tokens import Saving
from toolbridge.core.tools import Catalogue
from toolbridge.history import open_history
from toolbridge.history.recorder import Recorder
from toolbridge.store import Store, open_store
from toolbridge.telemetry import CallSpan, RoundSpan, SelectionSpan, Telemetry
from toolbridge.telemetry.metrics import Metrics
from toolbridge.telemetry.timeline import Timeline
from toolbridge_server.cli.terminal import start_logging
from toolbridge_server.web.middleware import Observing

REQUESTS = 5000
QUERIES = ["open a pull request", "take a screenshot", "what time is it", "list the tables", "read a file"]


async def watching_costs(calls: int, store: Store | None) -> float:
    """CPU milliseconds that the spans and all of `serve`'s observers add to a turn. The history needs a `store`."""
    telemetry, caller, tools = Telemetry(), Caller(), Catalogue.build({"rig": TOOLS})
    telemetry.observers += [Timeline(), Metrics(list, lambda: tools)]
    if recorder := store and Recorder(open_history(store), lambda: False):
        telemetry.watch(recorder)
    block = [tool.definition for tool in tools.values()]
    usage = {"prompt_tokens": 900, "completion_tokens": 20}

    async def turn(scope, receive, send):
        with telemetry.request("chat", caller) as request:
            with SelectionSpan() as selection:
                selection.chose(tools, block, (), tools, ["Add one to one."])
            for number in range(calls + 1):
                with RoundSpan("m", "chat") as asking:
                    asking.replied("Done.", [], usage, {}, cut_off=False)
                if number < calls:
                    with CallSpan("1", "rig__add", '{"x":1}', server="rig") as calling:
                        calling.answered(Result("2"))
            request.saved(Saving(10, 100))
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def discard(message):
        pass

    app = Observing(turn, telemetry)
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": [(b"a", b"b")] * 16}
    began = time.process_time()
    for number in range(REQUESTS):
        await app(scope, None, discard)
        # A busy bridge has about this many requests in each batch.
        if recorder and number % 100 == 99:
            await recorder.flush()
    return 1000 * (time.process_time() - began) / REQUESTS


def tools_view(folder: Path, catalogs: Path) -> None:
    listed = [tool.listing for tool in Catalogue.build(json.loads(catalogs.read_text())["servers"]).values()]
    many = [tool | {"name": f"{tool['name']}_{n}"} for n, tool in zip(range(3000), itertools.cycle(listed))]
    config = {"mcpServers": {"big": Rig(folder, tools=many).entry}}
    with Sidecar(folder, config, wait=False) as sidecar, sync_playwright() as playwright:
        # The first run embeds every tool.
        eventually(lambda: time.sleep(1) or sidecar.http.get("/readyz").is_success, timeout=1200)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(console_link(sidecar))
        page.wait_for_selector("nav")

        devtools, bridge = page.context.new_cdp_session(page), psutil.Process(sidecar.process.pid)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def clocks() -> list[float]:
            of_page = {
                each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]
            }
            return [time.perf_counter(), of_page["TaskDuration"], sum(bridge.cpu_times()[:2])]

        def report(label: str, actions: list[str]) -> None:
            before = clocks()
            for action in actions:
                page.evaluate(f"""async () => {{
                    {action};
                    do await new Promise(requestAnimationFrame);
                    while (!document.querySelector('.catalogue [aria-busy="false"]'));
                    await new Promise(requestAnimationFrame);
                }}""")
            wall, in_page, in_bridge = (
                1000 * (b - a) / len(actions) for a, b in zip(before, clocks(), strict=True)
            )
            print(
                f"  {label}: {wall:.0f} ms; CPU {in_page:.0f} ms in the page, {in_bridge:.0f} ms in the bridge"
            )

        print(f"Tools view, {len(sidecar.tool_names())} tools")
        report("opening", ["location.hash = '#/tools'"])
        report(
            "last key to drawn results",
            [f"query.value = {q!r}; query.dispatchEvent(new Event('input'))" for q in QUERIES],
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        with redirect_stderr(log):
            start_logging(logging.INFO)
        for name, calls in (("plain request", 0), ("tool round", 1)):
            store = open_store(Config(store=f"{folder}/{calls}.db"))
            bare, recorded = (asyncio.run(watching_costs(calls, each)) for each in (None, store))
            print(f"watching a {name}: {bare:.3f} ms of CPU, and {recorded:.3f} with the history")
        if len(sys.argv) > 1:
            tools_view(Path(folder), Path(sys.argv[1]))


if __name__ == "__main__":
    main()
