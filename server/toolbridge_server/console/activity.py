"""The Activity view's data: the history, with this process's latest requests laid over it.

Those add what the history lacks: requests that still run, and prompts and results, which by default are not stored.
"""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field
from starlette.requests import Request
from starlette.responses import Response

from toolbridge.core.json import Json
from toolbridge.core.patterns import is_pattern, matcher
from toolbridge.engine import Engine
from toolbridge.history import Dimension, Filter, History
from toolbridge.history.tallies import MINUTE, ranked, total
from toolbridge.store import StoreError
from toolbridge.telemetry.timeline import Timeline
from toolbridge_server.console.request_views import calls_in, live_view, stored_view, words_in
from toolbridge_server.web.responses import json_response, read_fields

# A search by words and by more may have to turn down many requests that have the words.
_MOST_READ = 20_000
_MOST_NAMES = 200
_SHOWN: dict[str, Callable[[Json], bool]] = {
    "all": lambda view: True,
    "calls": lambda view: bool(calls_in(view)),
    "changes": lambda view: any(call["is_write"] for call in calls_in(view)),
    "problems": lambda view: any(
        each["outcome"] not in ("ok", "running") for each in (view, *calls_in(view))
    ),
}

Time = Annotated[float, Field(ge=0, le=1e11)]
Text = Annotated[str, Field(max_length=500)]


class ActivityQuery(BaseModel):
    """Which requests to list."""

    since: Time = 0
    until: Time | None = None
    words: Text = ""
    user: Text = ""
    key: Text = ""
    tool: Text = ""
    """A pattern, or part of a name."""
    show: Literal["all", "calls", "changes", "problems"] = "all"
    limit: Annotated[int, Field(ge=1, le=2000)] = 40


class UsageQuery(BaseModel):
    """Which period to add up, and whose usage."""

    edges: Annotated[
        list[Time], BeforeValidator(lambda text: text.split(",")), Field(min_length=2, max_length=100)
    ]
    """The times that cut it into steps."""
    user: Text = ""
    key: Text = ""


async def read_activity(timeline: Timeline, engine: Engine, request: Request) -> Response:
    """The newest requests that match, from every process, oldest first."""
    query = await read_fields(request, ActivityQuery, engine.config.http.max_body_mb)
    search = _Search(query, timeline)
    is_store_down = True
    with suppress(StoreError):
        await search.read(await engine.history())
        is_store_down = False
    views = sorted(search.found.values(), key=lambda view: view["serial"])
    return json_response(
        {
            "now": time.time(),
            "requests": views[-query.limit :],
            "has_more": len(views) > query.limit,
            "stopped_at": search.stopped_at,
            "is_store_down": is_store_down,
        }
    )


async def read_usage(engine: Engine, request: Request) -> Response:
    """The sums of a period: in all and for each step, of one user or key if one is named; and for each user and key."""
    query = await read_fields(request, UsageQuery, engine.config.http.max_body_mb)
    edges = sorted(int(edge) // MINUTE * MINUTE for edge in query.edges)
    by: Dimension = "user" if query.user else "key"
    history = await engine.history()
    steps = await history.series(edges, by, query.user or query.key or None)
    users, keys = [ranked(await history.usage(each, edges[0], edges[-1])) for each in ("user", "key")]
    return json_response(
        {
            "totals": total(steps)._asdict(),
            "steps": [step._asdict() for step in steps],
            "users": [usage._asdict() | {"name": name} for name, usage in users[:_MOST_NAMES]],
            "user_count": len(users),
            "keys": [name for name, _ in keys[:_MOST_NAMES] if name],
            "retention_days": engine.config.retention_days,
        }
    )


class _Search:
    """Gathers the requests that match a query. Until it has read the history, those are the ones in memory."""

    def __init__(self, query: ActivityQuery, timeline: Timeline) -> None:
        self._query = query
        self._spans = dict(timeline.requests)
        self._tool = query.tool if not query.tool or is_pattern(query.tool) else f"*{query.tool}*"
        self._wanted = Filter(
            query.since, query.until, query.user or None, query.key or None, words=query.words
        )
        self.stopped_at: float | None = None
        """How far back it looked, if it gave up."""
        self.found: dict[str, Json] = {}
        for serial, span in reversed(self._spans.items()):
            if len(self.found) <= query.limit and self._matches(view := live_view(span)):
                self.found[serial] = view

    async def read(self, history: History) -> None:
        # Memory must not show what has been forgotten or has expired.
        kept = {entry["serial"] for entry in await history.get([*self.found])}
        self.found = {at: view for at, view in self.found.items() if at in kept or view["seconds"] is None}
        seen, read, count = set[str](), 0, 0
        async for entries in history.find(self._filter(), newest_first=True):
            calls_of: dict[str, list[Json]] = {}
            for entry in entries:
                serial = entry.get("request") or entry["serial"]
                if serial not in seen:
                    calls_of.setdefault(serial, []).extend([entry] * (entry["kind"] == "call"))
            seen.update(calls_of)
            while calls_of:
                some = {serial: calls_of.pop(serial) for serial in [*calls_of][: self._query.limit + 1]}
                for view in filter(self._matches, await self._views(history, some)):
                    self.found[view["serial"]] = view
                    count += 1
                if count > self._query.limit:
                    return
            if entries and (read := read + len(entries)) >= _MOST_READ:
                self.stopped_at = entries[-1]["at"]
                return

    def _filter(self) -> Filter:
        """What the history can narrow by. Words may be spread over a request, but the rest is of single calls."""
        show = self._query.show
        if self._query.words.strip():
            in_tool = re.sub(r"[*?]", " ", self._tool.partition("[")[0])
            return replace(self._wanted, words=f"{self._query.words} {in_tool}")
        if self._tool:
            return replace(self._wanted, tool=self._tool)
        return replace(
            self._wanted,
            calls_only=show == "calls",
            writes_only=show == "changes",
            problems_only=show == "problems",
        )

    async def _views(self, history: History, calls_of: dict[str, list[Json]]) -> Sequence[Json]:
        """`calls_of` has the calls that were found, by request. They are all there is of one that never ended."""
        stored = {entry["serial"]: entry for entry in await history.get([*calls_of])}
        for serial in stored.keys() - self._spans.keys():
            calls_of[serial] = []
        wanted = [
            call for at, entry in stored.items() if at not in self._spans for call in entry.get("calls", ())
        ]
        for call in await history.get(wanted):
            calls_of[call["request"]].append(call)
        return [
            live_view(self._spans[serial])
            if serial in self._spans
            else stored_view(stored.get(serial), calls)
            for serial, calls in calls_of.items()
            if serial in stored or calls
        ]

    def _matches(self, view: Json) -> bool:
        query, is_wanted_tool = self._query, matcher((self._tool,))
        if not (self._wanted.admits(view) and _SHOWN[query.show](view)):
            return False
        if self._tool and not any(is_wanted_tool(call["tool"]) for call in calls_in(view)):
            return False
        latest = view["at"] + max((part["start"] for part in view["parts"]), default=0)
        if latest < query.since or (query.until is not None and view["at"] >= query.until):
            return False
        words = self._wanted.folded_words()
        return not words or all(map(words_in(view).__contains__, words))
