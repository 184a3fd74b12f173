"""The model providers: which one serves a request, what its model accepts, and the requests themselves.

The `router` picks a `provider`, which gives an `upstream`: one model, as one caller reaches it. `capabilities`
resolves the model's profile, helped by the provider's list of `models`. An upstream sends through one of the
`transports`, and reads the answer with `sse` and `errors`.
"""

from toolbridge.upstreams.provider import VIA_HEADER
from toolbridge.upstreams.router import Router, route
from toolbridge.upstreams.upstream import Upstream

__all__ = ["VIA_HEADER", "Router", "Upstream", "route"]
