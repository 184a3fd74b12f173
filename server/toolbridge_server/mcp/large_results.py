"""Gets a large result to a client on the Python SDK, which refuses an event of over 1 MB and takes JSON of any size.

A reply that has sent progress is an event stream by the time that its size is known. On the new revision it can end
with an `input_required` that asks nothing. The client then repeats its request, and gets the result as plain JSON.
"""

import asyncio
import secrets

from cachetools import TTLCache

from toolbridge.core.json import Json, dumps, loads
from toolbridge.servers.protocol import IMPLEMENTATION, INVALID_PARAMS, RpcError
from toolbridge_server.mcp.request import MAY_ASK, ClientRequest, identity_of
from toolbridge_server.mcp.session import error_reply

_PYTHON_SDK = "python-httpx"
_LARGEST_EVENT = 1_000_000
_OUR_STATE = "toolbridge-result:"
# The client comes back at once.
_KEPT_S = 60
_MOST_KEPT_BYTES = 256 * 2**20
_GONE = "The request has run, but its result has expired or is on another replica. Do not run it again."


class LargeResults:
    """The results whose clients have yet to come back for them."""

    def __init__(self) -> None:
        self._kept: TTLCache[tuple[str, str], bytes] = TTLCache(_MOST_KEPT_BYTES, _KEPT_S, getsizeof=len)

    def as_event(self, request: ClientRequest, user_agent: str, message: Json) -> Json:
        """`message`, or if it is a result that the client would refuse, the way to come back for it."""
        is_at_risk = request.is_new and request.method in MAY_ASK and user_agent.startswith(_PYTHON_SDK)
        # Another bridge is on that SDK too, with the limit raised.
        if not is_at_risk or "result" not in message or request.client_name == IMPLEMENTATION["name"]:
            return message
        result = dumps(message["result"])
        if not _LARGEST_EVENT < len(result) <= _MOST_KEPT_BYTES:
            return message
        state = _OUR_STATE + secrets.token_urlsafe(24)
        self._kept[identity_of(request), state] = result
        # An idle bridge would otherwise keep it until the next one.
        asyncio.get_running_loop().call_later(_KEPT_S + 1, self._kept.expire)
        return message | {"result": {"resultType": "input_required", "requestState": state}}

    def collect(self, request: ClientRequest) -> Json | None:
        """The reply to a request that has come back for its result. None for any other request."""
        state = request.params.get("requestState")
        if not isinstance(state, str) or not state.startswith(_OUR_STATE):
            return None
        if result := self._kept.pop((identity_of(request), state), None):
            return {"jsonrpc": "2.0", "id": request.id, "result": loads(result)}
        return error_reply(request.id, RpcError(INVALID_PARAMS, _GONE))
