"""Counts the tokens of a request that is not sent."""

import re

from toolbridge import wire
from toolbridge.dialects.common import picked
from toolbridge.errors import UpstreamError
from toolbridge.upstreams.upstream import Upstream, fetch
from toolbridge.wire import BYTES_PER_TOKEN, Json

# Providers scale an image down to about this, whatever its size in bytes.
_IMAGE_TOKENS = 1600
_NO_SUCH_MODEL = re.compile(r"model_not_found|model: ")
_IMAGE_DATA = re.compile(rb'(?:;base64,|"data":")[A-Za-z0-9+/=]{100,}')


async def count_input(upstream: Upstream, body: Json) -> Json:
    """The provider's own count if it has a route for that, or else an estimate."""
    if counting := upstream.dialect.counting:
        try:
            counted = await fetch(
                upstream.transport, counting.path, upstream.headers, picked(body, *counting.fields)
            )
            return {name: value for name, value in counted.items() if name != "object"}
        except UpstreamError as error:
            if error.status not in (404, 405, 501) or _NO_SUCH_MODEL.search(error.wording):
                raise
    prompt = wire.dumps(picked(body, "system", "instructions", "tools", "messages", "input"))
    text, images = _IMAGE_DATA.subn(b"", prompt)
    return {"input_tokens": len(text) // BYTES_PER_TOKEN + images * _IMAGE_TOKENS}
