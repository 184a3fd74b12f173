"""Keeps a request running while its client, on the new revision, goes away to answer a question.

Such a client cannot be sent a request. It gets `input_required`, and repeats its own with the answers.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from toolbridge.core.json import Json, digest
from toolbridge.servers.protocol import INVALID_PARAMS, RpcError, object_at
from toolbridge_server.mcp.exchange import ANSWER_WITHIN_S, ClientRequest
from toolbridge_server.mcp.session import drop

_OUR_STATE = "toolbridge:"
_MAX_PARKED = 1024


@dataclass
class _Parked:
    exchange: ClientRequest
    work: asyncio.Task[Json]
    expiry: asyncio.TimerHandle


class Parking:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}

    async def run(
        self, exchange: ClientRequest, handle: Callable[[ClientRequest], Coroutine[Any, Any, Json]]
    ) -> Json:
        """Handle a request, or go on with the one that it answers."""
        state = exchange.params.get("requestState")
        if not isinstance(state, str) or not state.startswith(_OUR_STATE):
            return await self._attend(exchange, asyncio.create_task(handle(exchange)))
        parked = self._parked.get(state)
        if parked is None or _identity(parked.exchange) != _identity(exchange):
            raise RpcError(
                INVALID_PARAMS, "The requestState has expired, was used, or belongs to another request."
            )
        self._parked.pop(state).expiry.cancel()
        first, answers = parked.exchange, object_at(exchange.params, "inputResponses")
        first.send, first.progress_token = exchange.send, exchange.progress_token
        for key in answers.keys() & first.questions.keys():
            if isinstance(answers[key], dict) and not (answer := first.questions.pop(key)[1]).done():
                answer.set_result(answers[key])
        return await self._attend(first, parked.work)

    async def _attend(self, exchange: ClientRequest, work: asyncio.Task[Json]) -> Json:
        work.add_done_callback(lambda _: exchange.asked.set())
        try:
            while not exchange.questions and not work.done():
                exchange.asked.clear()
                await exchange.asked.wait()
        except asyncio.CancelledError:
            _discard(exchange, work)
            raise
        if not exchange.questions:
            return work.result()
        state, exchange.send = _OUR_STATE + secrets.token_urlsafe(24), drop
        expiry = asyncio.get_running_loop().call_later(ANSWER_WITHIN_S, self._expire, state)
        self._parked[state] = _Parked(exchange, work, expiry)
        if len(self._parked) > _MAX_PARKED:
            self._expire(next(iter(self._parked)))
        questions = {key: question for key, (question, _) in exchange.questions.items()}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    def _expire(self, state: str) -> None:
        parked = self._parked.pop(state)
        parked.expiry.cancel()
        _discard(parked.exchange, parked.work)


def _discard(exchange: ClientRequest, work: asyncio.Task[Json]) -> None:
    work.cancel()
    # Nobody will look at how it ended, which asyncio would report as a fault.
    work.add_done_callback(lambda _: work.cancelled() or work.exception())
    exchange.abandon_questions()


def _identity(exchange: ClientRequest) -> str:
    asked_for = [exchange.params.get(key) or None for key in ("name", "uri", "arguments")]
    return digest(exchange.caller.scope, exchange.method, asked_for)
