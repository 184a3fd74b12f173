"""How many of the labelled tools a ranking finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from toolbridge.core.tools import Catalogue
from toolbridge.selection import Selector
from toolbridge_server.cli.eval.cases import Case, query_of

DEPTH = 20


@dataclass(frozen=True)
class Ranked:
    """A labelled request, with the names of the tools in the order that ranking gave."""

    case: Case
    names: Sequence[str]

    def missed(self, depth: int) -> list[str]:
        return [tool.name for tool in self.case[-1].tools if tool.name not in self.names[:depth]]


async def rank_cases(
    selector: Selector, tools: Catalogue, cases: Sequence[Case], advance: Callable[[], None] = lambda: None
) -> list[Ranked]:
    results = []
    for case in cases:
        matches = await selector.rank(tools, query_of(case), DEPTH, patient=True)
        results.append(Ranked(case, [match.tool.name for match in matches]))
        advance()
    return results


def recall(results: Sequence[Ranked], depth: int) -> float:
    """The mean share of a request's tools in its first `depth`. Requests that need none do not count."""
    shares = [1 - len(one.missed(depth)) / len(one.case[-1].tools) for one in results if one.case[-1].tools]
    return fmean(shares or [1])


def hit_rate(results: Sequence[Ranked]) -> float:
    """The share of requests whose first tool is one that they need."""
    return fmean(
        [len(one.missed(1)) < len(one.case[-1].tools) for one in results if one.case[-1].tools] or [1]
    )
