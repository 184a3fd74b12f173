"""A scripted chat-completions server on loopback, which refuses what real providers refuse."""

import asyncio
import inspect
import itertools
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web

_ids = itertools.count()


def call(name, arguments=None, *, id=None, **extra):
    """One entry of `tool_calls`. Arguments that are a string are sent as they are."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return {
        "id": id or f"call_{next(_ids)}",
        "type": "function",
        "function": {"name": name, "arguments": text},
    } | extra


@dataclass
class Says:
    """A reply, sent whole or in pieces as the request asks."""

    content: str | None = None
    tool_calls: list = field(default_factory=list)
    finish_reason: str | None = None
    usage: dict = field(
        default_factory=lambda: {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    )
    message_extra: dict = field(default_factory=dict)
    extra: dict = field(default_factory=dict)

    def envelope(self, body):
        return {"id": f"chatcmpl-{next(_ids)}", "created": 1, "model": body["model"]} | self.extra

    def whole(self, body):
        message = {"role": "assistant", "content": self.content} | self.message_extra
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        choices = [
            {"index": i, "message": message, "finish_reason": self._finish()} for i in range(body.get("n", 1))
        ]
        return self.envelope(body) | {"object": "chat.completion", "choices": choices, "usage": self.usage}

    def chunks(self, body):
        deltas = [{"role": "assistant", "content": ""}, *([self.message_extra] if self.message_extra else [])]
        deltas += [{"content": word} for word in re.findall(r"\s*\S+\s*", self.content or "")]
        for index, entry in enumerate(self.tool_calls):
            arguments = entry["function"]["arguments"]
            middle = len(arguments) // 2
            opening = entry | {
                "index": index,
                "function": entry["function"] | {"arguments": arguments[:middle]},
            }
            rest = {"index": index, "function": {"arguments": arguments[middle:]}}
            deltas += [{"tool_calls": [opening]}, {"tool_calls": [rest]}]
        envelope = self.envelope(body) | {"object": "chat.completion.chunk"}
        chunks = [envelope | chunk(delta) for delta in deltas] + [envelope | chunk({}, self._finish())]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append(envelope | {"choices": [], "usage": self.usage})
        return chunks

    def _finish(self):
        return self.finish_reason or ("tool_calls" if self.tool_calls else "stop")


def calls(*entries, **options):
    return Says(tool_calls=list(entries), **options)


@dataclass
class Raw:
    """Exactly this response. A list is written a part at a time, and a number in it is a pause in seconds."""

    body: bytes | list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


def chunk(delta, finish_reason=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def sse(*chunks, done=True):
    return (
        b"".join(b"data: %b\n\n" % json.dumps(each).encode() for each in chunks) + b"data: [DONE]\n\n" * done
    )


def answers(body, status=200, **headers):
    return Raw(json.dumps(body).encode(), status, {"content-type": "application/json"} | headers)


def fails(status, message, code=None, **headers):
    error = {"message": message, "type": "provider_error", "param": None, "code": code}
    return answers({"error": error}, status, **headers)


def repeats_results(body):
    """Answers with the results of the last round."""
    results = itertools.takewhile(lambda message: message["role"] == "tool", reversed(body["messages"]))
    return Says(" | ".join(message["content"] for message in reversed(list(results))) or "No results.")


class Model:
    """`script` takes replies: text, `Says`, `Raw`, or a function of the request's body that gives one of these."""

    def __init__(self):
        self.script()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def script(self, *replies, then=repeats_results):
        self._replies, self._then = list(replies), then
        self.requests, self.headers, self.abandoned = [], [], 0

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def results(self, request=-1):
        """The text of each tool message in a request."""
        return [
            message["content"] for message in self.requests[request]["messages"] if message["role"] == "tool"
        ]

    def offered(self, request=-1):
        return [
            tool["function"]["name"] for tool in self.requests[request].get("tools", ()) if "function" in tool
        ]

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.add_routes(self._routes())
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def _routes(self):
        return [web.post("/v1/chat/completions", self._chat), web.get("/v1/models", self._models)]

    async def _models(self, request):
        self.headers.append(request.headers)
        models = [
            {"id": name, "object": "model", "created": 1, "owned_by": "tests"} for name in ("m", "other")
        ]
        return web.json_response({"object": "list", "data": models})

    async def _chat(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        try:
            return await self._respond(request, await self._next_reply(body))
        except asyncio.CancelledError:
            self.abandoned += 1
            raise

    async def _next_reply(self, body):
        if problem := _problem_with(body):
            return fails(400, f"The scripted model refuses this request: {problem}")
        reply = self._replies.pop(0) if self._replies else self._then
        reply = reply(body) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        reply = Says(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Says):
            return Raw(sse(*reply.chunks(body))) if body.get("stream") else answers(reply.whole(body))
        return reply

    async def _respond(self, request, reply):
        if isinstance(reply.body, bytes):
            return web.Response(body=reply.body, status=reply.status, headers=reply.headers)
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        await response.prepare(request)
        for part in reply.body:
            await (response.write(part) if isinstance(part, bytes) else asyncio.sleep(part))
        return response


def _problem_with(body):
    names = [tool["function"]["name"] for tool in body.get("tools", ()) if "function" in tool]
    if len(names) > 128 or len(set(names)) < len(names):
        return "too many tools, or two with one name"
    if bad := [name for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)]:
        return f"bad tool names {bad}"
    if not body.get("tools") and body.keys() & {"tools", "tool_choice", "parallel_tool_calls"}:
        return "tool settings without tools"
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        chosen = choice["allowed_tools"]["tools"] if "allowed_tools" in choice else [choice]
        if any(tool["function"]["name"] not in names for tool in chosen):
            return "tool_choice names a tool that is not in tools"
    return _problem_with_history(body["messages"])


def _problem_with_history(messages):
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return f"{message['tool_call_id']} answers no open call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        for entry in message.get("tool_calls") or ():
            unanswered.append(entry["id"])
            try:
                json.loads(entry["function"]["arguments"]) if "function" in entry else None
            except (TypeError, ValueError):
                return "a call's arguments are not a string of JSON"
    return f"calls {unanswered} have no answer" if unanswered else None
