"""The model providers: which one serves a request, what is known of it, and the requests themselves."""

from toolbridge.upstreams.provider import VIA_HEADER
from toolbridge.upstreams.router import Router, route
from toolbridge.upstreams.upstream import Upstream

__all__ = ["VIA_HEADER", "Router", "Upstream", "route"]
