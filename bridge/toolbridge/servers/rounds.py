"""On the new revision a server that needs an answer returns `input_required`, and the request is made again."""

import asyncio
from collections.abc import Awaitable, Callable

from toolbridge.core.json import Json
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import INTERNAL_ERROR, RpcError, object_at

_MAX_ROUNDS = 32
_PAUSE_S = 0.25


async def run_rounds(
    send: Callable[[Json], Awaitable[Json]], params: Json, requester: RequestContext
) -> Json:
    """The last result, or the first if the requester's client can run the rounds itself."""
    extra = dict(requester.extra_params)
    for _ in range(_MAX_ROUNDS):
        result = await send(params | extra)
        if result.get("resultType") != "input_required" or requester.runs_rounds:
            return result
        extra = {"_meta": object_at(extra, "_meta")}
        if "requestState" in result:
            extra["requestState"] = result["requestState"]
        if questions := object_at(result, "inputRequests"):
            extra["inputResponses"] = await _answer_all(questions, requester)
        else:
            await asyncio.sleep(_PAUSE_S)
    raise RpcError(INTERNAL_ERROR, f"the server still asked for input after {_MAX_ROUNDS} rounds")


async def _answer_all(questions: Json, requester: RequestContext) -> Json:
    asking = [
        asyncio.ensure_future(
            requester.answer(str(object_at(questions, key).get("method")), object_at(question, "params"))
        )
        for key, question in questions.items()
    ]
    try:
        return dict(zip(questions, await asyncio.gather(*asking), strict=True))
    finally:
        for task in asking:
            task.cancel()
