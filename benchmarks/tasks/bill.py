"""What whole tasks are billed through the sidecar and through FastMCP's code mode, and the CPU for an inner call.

    scripts/bench tasks/bill [--catalogue TOOLS.json] [--model NAME]

A scripted model that never errs does each task with the same script on both sides, and every task's effect is checked.
"""

import argparse
import ast
import json
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).parents[1]))

import suites

from speed import workload
from speed.contenders import Contender, running
from speed.meter import cpu_ms_each, print_heading, print_row
from support.mcp_clients import HttpClient, text_of
from support.model import Model, Says, call
from support.rig import Rig
from support.sidecar import Sidecar
from toolbridge.core.json import count_tokens
from toolbridge.core.tools import function_definition
from toolbridge.profiles.providers import profile_for
from toolbridge_server.cli.eval.simulation import OUTPUT, SYSTEM_MESSAGE, PromptCache

FASTMCP = Contender(
    "FastMCP", ("python", Path(__file__).with_name("code_mode.py")), ("fastmcp[code-mode]==4.2.12",)
)
ANSWER = "." * 400
INNER_CALLS = 100
# Half of the default, and less than the real servers' tools take.
SMALL_BUDGET = {"budget_tokens": 2000}


class Till:
    """Bills the rounds of one contender's conversations, which share a cache that starts empty."""

    def __init__(self, model):
        prices = profile_for(model=model).cache_prices
        self._cache, self._warm_cache = PromptCache(prices), PromptCache(prices)
        self.tokens = self.rounds = 0
        self.warm_tokens = 0
        """The bill if earlier conversations have left the tools and the system prompt in the cache."""

    def charge(self, tools, messages, reply):
        self.rounds += 1
        prompt, output = [*map(without_markers, [*tools, *messages])], OUTPUT * count_tokens(reply)
        self.tokens += self._cache.charge(prompt) + output
        self._warm_cache.charge(prompt[: len(tools) + 1])
        self.warm_tokens += self._warm_cache.charge(prompt) + output
        return reply


def without_markers(item):
    """A provider does not count a cache marker as part of the prompt."""
    if isinstance(parts := item.get("content"), list):
        item = item | {"content": "".join(part["text"] for part in parts)}
    return {key: value for key, value in item.items() if key != "cache_control"}


def calling(name, **arguments):
    return {"role": "assistant", "content": None, "tool_calls": [call(name, arguments, id=f"call_{name}")]}


ANSWERING = {"role": "assistant", "content": ANSWER}


def next_step(task, body):
    """It writes the script once it has been shown each tool and each field. Until then it searches."""
    shown = json.dumps(
        [body["tools"], [each for each in body["messages"] if each["role"] != "assistant"]]
    ).replace(json.dumps(task.question)[1:-1], "")
    made = [each["function"]["name"] for m in body["messages"] for each in m.get("tool_calls") or ()]
    if "run_script" in made:
        told = without_markers(body["messages"][-1])["content"]
        assert task.is_done(told), told
        return ANSWERING
    if missing := [name for name in task.needs if name not in shown]:
        assert len(made) < 2, f"{missing} cannot be found"
        return calling("search_tools", query="\n".join(missing if made else map(task.needs.get, missing)))
    if unseen := [field for field in task.fields if field not in shown]:
        assert len(made) < 3, f"{unseen} are never shown"
        return calling("search_tools", query="\n".join(task.needs))
    return calling("run_script", code=task.script)


def through_toolbridge(folder, servers, tasks, name, selection):
    till, model = Till(name), Model()
    config = {
        "mcpServers": servers,
        "upstreams": {"main": {"base_url": model.url, "api_key": "unused"}},
        "selection": selection,
        # Nobody is here to approve the one destructive call.
        "policy": {"allow": ["files__write_file"]},
    }
    with Sidecar(folder, config) as bridge:
        for task in tasks:

            def reply(body, task=task):
                message = till.charge(body["tools"], body["messages"], next_step(task, body))
                return Says(message["content"], message.get("tool_calls", []))

            model.script(then=reply)
            messages = [SYSTEM_MESSAGE, {"role": "user", "content": task.question}]
            assert (
                bridge.client.chat.completions.create(model=name, messages=messages)
                .choices[0]
                .message.content
                == ANSWER
            )
    model.close()
    return till


class ForCodeMode(ast.NodeTransformer):
    """Rewrites `server__tool(a=1)` as `await call_tool("server_tool", {"a": 1})`."""

    def visit_Call(self, node):
        self.generic_visit(node)
        if "__" not in getattr(node.func, "id", ""):
            return node
        arguments = ast.Dict(
            [ast.Constant(each.arg) for each in node.keywords], [each.value for each in node.keywords]
        )
        name = ast.Constant(node.func.id.replace("__", "_"))
        return ast.Await(ast.Call(ast.Name("call_tool"), [name, arguments], []))


