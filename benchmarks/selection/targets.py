"""Prints what selection costs and finds under default settings, before and after use, and at each provider's prices.

    python benchmarks/selection/targets.py DATA CATALOGUE

DATA holds the five sets. CATALOGUE lists the tools that the requests in `everyday/` are labelled with.
It runs the code that serves requests, in this process but for the client's own tools. `bill.py` bills a real sidecar.
"""

import argparse
import asyncio
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from data_sets import print_heading, print_row, read_listings, read_set
from harness import Backends, sidecar

from toolbridge.config.model import SelectionSettings
from toolbridge.core.caller import Caller, Identity
from toolbridge.core.json import count_tokens, digest, dumps
from toolbridge.core.tools import Catalogue
from toolbridge.profiles.providers import Profile, profile_for
from toolbridge.selection import Selector, tools_listed_in
from toolbridge.store.sqlite import SqliteStore
from toolbridge_server.cli.eval.cases import Case, conversations, query_of, read_cases
from toolbridge_server.cli.eval.recall import DEPTH, Ranked, hit_rate, recall
from toolbridge_server.cli.eval.simulation import (
    SYSTEM_MESSAGE,
    SearchOnly,
    SendEverything,
    Toolbridge,
    simulate,
)

MULTI_TURN = "bfcl-multiturn"
SINGLE_TURN = ("livemcp", "bfcl-live", "azure", "mcp-large")
EVERYDAY = ("clear", "clear-second", "en", "en-second")
MODELS = ("claude-sonnet-4-5", "claude-opus-5-5", "claude-fable-5-1", "claude-haiku-4-5", "gpt-5.5", "gpt-4o")
INLINE = Profile(added_tools="inline")
CLIENT_TOOLS = 200
JOINED = 5
FOLDS = 10

Set = tuple[Catalogue, list[Case]]


async def first_turns(
    selector: Selector, name: str, tools: Catalogue, cases: list[Case], profile: Profile
) -> None:
    blocks, tokens, offered = [], [], []
    for case in cases:
        conversation = Toolbridge(selector, tools, profile)
        tail = await conversation.begin_turn(query_of(case))
        blocks.append(digest(conversation.block))
        tokens.append(count_tokens(tail))
        offered.append(fmean(tool.name in tools_listed_in(tail) for tool in case[-1].tools))
    shared = max(map(blocks.count, set(blocks))) / len(blocks)
    print_row(name, len(cases), f"{shared:.0%}", f"{fmean(tokens):.0f}", f"{fmean(offered):.1%}")


async def clients_own(tools: Catalogue, cases: list[Case]) -> None:
    """A client sends its own MCP tools through a real sidecar that has no servers."""
    theirs = random.Random(0).sample([tool.definition for tool in tools.values()], CLIENT_TOOLS)
    backends, sent = Backends({}), []
    async with sidecar(backends) as (client, _):
        for case in cases:
            messages = [SYSTEM_MESSAGE, {"role": "user", "content": case[-1].text}]
            sent.append(body := dumps({"model": "m", "messages": messages, "tools": theirs}))
            async with client.post(
                "/v1/chat/completions", data=body, headers={"content-type": "application/json"}
            ):
                pass
    before, after = fmean(map(len, sent)), fmean(backends.request_bytes)
    print_heading("the client's own tools", "bytes sent", "bytes upstream", "share (target: under 0.2)")
    print_row(CLIENT_TOOLS, f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.3f}")


async def bills(selector: Selector, name: str, tools: Catalogue, whole: list[Case], profile: Profile) -> None:
    ours, search, everything = [
        await simulate(kind, selector, tools, whole, profile)
        for kind in (Toolbridge, SearchOnly, SendEverything)
    ]
    ratios = (f"{ours.tokens / rival.tokens:.2f}" for rival in (everything, search))
    print_row(
        name, f"{ours.per_turn:,.0f}", *ratios, f"{ours.search_share:.1%}", f"{search.search_share:.1%}"
    )


def by_conversation(cases: list[Case]) -> list[tuple[list[Case], list[Case]]]:
    """Pairs of past and new requests. Each conversation is new once."""
    openings = list(dict.fromkeys(case[0].text for case in cases))
    parts = [set(openings[fold::FOLDS]) for fold in range(FOLDS)]
    return [
        ([case for case in cases if case[0].text not in new], [case for case in cases if case[0].text in new])
        for new in parts
    ]


