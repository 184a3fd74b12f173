"""Prometheus metrics. No label takes a value that a client could vary without end."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from toolbridge.core.tools import Catalogue
from toolbridge.telemetry.spans import CallSpan, Observer, RequestSpan, RoundSpan, SelectionSpan, Span

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_MAX_MODELS = 50


class ServerStatus(NamedTuple):
    """What the gauges say of one server."""

    name: str
    is_up: bool
    tools: int


class Metrics(Observer):
    """Counts and times spans, and reads the state of the servers when it is scraped."""

    def __init__(self, servers: Callable[[], list[ServerStatus]], catalogue: Callable[[], Catalogue]) -> None:
        self._catalogue = catalogue
        self._registry = registry = CollectorRegistry()
        ProcessCollector("toolbridge", registry=registry)
        registry.register(_Servers(servers))

        # Looking up a labelled series costs more than updating it, hence the caches.
        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(name, about, labels, "toolbridge", registry=registry).labels)

        def seconds(name: str, about: str, *labels: str) -> Callable[..., Histogram]:
            made = Histogram(name, about, labels, "toolbridge", "", "seconds", registry, buckets=_SECONDS)
            return cache(made.labels)

        self._store = _StoreHealth()
        registry.register(self._store)
        self._in_flight = Gauge("toolbridge_requests_in_flight", "Requests being served.", registry=registry)
        self._requests = counter("requests", "Requests that have ended.", "door", "status", "outcome")
        self._request_time = seconds("request_duration", "From a request's arrival to its last byte.", "door")
        self._selection_time = seconds("selection_duration", "Choosing the tools of a turn.", "door")
        self._rounds = counter("rounds", "Requests to a model.", "model", "outcome")
        self._round_time = seconds("round_duration", "From asking a model to the end of its reply.", "model")
        self._tokens = counter(
            "tokens", "As providers report them. Input includes the cache.", "model", "kind"
        )
        self._estimates = counter(
            "estimated_tool_tokens", "What tools add to the bill, net of caching, in input tokens.", "basis"
        )
        self._memory_misses = counter(
            "memory_misses", "Turns in which an earlier reply had no record.", "door"
        )
        self._calls = counter("tool_calls", "Tool calls, run or not.", "tool", "server", "outcome")
        self._call_time = seconds("tool_call_duration", "Calls that were run.", "tool", "server")
        self._models: set[str] = set()

    def began(self, span: Span, request: RequestSpan) -> None:
        if span is request:
            self._in_flight.inc()

    def ended(self, span: Span, request: RequestSpan) -> None:
        seconds = span.seconds or 0
        if span is request:
            self._in_flight.dec()
            self._requests(request.door, request.status or "", span.outcome).inc()
            self._request_time(request.door).observe(seconds)
            if request.missing_records:
                self._memory_misses(request.door).inc()
            if request.saving:
                self._estimates("billed").inc(request.saving.billed)
                self._estimates("everything").inc(request.saving.everything)
        elif isinstance(span, RoundSpan):
            self._count_round(span, seconds)
        elif isinstance(span, CallSpan):
            self._count_call(span, seconds)
        elif isinstance(span, SelectionSpan):
            self._selection_time(request.door).observe(seconds)

    def store_checked(self, *, is_up: bool, failures: int) -> None:
        self._store.update(is_up, failures)

    def showing(self, is_shown: Callable[[Mapping[str, str]], bool]) -> Collector:
        """The series whose labels pass a test."""
        return _Filtered(self._registry, is_shown)

    def _count_call(self, span: CallSpan, seconds: float) -> None:
        name, server = span.tool, span.server or ""
        if not span.is_valid:
            meant = self._catalogue().get(name)
            name, server = (name, meant.server) if meant else ("(unknown)", "")
        self._calls(name, server, span.outcome).inc()
        if span.outcome not in ("invalid", "held", "refused"):
            self._call_time(name, server).observe(seconds)

    def _count_round(self, span: RoundSpan, seconds: float) -> None:
        if span.outcome == "ok" and len(self._models) < _MAX_MODELS:
            self._models.add(span.model)
        model = span.model if span.model in self._models else "(other)"
        self._rounds(model, span.outcome).inc()
        self._round_time(model).observe(seconds)
        if span.tokens:
            for kind, count in zip(span.tokens._fields, span.tokens, strict=True):
                self._tokens(model, kind).inc(count)


class _Servers(Collector):
    def __init__(self, servers: Callable[[], list[ServerStatus]]) -> None:
        self._servers = servers

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("toolbridge_server_up", "1 if ready, or idle until needed.", labels=["server"])
        tools = GaugeMetricFamily("toolbridge_server_tools", "The tools that it lists.", labels=["server"])
        for server in self._servers():
            up.add_metric([server.name], server.is_up)
            tools.add_metric([server.name], server.tools)
        yield from (up, tools)


class _StoreHealth(Collector):
    _is_up = True
    _failures = 0

    def update(self, is_up: bool, failures: int) -> None:
        self._is_up, self._failures = is_up, failures

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("toolbridge_store_up", "1 if the store takes a write.", self._is_up)
        yield CounterMetricFamily(
            "toolbridge_store_failures", "Reads and writes that failed.", self._failures
        )


class _Filtered(Collector):
    def __init__(self, registry: CollectorRegistry, is_shown: Callable[[Mapping[str, str]], bool]) -> None:
        self._registry = registry
        self._is_shown = is_shown

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [
                sample
                for sample in family.samples
                if not sample.name.endswith("_created") and self._is_shown(sample.labels)
            ]
            yield family