def code_mode_steps(task, *, in_one_search):
    """One search with five hits, which is never repeated even if it misses. Nor does the model check for fields."""
    names = [name.replace("__", "_") for name in task.needs]
    search = {"query": " ".join(task.needs.values()), "limit": 5}
    if in_one_search:
        yield "search", search | {"detail": "detailed"}
    else:
        yield from [("search", search), ("get_schema", {"tools": names})]
    yield "execute", {"code": ast.unparse(ForCodeMode().visit(ast.parse(task.script)))}


def through_code_mode(folder, servers, tasks, name):
    """The bill with a round for the schemas, and with the schemas in the search's answer."""
    tills = {False: Till(name), True: Till(name)}
    with running(FASTMCP, FASTMCP.install(), folder, {"mcpServers": servers}, "") as proxy:
        client = HttpClient(SimpleNamespace(http=proxy.http), accept="application/json, text/event-stream")
        client.greet()
        listed = client.result("tools/list")["tools"]
        tools = [
            function_definition(each["name"], each["description"], each["inputSchema"]) for each in listed
        ]
        for in_one_search, till in tills.items():
            for task in tasks:
                messages = [SYSTEM_MESSAGE, {"role": "user", "content": task.question}]
                for tool, arguments in code_mode_steps(task, in_one_search=in_one_search):
                    reply = till.charge(tools, messages, calling(tool, **arguments))
                    told = text_of(client.call(tool, **arguments))
                    messages += [reply, {"role": "tool", "tool_call_id": f"call_{tool}", "content": told}]
                assert task.is_done(told), told
                till.charge(tools, messages, ANSWERING)
    return [*tills.values()]


def tasks_to_break_even(ours, theirs, tasks):
    """After how many such tasks on one cache our bill is no higher than theirs."""
    saved = theirs.warm_tokens - ours.warm_tokens
    outlay = ours.tokens - theirs.tokens + saved
    return max(math.ceil(outlay / (saved / len(tasks))), 1) if saved > 0 else math.inf


def report_bill(title, folder, servers, tasks, model, selections=({},)):
    """A table for each of the bridge's `selections` of settings."""
    theirs = through_code_mode(folder, servers, tasks, model)
    rows = {"Billed tokens": "tokens", "Billed tokens, warm cache": "warm_tokens", "Model rounds": "rounds"}
    for number, selection in enumerate(selections):
        # With a store of its own, so that no run learns from another.
        (home := folder / f"bridge{number}").mkdir()
        ours = through_toolbridge(home, servers, tasks, model, selection)
        print_heading(
            f"{title}, {selection or 'default settings'}",
            *("toolbridge", "FastMCP, search then schemas", "FastMCP, one search", "Ratio to the cheaper"),
        )
        for label, field in rows.items():
            figures = [getattr(till, field) for till in (ours, *theirs)]
            print_row(label, *(f"{each:,.0f}" for each in figures), f"{figures[0] / min(figures[1:]):.2f}")
        even = (str(tasks_to_break_even(ours, till, tasks)) for till in theirs)
        print_row("Tasks to break even", "", *even, "")


def report_cpu(folder):
    with Sidecar(folder, {"mcpServers": {"rig": Rig(folder).entry}}) as bridge:
        client = HttpClient(bridge)
        client.greet()

        def checked(tool, expected, /, **arguments):
            def action():
                assert text_of(client.call(tool, **arguments)).startswith(expected)

            return statistics.median(cpu_ms_each(bridge.process.pid, action) for _ in range(3))

        print_heading("The bridge's CPU ms for", "a call on `/mcp`", "an inner call", "Ratio")
        cases = {
            "a read": ("rig__add", "42", {"x": 41}),
            "a write": ("rig__put", "stored k", {"key": "k", "value": "v"}),
        }
        for label, (tool, expected, arguments) in cases.items():
            direct = checked(tool, expected, **arguments)
            code = f"[{tool}(**{arguments}) for _ in range({INNER_CALLS})][-1]"
            inner = checked("run_script", expected, code=code) / INNER_CALLS
            print_row(label, direct, inner, inner / direct)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--catalogue", type=Path, help='{"servers": {NAME: [tools]}}, in place of made-up other tools'
    )
    parser.add_argument("--model", default="claude-sonnet-4-5", help="whose profile and cache prices apply")
    parser.add_argument("--only", choices=["made-up", "real", "cpu"])
    options = parser.parse_args()
    fillers = random.Random(1).sample(workload.tools(3000)[2:], suites.TOOLS)
    others = {f"other{n}": fillers[n::3] for n in range(3)}
    if options.catalogue:
        others = json.loads(options.catalogue.read_bytes())["servers"]
    parts = {
        "made-up": lambda at: report_bill(
            "Six tasks, 300 tools", at, *suites.made_up(at, others), options.model
        ),
        "real": lambda at: report_bill(
            "Two tasks, real servers", at, *suites.real(at), options.model, ({}, SMALL_BUDGET)
        ),
        "cpu": report_cpu,
    }
    for name, part in parts.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
