"""Loads catalogues and labelled requests. A set is a folder with `tools.json` and `queries.jsonl`."""

import json
from pathlib import Path

from toolbridge.core.tools import Catalogue
from toolbridge_server.cli.eval.cases import Case, read_cases


def read_listings(path: Path) -> dict[str, list[dict]]:
    """`{"servers": {NAME: [what tools/list gives]}}`."""
    return json.loads(path.read_bytes())["servers"]


def read_set(folder: Path) -> tuple[Catalogue, list[Case]]:
    tools = Catalogue.build(read_listings(folder / "tools.json"))
    return tools, read_cases(folder / "queries.jsonl", tools)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))
