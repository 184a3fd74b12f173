"""A scripted provider with all three APIs, each of which refuses what the real one refuses."""

import asyncio
import inspect
import json
from dataclasses import dataclass

from aiohttp import web

from support.apis import chat, messages, models, responses
from support.apis.rules import Refused
from support.model import Model, Raw, Says, answers

APIS = {"/v1/chat/completions": chat, "/v1/messages": messages, "/v1/responses": responses}


@dataclass
class Thinks(Says):
    """A reply that starts with reasoning, signed in its API's way."""

    thought: str = "Let me think."


@dataclass
class Fails:
    """An error in the API's own shape. With `after`, it comes in a stream, after that text."""

    status: int
    message: str
    after: str | None = None
    headers: dict | None = None


class Provider(Model):
    """`seen` has each request in one form for all APIs: a list of (kind, value) for its history."""

    def script(self, *replies, then=None, models=()):
        super().script(*replies, then=then or self._repeat_results)
        self.paths, self.refusals, self.relayed, self.models = [], [], [], list(models)

    def seen(self, request=-1):
        return APIS[self.paths[request]].history(self.requests[request])

    def results(self, request=-1):
        return [value for kind, value in self.seen(request) if kind == "result"]

    def offered(self, request=-1):
        return [
            (tool.get("function") or tool).get("name") for tool in self.requests[request].get("tools", ())
        ]

    def is_forced(self, request=-1):
        choice = self.requests[request].get("tool_choice", "auto")
        return (choice if isinstance(choice, str) else choice["type"]) not in ("auto", "none")

    def _repeat_results(self, body):
        history = self.seen()
        start = max((i + 1 for i, (kind, _) in enumerate(history) if kind != "result"), default=0)
        return " | ".join(value for _, value in history[start:]) or "No results."

    def _routes(self):
        return [
            *(web.post(path, self._complete) for path in APIS),
            web.post("/v1/messages/count_tokens", self._count),
            web.get("/v1/models", self._list),
            web.get("/v1/models/claude-latest", self._resolve),
            web.route("*", "/{path:.*}", self._echo),
        ]

    async def _list(self, request):
        return web.json_response({"object": "list", "data": self.models})

    async def _resolve(self, request):
        return web.json_response({"type": "model", "id": "claude-1"})

    async def _count(self, request):
        body = await self._note(request, "/v1/messages")
        if "max_tokens" in body:
            return web.json_response(
                messages.error(400, "max_tokens: Extra inputs are not permitted"), status=400
            )
        return web.json_response({"input_tokens": len(json.dumps(body))})

    async def _echo(self, request):
        """Any other route gives back its request's body."""
        body = await request.read()
        self.relayed.append((request.method, request.raw_path, request.headers))
        status = int(request.query.get("status", 404 if "input_tokens" in request.path else 200))
        headers = {"content-type": request.content_type, "x-echo": "yes", "set-cookie": "a=b"}
        return web.Response(body=body, status=status, headers=headers)

    async def _note(self, request, path):
        self.requests.append(body := await request.json())
        self.headers.append(request.headers)
        self.paths.append(path)
        return body

    async def _complete(self, request):
        api, body = APIS[request.path], await self._note(request, request.path)
        try:
            api.check(body, request.headers)
            models.check(api.__name__.rpartition(".")[2], body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(api.error(refusal.status, str(refusal)), status=refusal.status)
        reply = self._replies.pop(0) if self._replies else self._then
        reply = reply(body) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        try:
            return await self._respond(
                request, _on_the_wire(api, Says(reply) if isinstance(reply, str) else reply, body)
            )
        except asyncio.CancelledError:
            self.abandoned += 1
            raise


def _on_the_wire(api, reply, body):
    if isinstance(reply, Says):
        return (
            Raw([*map(api.encode, api.events(reply, body))])
            if body.get("stream")
            else answers(api.whole(reply, body))
        )
    if not isinstance(reply, Fails):
        return reply
    if reply.after is None:
        return answers(api.error(reply.status, reply.message), reply.status, **reply.headers or {})
    events = api.events(Says(reply.after), body)
    last = max((i for i, event in enumerate(events) if api.has_text(event)), default=0)
    return Raw([*map(api.encode, [*events[: last + 1], api.error_event(reply.status, reply.message)])])
