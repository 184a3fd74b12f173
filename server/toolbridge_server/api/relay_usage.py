"""Counts the tokens of a relayed request against its caller's limits."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio

from toolbridge.core.json import BYTES_PER_TOKEN, Json
from toolbridge.core.tokens import read_usage
from toolbridge.execution.limits import Allowance
from toolbridge.upstreams.transports import Answer
from toolbridge.upstreams.upstream import estimate_input

# These only store or stop something. Any other POST, even an unknown one, counts as a request to a model.
_RUNS_NO_MODEL = re.compile(
    r"(/(files|uploads|vector_stores|conversations|containers|chat/completions)(/[\w-]+)*|(/[\w-]+)+/cancel)(\?.*)?"
)
# The replies of other routes are vectors, sound or pictures, whose size says nothing of their tokens.
_WRITES_TEXT = re.compile(r"[^?]*/(completions|complete|compact|transcriptions|translations)/?(\?.*)?")
_COUNT_OF_TOKENS = re.compile(
    rb'"((?:total|prompt|completion|input|output|cache_read_input|cache_creation_input)_tokens)"'
    rb"\s{0,20}:\s{0,20}(\d{1,12})"
)
# More than the longest match, which a chunk may end within.
_OVERLAP_BYTES = 100


def is_metered(method: str, target: str) -> bool:
    return method == "POST" and not _RUNS_NO_MODEL.fullmatch(target)


class Meter:
    """The tokens of one request. Its reply is scanned as it passes, since one of embeddings is too large to parse."""

    def __init__(self, target: str, fields: Json) -> None:
        self._fields = fields
        self._writes_text = bool(_WRITES_TEXT.fullmatch(target))
        self._usage: dict[str, int] = {}
        self._bytes = self._events = 0

    async def watch(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        overlap = b"\n"
        async for chunk in chunks:
            window = overlap + chunk
            for found in _COUNT_OF_TOKENS.finditer(window):
                # A stream may report running totals.
                name = found[1].decode()
                self._usage[name] = max(self._usage.get(name, 0), int(found[2]))
            self._bytes += len(chunk)
            self._events += window.count(b"\ndata:") - overlap.count(b"\ndata:")
            overlap = window[-_OVERLAP_BYTES:]
            yield chunk

    @property
    def tokens(self) -> int:
        """As reported, or else estimated."""
        parts = read_usage(self._usage)
        if reported := max(self._usage.get("total_tokens", 0), parts.input + parts.output):
            return reported
        # A stream has about one event for each token.
        output = (self._events or self._bytes // BYTES_PER_TOKEN) if self._writes_text else 0
        # Each route has its own name for its input, so all the fields count.
        return estimate_input({"input": self._fields}) + output


@asynccontextmanager
async def metered(
    relaying: AbstractAsyncContextManager[Answer], allowance: Allowance, meter: Meter
) -> AsyncIterator[Answer]:
    """Spends a request's tokens however it ends, unless the provider refuses it."""
    # If the client leaves before the answer, the provider goes on working, and bills for it.
    is_billed, answer = True, None
    try:
        async with relaying as answer:
            is_billed, chunks = answer.status < 300, answer.chunks
            yield answer._replace(chunks=lambda: meter.watch(chunks()))
    except Exception:
        is_billed = is_billed and answer is not None
        raise
    finally:
        if is_billed:
            with anyio.CancelScope(shield=True):
                await allowance.spend_tokens(meter.tokens)
