"""What a relayed route costs against `tokens_per_day`, and whom."""

import asyncio
import itertools
import json
from contextlib import closing, suppress

import httpx2
import pytest
from aiohttp import web

from support.issuer import bearer
from support.model import Model
from support.sidecar import Sidecar, eventually

KEYS = {"app": {"key": "app", "relay": True, "user_limits": {"tokens_per_day": 1000}}}
LONG = "Long. " * 1000
USED_UP = {"usage": {"total_tokens": 1000}}
_users = (f"user-{number}" for number in itertools.count())


class Provider(Model):
    """Answers every route with `pieces`: bytes, JSON, seconds to wait, or None to drop the connection."""

    def answer(self, *pieces, status=200):
        self.pieces, self.status = pieces, status

    def _routes(self):
        return [web.route("*", "/v1/{path:.*}", self._answer)]

    async def _answer(self, request):
        await request.read()
        response = web.StreamResponse(status=self.status)
        for piece in self.pieces:
            if piece is None:
                request.transport.close()
            elif isinstance(piece, float):
                await asyncio.sleep(piece)
            else:
                await response.prepare(request)
                await response.write(piece if isinstance(piece, bytes) else json.dumps(piece).encode())
        return response


@pytest.fixture(scope="module")
def upstream():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstream):
    config = {"mcpServers": {}, "upstreams": {"main": {"base_url": upstream.url}}, "keys": KEYS}
    with Sidecar(tmp_path_factory.mktemp("relaying"), config | {"selection": {"model": False}}) as running:
        yield running


@pytest.fixture
def user():
    return next(_users)


def post(bridge, user, path, body=None, **more):
    headers = bearer("app") | ({"x-toolbridge-user": user} if user else {})
    return bridge.http.post(f"/v1/{path}", json=body, headers=headers, **more)


def is_used_up(bridge, user):
    """Asked on a route of the bridge's own, which costs no tokens."""
    return post(bridge, user, "responses/input_tokens", {"model": "m", "input": "Hi."}).status_code == 429


@pytest.mark.parametrize("in_form", [False, True])
def test_the_user_that_the_body_names_pays(bridge, upstream, user, in_form):
    upstream.answer(USED_UP)

    def ask(name):
        fields = {"model": "m", "user": name}
        sent = {"data": fields, "files": {"image": b"x"}} if in_form else {"json": fields}
        return bridge.http.post("/v1/images/edits", headers=bearer("app"), **sent).status_code

    assert [ask(user), ask(user), ask(next(_users))] == [200, 429, 200]
    assert (is_used_up(bridge, user), is_used_up(bridge, None)) == (True, False)


def test_the_header_names_the_user_before_the_body(bridge, upstream, user):
    upstream.answer(USED_UP)
    post(bridge, user, "embeddings", {"model": "m", "user": (other := next(_users))})
    assert (is_used_up(bridge, user), is_used_up(bridge, other)) == (True, False)


@pytest.mark.parametrize(
    "pieces",
    [
        [USED_UP | {"data": [0.5] * 9000}],
        [b'{"usage": {"total_tok', 0.05, b'ens" :\n  10', 0.05, b"00}}"],
        [{"usage": {"prompt_tokens": 600, "completion_tokens": 400}}],
        [{"usage": {"input_tokens": 100, "cache_read_input_tokens": 500, "output_tokens": 400}}],
        [USED_UP | {"metadata": {"total_tokens": 1}}],
    ],
)
def test_usage_counts_wherever_and_however_it_is_reported(bridge, upstream, user, pieces):
    upstream.answer(*pieces)
    post(bridge, user, "embeddings", {"model": "m", "input": "Hi."})
    assert is_used_up(bridge, user)


def test_a_streams_running_totals_count_once_and_nothing_is_estimated(bridge, upstream, user):
    upstream.answer(*(b'data: {"usage": {"total_tokens": %d}}\n\n' % each for each in (400, 500)))
    for expected in (False, True):
        post(bridge, user, "completions", {"model": "m", "prompt": LONG})
        assert is_used_up(bridge, user) == expected


@pytest.mark.parametrize(
    ("path", "prompt", "reply", "expected"),
    [
        ("audio/speech", LONG, b"sound", True),
        ("completions", "Hi.", {"choices": [{"text": LONG}]}, True),
        ("completions", "Hi.", b'data: {"choices": [{"text": "a"}]}\n\n' * 1000, True),
        ("completions", "Hi.", b'data: {"choices": [{"text": "a"}]}\n\n' * 500, False),
        ("audio/speech", "Hi.", b"sound" * 9000, False),
        ("embeddings", "Hi.", {"data": [0.5] * 9000}, False),
    ],
    ids=["input", "output", "long stream", "short stream", "sound", "vectors"],
)
def test_a_reply_without_usage_is_estimated(bridge, upstream, user, path, prompt, reply, expected):
    upstream.answer(reply)
    post(bridge, user, path, {"model": "m", "prompt": prompt})
    assert is_used_up(bridge, user) == expected


@pytest.mark.parametrize(
    ("prompt", "pieces"),
    [(LONG, [60.0]), (LONG, [b"data: {}\n\n", 60.0]), (LONG, [b"{", 0.05, None]), ("Hi.", [USED_UP, 60.0])],
    ids=["before the reply", "within it", "by the provider", "after the usage"],
)
def test_a_reply_that_is_cut_off_is_not_free(bridge, upstream, user, prompt, pieces):
    upstream.answer(*pieces)
    with suppress(httpx2.TransportError):
        post(bridge, user, "completions", {"model": "m", "prompt": prompt}, timeout=0.5)
    eventually(lambda: is_used_up(bridge, user))


def test_a_request_that_the_provider_refuses_costs_nothing(bridge, upstream, user):
    upstream.answer({"error": {"total_tokens": 9000}}, status=400)
    assert post(bridge, user, "embeddings", {"model": "m", "input": LONG}).status_code == 400
    assert not is_used_up(bridge, user)


@pytest.mark.parametrize("path", ["files", "batches/batch_1/cancel", "chat/completions/chatcmpl-1"])
def test_a_request_that_runs_no_model_neither_costs_nor_needs_tokens(bridge, upstream, user, path):
    upstream.answer(USED_UP)
    paths = [path, "embeddings", path, "something/new"]
    assert [post(bridge, user, each, {}).status_code for each in paths] == [200, 200, 200, 429]


def test_requests_count_once_for_the_bodys_user_and_not_when_refused(start, upstream):
    upstream.answer({})
    key = {"key": "app", "relay": True, "models": ["m"], "user_limits": {"requests_per_minute": 2}}
    bridge = start({}, keys={"app": key}, upstreams={"main": {"base_url": upstream.url}})
    asked = [("other", "ann"), ("m", "ann"), ("m", "ann"), ("m", "ann"), ("m", "bob")]
    replies = [post(bridge, None, "embeddings", {"model": model, "user": user}) for model, user in asked]
    assert [each.status_code for each in replies] == [403, 200, 200, 429, 200]
    for user, (method, path) in enumerate([("GET", "models"), ("DELETE", "models/tuned"), ("GET", "files")]):
        headers = bearer("app") | {"x-toolbridge-user": str(user)}
        replies = [bridge.http.request(method, f"/v1/{path}", headers=headers) for _ in range(3)]
        assert [each.status_code == 429 for each in replies] == [False, False, True]