def by_tool(cases: list[Case]) -> list[tuple[list[Case], list[Case]]]:
    """Pairs of past and new requests, in which the new are labelled only with tools that the past never used."""
    tools = sorted({tool for case in cases for tool in case[-1].tools}, key=lambda tool: tool.name)
    random.Random(0).shuffle(tools)
    pairs = []
    for unused in (set(tools[::2]), set(tools[1::2])):
        past = [case for case in cases if unused.isdisjoint(case[-1].tools)]
        labels = [(case, tuple(tool for tool in case[-1].tools if tool in unused)) for case in cases]
        pairs.append((past, [[*case[:-1], replace(case[-1], tools=gold)] for case, gold in labels if gold]))
    return pairs


async def learning(selector: Selector, name: str, tools: Catalogue, pairs: list) -> None:
    before, after = [], []
    for number, (past, new) in enumerate(pairs):
        caller = Caller(Identity(key=f"{name} {number}"))
        for case in past:
            called = [tool.name for tool in case[-1].tools]
            selector.learn(tools, replace(query_of(case), caller=caller), called)
            await selector.finish_learning()
        for results, asker in ((before, None), (after, caller)):
            for case in new:
                matches = await selector.rank(tools, replace(query_of(case), caller=asker), DEPTH)
                results.append(Ranked(case, [match.tool.name for match in matches]))
    measures = (hit_rate, *(lambda ranked, depth=depth: recall(ranked, depth) for depth in (3, 10, DEPTH)))
    cells = (f"{100 * measure(before):.1f} to {100 * measure(after):.1f}" for measure in measures)
    print_row(name, round(fmean(len(past) for past, _ in pairs)), *cells)


async def report(selector: Selector, sets: dict[str, Set]) -> None:
    for tools, cases in sets.values():
        await selector.rank(tools, query_of(cases[0]), 1, patient=True)
    print_heading("first turns", "requests", "share one block", "tokens added", "right tool offered")
    for name in EVERYDAY:
        await first_turns(selector, name, *sets[name], profile_for(model=MODELS[0]))
    for name in EVERYDAY:
        await first_turns(selector, f"{name}, real definitions", *sets[name], INLINE)

    print()
    await clients_own(*sets[EVERYDAY[0]])

    print()
    print_heading(
        "bill", "a turn", "against everything", "against search only", "turns that search", "search only"
    )
    for name in SINGLE_TURN:
        await bills(selector, name, sets[name][0], conversations(sets[name][1]), Profile())
        await bills(
            selector, f"{name}, real definitions", sets[name][0], conversations(sets[name][1]), INLINE
        )
    tools, cases = sets[MULTI_TURN]
    short = conversations(cases)
    long = [[turn for one in short[n : n + JOINED] for turn in one] for n in range(0, len(short), JOINED)]
    await bills(selector, f"{MULTI_TURN}, short", tools, short, Profile())
    await bills(selector, f"{MULTI_TURN}, long", tools, long, Profile())
    await bills(selector, "short, real definitions", tools, short, INLINE)
    await bills(selector, "long, real definitions", tools, long, INLINE)
    for model in MODELS:
        await bills(selector, f"short, as {model}", tools, short, profile_for(model=model))

    print()
    print_heading("learning", "turns of use", "hit@1", "recall@3", "recall@10", f"recall@{DEPTH}")
    for name in (MULTI_TURN, "livemcp"):
        await learning(selector, f"{name}, new conversations", sets[name][0], by_conversation(sets[name][1]))
    for name in (MULTI_TURN, *SINGLE_TURN, "en", "en-second"):
        await learning(selector, f"{name}, unused tools", sets[name][0], by_tool(sets[name][1]))


async def main(data: Path, catalogue: Path) -> None:
    sets = {name: read_set(data / name) for name in (MULTI_TURN, *SINGLE_TURN)}
    tools = Catalogue.build(read_listings(catalogue))
    for name in EVERYDAY:
        sets[name] = tools, read_cases(Path(__file__).with_name("everyday") / f"{name}.jsonl", tools)
    with tempfile.TemporaryDirectory() as folder:
        store = SqliteStore(f"{folder}/store.db", 86400)
        try:
            await report(Selector(SelectionSettings(), store), sets)
        finally:
            await store.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("catalogue", type=Path)
    asyncio.run(main(**vars(parser.parse_args())))
