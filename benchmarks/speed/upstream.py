"""A provider that answers at once. Unlike the tests' model it takes 300 tools, as the peers send."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from support.apis import messages, responses
from support.model import Says, call, calls, sse
from support.programs import free_port, is_listening
from support.sidecar import eventually

LONG_REPLY = Says("".join(f"word{number} " for number in range(199)) + "Done.")
CHUNKS = [*(sse(each, done=False) for each in LONG_REPLY.chunks({"model": "m"})), sse()]


async def stream(request, chunks):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(chunk)
    return response


async def other_api(api, request):
    """On Messages, it calls the first tool when the question says "Open:"."""
    body = await request.json()
    if body.get("stream"):
        return await stream(request, map(api.encode, api.events(LONG_REPLY, body)))
    opens = api is messages and "Open:" in str(body["messages"][-1])
    reply = calls(call(body["tools"][0]["name"], {"invoice_id": "7"})) if opens else Says("Done.")
    return web.json_response(api.whole(reply, body))


async def chat(request):
    """Calls `add` when the question says "Call:". A stream is 200 chunks, each written on its own."""
    body = await request.json()
    last = body["messages"][-1]
    if body.get("stream"):
        return await stream(request, CHUNKS)
    if "Call:" in str(last["content"]):
        names = (tool["function"]["name"] for tool in body["tools"])
        reply = calls(call(next(name for name in names if name.endswith("add")), {"x": 41}))
    else:
        reply = Says(f"Done. {last['content']}" if last["role"] == "tool" else "Done.")
    return web.json_response(reply.whole(body))


async def rest_api(request):
    return web.json_response({"status": "Done."})


@contextmanager
def running_upstream():
    """Gives its base URL."""
    port = free_port()
    with subprocess.Popen([sys.executable, __file__, str(port)]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_post("/v1/messages", partial(other_api, messages))
    app.router.add_post("/v1/responses", partial(other_api, responses))
    app.router.add_get("/v1/api/{operation}", rest_api)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
