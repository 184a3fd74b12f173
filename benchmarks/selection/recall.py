"""Prints how many of the labelled tools the ranker finds, under default settings, beside its baselines.

    python benchmarks/selection/recall.py DATA [CATALOGUE]

DATA holds the five sets. CATALOGUE lists the tools that the requests in `everyday/` are labelled with;
a model wrote, translated and labelled those.
"""

import argparse
import asyncio
from pathlib import Path

import bm25s
import numpy as np
from data_sets import print_heading, print_row, read_listings, read_set

from toolbridge.config.model import DEFAULT_MODEL, DEFAULT_MULTILINGUAL_MODEL, SelectionSettings
from toolbridge.core.json import to_text
from toolbridge.core.tools import Catalogue
from toolbridge.selection import Selector
from toolbridge.selection.ranking.models import load_model, open_vector_cache
from toolbridge.selection.ranking.terms import terms
from toolbridge.selection.ranking.vectors import best, dots
from toolbridge.selection.ranking.words import words
from toolbridge_server.cli.eval.cases import Case, read_cases
from toolbridge_server.cli.eval.recall import DEPTH, Ranked, hit_rate, rank_cases, recall

# The depth, then figures from an earlier study that this script does not repeat: FastMCP 4.2.12's BM25 and
# the best method in that study. Last comes the target. The study's everyday requests were not these.
SETS = {
    "bfcl-live": (10, 91.1, 93.9, 95.5),
    "bfcl-multiturn": (10, 76.8, 87.0, 91),
    "livemcp": (20, 48.6, 62.1, 68),
    "azure": (1, 75.6, 82.2, 84),
    "mcp-large": (10, 64.0, 87.9, 90),
}
EVERYDAY = {"en": (20, "-", "-", 83), "ru": (20, "-", "-", 70), "uk": (20, "-", "-", 70)}


def plain_hybrid(tools: Catalogue, cases: list[Case], model: str) -> list[Ranked]:
    """The usual recipe: cosine + 0.2 * BM25 / max(BM25), on the latest message."""
    names, encoder, lexical = list(tools), load_model(model), bm25s.BM25()
    texts = [f"{' '.join(words(f'{tool.server} {tool.tool}'))} {tool.description}" for tool in tools.values()]
    schemas = [tool.definition["function"]["parameters"]["properties"] for tool in tools.values()]
    pairs = list(zip(texts, schemas, strict=True))
    vectors = open_vector_cache().embed(encoder, [" ".join([text, *schema]) for text, schema in pairs])
    lexical.index([terms(f"{text} {to_text(schema)}") for text, schema in pairs], show_progress=False)
    results = []
    for case in cases:
        matched = lexical.get_scores(terms(case[-1].text) or ["-"])
        scores = dots(vectors, encoder.encode(case[-1].text)) + 0.2 * matched / np.maximum(
            matched.max(), 1e-9
        )
        results.append(Ranked(case, [names[place] for place in best(scores, DEPTH)]))
    return results


async def main(data: Path, catalogue: Path | None) -> None:
    hybrid, lexical = Selector(SelectionSettings()), Selector(SelectionSettings(model=False))

    async def measure(name: str, tools: Catalogue, cases: list[Case], figures: tuple, model: str) -> None:
        depth, fastmcp, earlier, target = figures
        rankings = [
            plain_hybrid(tools, cases, model),
            await rank_cases(lexical, tools, cases),
            await rank_cases(hybrid, tools, cases),
        ]
        shares = [100 * (hit_rate(ranked) if depth == 1 else recall(ranked, depth)) for ranked in rankings]
        label = "hit@1" if depth == 1 else f"recall@{depth}"
        print_row(
            f"{name}, {label}", len(cases), fastmcp, earlier, *(f"{share:.1f}" for share in shares), target
        )

    print_heading(
        "set", "requests", "FastMCP", "earlier best", "plain hybrid", "no model", "toolbridge", "target"
    )
    for name, figures in SETS.items():
        await measure(name, *read_set(data / name), figures, DEFAULT_MODEL)
    if catalogue:
        tools = Catalogue.build(read_listings(catalogue))
        for language, figures in EVERYDAY.items():
            model = DEFAULT_MODEL if language == "en" else DEFAULT_MULTILINGUAL_MODEL
            for name in (language, f"{language}-second"):
                cases = read_cases(Path(__file__).with_name("everyday") / f"{name}.jsonl", tools)
                await measure(f"everyday {name}", tools, cases, figures, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("catalogue", type=Path, nargs="?")
    asyncio.run(main(**vars(parser.parse_args())))
