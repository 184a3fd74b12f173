"""Limits on requests, calls and tokens, across replicas."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import anyio
import pytest
from aiohttp import web

from support.issuer import Issuer, bearer
from support.mcp_clients import HttpClient, request, text_of
from support.model import Model, Raw, Says, call, calls, chunk, fails, sse
from support.programs import free_port, redis_server
from support.sidecar import Sidecar, eventually
from toolbridge.config import Config
from toolbridge.store import open_store
from toolbridge.store.counters import Counter

KEYS = {
    "shared": {"limits": {"requests_per_minute": 7}},
    "both": {"limits": {"requests_per_minute": 3}, "user_limits": {"requests_per_minute": 2}},
    "requests": {"user_limits": {"requests_per_minute": 2}},
    "calls": {"user_limits": {"calls_per_minute": 2}},
    "tokens": {"user_limits": {"tokens_per_day": 1000}},
}
GROUPS = {
    "*": {},
    "small": {"user_limits": {"requests_per_minute": 1}},
    "large": {"user_limits": {"requests_per_minute": 3}},
}
_users = itertools.count()


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    if request.param == "sqlite":
        yield str(tmp_path_factory.mktemp("store") / "shared.db")
    else:
        with redis_server() as url:
            yield url


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, upstreams, shared_rig, store, issuer):
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
    keys = {name: entry | {"key": name} for name, entry in KEYS.items()}
    config |= {"store": store, "keys": keys, "auth": issuer.auth, "groups": GROUPS}
    with ExitStack() as stack:
        yield [stack.enter_context(Sidecar(tmp_path_factory.mktemp("replica"), config)) for _ in range(2)]


def new_user(key):
    return bearer(key) | {"x-toolbridge-user": f"user-{next(_users)}"}


def statuses(replicas, headers, count):
    turns = itertools.islice(itertools.cycle(replicas), count)
    return [bridge.http.get("/v1/tools", headers=headers).status_code for bridge in turns]


def chat(bridge, headers, text="Hello.", **fields):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]} | fields
    return bridge.http.post("/v1/chat/completions", json=body, headers=headers)


def test_replicas_together_admit_exactly_the_limit(replicas):
    with ThreadPoolExecutor(16) as threads:
        replies = [
            *threads.map(lambda each: each.http.get("/v1/tools", headers=bearer("shared")), replicas * 10)
        ]
    refusals = [reply for reply in replies if reply.status_code == 429]
    assert len(refusals) == 13
    assert 0 < int(refusals[0].headers["retry-after"]) <= 60
    assert "keys.shared.limits.requests_per_minute" in refusals[0].text


def test_a_user_past_their_own_limit_does_not_use_up_the_others(replicas):
    assert statuses(replicas, new_user("both"), 5) == [200, 200, 429, 429, 429]
    assert statuses(replicas, new_user("both"), 2) == [200, 429]


def test_a_user_has_the_highest_stated_limit(replicas, issuer):
    assert statuses(replicas, bearer(issuer.token("ann", "small")), 2) == [200, 429]
    assert statuses(replicas, bearer(issuer.token("bob", "small", "large")), 4) == [200, 200, 200, 429]
    assert statuses(replicas, bearer("requests") | {"x-toolbridge-user": "bob"}, 1) == [200]


def test_every_door_counts_a_request_once(replicas, model):
    user = new_user("requests")
    ide = HttpClient(replicas[0], **user)
    ide.greet()
    assert chat(replicas[1], user).status_code == 200
    refused = [
        chat(replicas[0], user),
        ide.send(request("tools/list")),
        *(
            replicas[0].http.post(f"/v1/{path}", json={"tool_calls": [], "messages": []}, headers=user)
            for path in ("tools/call", "tools/select", "embeddings")
        ),
    ]
    assert [each.status_code for each in refused] == [429] * 5


def test_users_that_only_the_body_names_are_counted_apart(replicas, model):
    users = ["x", "x", "x", "y"]
    assert [chat(replicas[0], bearer("requests"), user=each).status_code for each in users] == [
        200,
        200,
        429,
        200,
    ]


def test_a_call_past_the_limit_gets_an_error_result(replicas, rig, model):
    user = new_user("calls")
    results = replicas[0].run(*(call("rig__put", {"key": key, "value": "v"}) for key in "abc"), headers=user)
    model.script(calls(call("rig__now")))
    chat(replicas[1], user)
    told = [results[2], *model.results(), text_of(HttpClient(replicas[1], **user).call("rig__now"))]
    assert ["2 calls per minute" in text for text in told] == [True] * 3
    assert rig.ran() == ["put", "put"]


def test_a_scripts_inner_calls_count(replicas, rig):
    script = call("run_script", {"code": "for _ in range(5): rig__now()"})
    (told,) = replicas[0].run(script, headers=new_user("calls"))
    assert ("2 calls per minute" in told, rig.ran()) == (True, ["now", "now"])


@pytest.mark.parametrize("ending", ["answered", "failed"])
def test_tokens_of_every_round_count(replicas, model, stream, ending):
    user, usage = new_user("tokens"), {"prompt_tokens": 400, "completion_tokens": 100}
    rounds = [calls(call("rig__now"), usage=usage), calls(call("rig__now"), usage=usage)]
    model.script(*rounds, Says("Noon.") if ending == "answered" else fails(500, "Down."))
    chat(replicas[0], user, stream=stream)
    refusal = chat(replicas[1], user)
    assert (refusal.status_code, "1,000 tokens per day" in refusal.text, len(model.requests)) == (
        429,
        True,
        3,
    )
    assert replicas[1].run(call("rig__now"), headers=user) == ["noon"]


def test_hanging_up_before_the_usage_is_not_free(replicas, model):
    user = new_user("tokens")
    model.script(Raw([sse(chunk({"content": "Well"}), done=False), 60]))
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Long. " * 1000}]}
    with replicas[0].http.stream("POST", "/v1/chat/completions", json=body, headers=user) as reply:
        next(reply.iter_lines())
    counting = {"json": {"model": "m", "input": "Hi."}, "headers": user}
    eventually(lambda: replicas[1].http.post("/v1/responses/input_tokens", **counting).status_code == 429)


def test_a_relayed_route_counts_the_tokens_that_it_reports(start):
    class Embedder(Model):
        def _routes(self):
            return [web.post("/v1/embeddings", self._embed)]

        async def _embed(self, request):
            return web.json_response({"data": [{"embedding": [0.5] * 9000}], "usage": {"total_tokens": 6}})

    with closing(Embedder()) as provider:
        keys = {"app": {"key": "client-key", "limits": {"tokens_per_day": 10}}}
        bridge = start({}, keys=keys, upstreams={"main": {"base_url": provider.url}})
        replies = [bridge.http.post("/v1/embeddings", json={"model": "m", "input": "Hi."}) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]


def test_a_request_that_the_provider_refuses_costs_no_tokens(replicas, model):
    user = new_user("tokens")
    model.script(fails(400, "No."))
    assert [chat(replicas[0], user, "Long. " * 1000).status_code for _ in range(2)] == [400, 200]


@pytest.mark.anyio
async def test_a_count_starts_again_and_is_forgotten_with_its_user(store):
    opened = open_store(Config(store=store))
    try:
        brief, lasting = Counter("brief", 1, 1, 0.05), Counter("lasting", 1, 1, 600, "carol")
        assert await opened.count([brief, lasting]) == [0, 0]
        await anyio.sleep(0.1)
        assert [wait > 0 for wait in await opened.count([brief, lasting])] == [False, True]
        await opened.forget("carol")
        assert await opened.count([brief, lasting]) == [0, 0]
    finally:
        await opened.close()


def test_an_outage_of_the_store_does_not_lift_a_limit(start):
    keys = {"app": {"key": "client-key", "limits": {"requests_per_minute": 2}}}
    bridge = start({}, keys=keys, store=f"redis://127.0.0.1:{free_port()}")
    assert statuses([bridge], {}, 3) == [200, 200, 429]
