"""Whom a request is made for: where its progress goes, and who answers the server's questions."""

from collections.abc import Mapping
from typing import Any

from toolbridge.core.json import Json
from toolbridge.servers.protocol import INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

_CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}


class RequestContext:
    """As it stands, one that cannot be reached, such as a chat request. The MCP endpoint extends it."""

    client: object = None
    """The same object for the requests of one MCP client, and `None` for others."""
    has_session = False
    """Whether the client's later requests can be told from another's."""
    capabilities: Mapping[str, Any] = {}
    log_level: str | None = None
    wants_progress = False
    extra_params: Mapping[str, Any] = {}
    """What the client sent that is meant for the server: its `_meta`, and its answers from an earlier round."""
    runs_rounds = False
    """Whether an `input_required` result can be handed to the client as it is."""

    def notify(self, method: str, params: Json) -> None:
        """Pass on a progress or log notification."""

    async def ask(self, method: str, params: Json) -> Json:
        """The client's result for a request that it has the capability for."""
        raise NotImplementedError

    async def roots(self) -> list[Json]:
        """The roots of a client that has the capability, for a server that keeps them."""
        return []

    def can_answer(self, method: str, params: Json) -> bool:
        declared = self.capabilities.get(_CAPABILITY_FOR.get(method, ""))
        if declared is None or method != "elicitation/create":
            return declared is not None
        # A client that names no mode has the one that came first.
        return str(params.get("mode", "form")) in (declared or ("form",))

    async def answer(self, method: str, params: Json) -> Json:
        """The answer to a server's question. Raises `RpcError` if there can be none."""
        if self.can_answer(method, params):
            return await self.ask(method, params)
        if method == "roots/list":
            return {"roots": []}
        if method not in _CAPABILITY_FOR:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        raise RpcError(
            INVALID_REQUEST, f"the server needs {_CAPABILITY_FOR[method]}, which this client does not support"
        )


NO_CLIENT = RequestContext()
