"""An issuer's tokens, and the rights of groups and keys, on every door."""

import base64
import hashlib
import hmac
import json
import time

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st

from support.console import console_api
from support.issuer import Issuer, bearer, new_key
from support.mcp_clients import HttpClient, request
from support.model import call, calls
from support.protected_server import ProtectedServer
from support.rig import Rig
from support.sidecar import Sidecar, toolbridge

GROUPS = {
    "readers": {"tools": ["rig__now"], "models": ["m"]},
    "adders": {"tools": ["rig__add"], "models": ["other"]},
    "ide": {"tools": ["rig__now"], "doors": ["mcp"]},
    "ops": {"admin": True},
}
KEYS = {"ui": {"key": "client-key"}, "narrow": {"key": "narrow-key", "models": ["m"], "doors": ["chat"]}}
HELLO = [{"role": "user", "content": "Hello."}]
MODEL_ROUTES = {
    "chat/completions": {"messages": HELLO},
    "messages": {"messages": HELLO, "max_tokens": 9},
    "messages/count_tokens": {"messages": HELLO},
    "responses": {"input": "Hello."},
    "responses/input_tokens": {"input": "Hello."},
    "embeddings": {"input": "Hello."},
}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig, issuer):
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
    team = {"auth": issuer.auth | {"scopes": ["tools"]}, "groups": GROUPS, "keys": KEYS}
    with Sidecar(tmp_path_factory.mktemp("team"), config | team) as running:
        yield running
    assert "Traceback" not in running.log


def status(bridge, token):
    return bridge.http.get("/v1/tools", headers=bearer(token)).status_code


def encoded(part):
    return (
        base64.urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode())
        .decode()
        .strip("=")
    )


def test_a_user_has_the_union_of_their_groups_on_every_door(bridge, issuer, model):
    one, both = bearer(issuer.token("ann", "readers")), bearer(issuer.token("bob", "readers", "adders", "x"))
    assert (bridge.tool_names(**one), sorted(bridge.tool_names(**both))) == (
        ["rig__now"],
        ["rig__add", "rig__now"],
    )
    assert "rig__add" not in HttpClient(bridge, **one).names()
    assert HttpClient(bridge, **one).call("rig__add", x=1)["isError"]
    for headers, has_run in ((one, False), (both, True)):
        model.script(calls(call("rig__add", {"x": 1})))
        bridge.http.post("/v1/chat/completions", json={"model": "m", "messages": HELLO}, headers=headers)
        assert (model.results() == ["2"]) is has_run


def test_a_user_in_no_group_is_refused_and_a_group_grants_only_what_it_lists(bridge, issuer):
    refusal = bridge.http.get("/v1/tools", headers=bearer(issuer.token("ann", "unknown")))
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (403, "no_group")
    assert bridge.tool_names(**bearer(issuer.token("ann", "ops"))) == []


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": int(time.time()) - 5}, "expired"),
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no expiry"),
        ({"exp": "soon"}, "malformed"),
        ({"nbf": int(time.time()) + 9000}, "not valid yet"),
        ({"iss": "https://sso.example"}, "another issuer"),
        ({"aud": "crm"}, "another audience"),
        ({"aud": None}, "another audience"),
        ({"sub": None}, "names no user"),
        ({"sub": ""}, "names no user"),
        ({"key": new_key()}, "not known to publish"),
    ],
)
def test_a_refusal_names_its_cause(bridge, issuer, claims, cause):
    token = issuer.token("ann", "readers", **claims)
    refusal = bridge.http.post("/mcp", json=request("tools/list"), headers=bearer(token))
    assert (refusal.status_code, cause in refusal.json()["error"]["message"]) == (401, True)
    assert 'error="invalid_token"' in refusal.headers["www-authenticate"]
    assert token not in refusal.text + bridge.log


def test_a_token_cannot_choose_how_it_is_checked(bridge, issuer):
    key = issuer.keys[0]
    header, claims, signature = issuer.token("ann", "readers").split(".")
    public = jwt.PyJWK(key).key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    shared = f"{encoded({'alg': 'HS256', 'kid': key['kid']})}.{claims}"
    causes = {
        f"{encoded({'alg': 'none'})}.{claims}.": "unsigned",
        f"{shared}.{encoded(hmac.digest(public, shared.encode(), hashlib.sha256))}": "algorithm",
        issuer.token("ann", "readers", key=key | {"alg": "PS256"}): "does not match",
        issuer.token("ann", "readers", key=new_key() | {"kid": key["kid"]}): "does not match",
        f"{header}.{issuer.token('ann', 'ops').split('.')[1]}.{signature}": "does not match",
        "not-a-token": "malformed",
    }
    for token, cause in causes.items():
        refusal = bridge.http.get("/v1/tools", headers=bearer(token))
        assert (refusal.status_code, cause in refusal.text) == (401, True), cause


_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5), lambda inner: st.lists(inner, max_size=2)
)


@given(
    header=st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64"]), _values | st.just("RS256")),
    claims=st.dictionaries(st.sampled_from(["iss", "aud", "exp", "sub"]), _values),
)
def test_no_odd_token_gets_anything_but_a_401(bridge, issuer, header, claims):
    claims = {"iss": issuer.url, "aud": "toolbridge"} | claims
    assert status(bridge, f"{encoded(header)}.{encoded(claims)}.{encoded(b'signed')}") == 401


def test_a_user_cannot_be_named_by_a_header_a_body_or_a_key(bridge, issuer, model):
    model.script("Hi.")
    body = {"model": "m", "input": "Hello.", "user": "bob"}
    anns = bearer(issuer.token("ann", "readers")) | {"x-toolbridge-user": "bob", "x-api-key": "client-key"}
    path = f"/v1/responses/{bridge.http.post('/v1/responses', json=body, headers=anns).json()['id']}"
    readers = [
        bearer(issuer.token("ann", "readers")),
        bearer(issuer.token("bob", "readers")) | {"x-toolbridge-user": "ann"},
        {"x-toolbridge-user": "ann"},
        {"x-toolbridge-user": "bob"},
    ]
    assert [bridge.http.get(path, headers=each).status_code for each in readers] == [200, 404, 404, 404]


def test_a_token_reaches_neither_a_provider_nor_a_server(start, issuer, model):
    token, seen = issuer.token("ann"), []
    with ProtectedServer() as crm:
        crm.access_tokens.add("crms-own")

        class Watching(crm.RequestHandlerClass):
            def do_POST(self):
                seen.append(str(self.headers))
                super().do_POST()

        crm.RequestHandlerClass = Watching
        forwarded = ["authorization", "cookie", "x-copy", "x-team"]
        entry = {"url": crm.url, "headers": bearer("crms-own"), "forward_headers": forwarded}
        team = {"auth": issuer.auth, "groups": {"*": {"tools": ["crm__*"]}}}
        bridge = start({"crm": entry}, upstreams={"main": {"base_url": model.url}}, **team)
        headers = bearer(token) | {
            "cookie": f"a=b; session={token}",
            "x-copy": f"Bearer%20{token}",
            "x-team": "blue",
        }
        model.script(calls(call("crm__get_secret")))
        bridge.http.post("/v1/chat/completions", json={"model": "m", "messages": HELLO}, headers=headers)
    assert (model.results(), "blue" in seen[-1]) == (["swordfish"], True)
    assert token not in str([seen, model.headers, model.requests])


def test_the_issuers_users_do_not_share_a_per_key_server(start, issuer, tmp_path):
    servers = {"own": Rig(tmp_path, "own", per_key=True).entry}
    bridge = start(servers, auth=issuer.auth, groups={"*": {"tools": ["*"]}}, keys=KEYS)
    credentials = [*map(issuer.token, ("ann", "bob", "ann")), "client-key"]
    ann, bob, ann_again, key = (
        json.loads(bridge.run(call("own__process"), headers=bearer(each))[0])["pid"] for each in credentials
    )
    assert ann == ann_again and len({ann, bob, key}) == 3


def test_keys_rotate_and_outlast_an_outage(start):
    with Issuer() as issuer:
        issuer.is_down = True
        bridge, first = start({}, auth=issuer.auth, groups={"*": {}}), issuer.token("ann")
        assert status(bridge, first) == 503
        issuer.is_down = False
        assert status(bridge, first) == 200
        issuer.keys = [new_key()]
        assert (status(bridge, issuer.token("ann")), status(bridge, first)) == (200, 401)
        issuer.is_down = True
        assert (status(bridge, issuer.token("bob", key=new_key())), status(bridge, issuer.token("bob"))) == (
            401,
            200,
        )


def test_unknown_keys_do_not_flood_the_issuer(bridge, issuer):
    before, began = issuer.fetches, time.monotonic()
    assert {status(bridge, issuer.token("ann", key=new_key())) for _ in range(40)} == {401}
    assert issuer.fetches - before <= 5 * (1 + (time.monotonic() - began) // 15)


def test_claims_may_be_nested_and_an_email_must_be_verified(start, issuer):
    auth = issuer.auth | {"user_claim": "email", "groups_claim": "realm_access.roles"}
    bridge = start({}, auth=auth, groups={"staff": {}})
    claims = {"email": "ann@example.com", "realm_access": {"roles": ["staff"]}}
    assert status(bridge, issuer.token("1", **claims)) == 200
    assert status(bridge, issuer.token("1", **claims, email_verified=False)) == 401


def test_mcp_says_where_to_sign_in(bridge, issuer):
    challenge = httpx2.post(f"{bridge.url}/mcp", json=request("tools/list")).headers["www-authenticate"]
    url = f"{bridge.url}/.well-known/oauth-protected-resource/mcp"
    assert challenge == f'Bearer resource_metadata="{url}", scope="tools"'
    metadata = httpx2.get(url).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (f"{bridge.url}/mcp", [issuer.url])


def test_a_session_is_its_users_and_its_stream_ends_with_the_token(bridge, issuer):
    client = HttpClient(bridge, **bearer(issuer.token("ann", "ide")))
    client.greet()
    for other in (issuer.token("bob", "ide"), "client-key"):
        assert HttpClient(bridge, **client.headers | bearer(other)).send(request("ping")).status_code == 404
    brief = client.headers | bearer(issuer.token("ann", "ide", exp=int(time.time()) + 4))
    assert bridge.http.get("/mcp", headers=brief, timeout=20).status_code in (200, 401)
    assert bridge.http.post("/mcp", json=request("ping"), headers=brief).status_code == 401
    assert client.result("ping") == {}


def test_a_reload_changes_rights_and_never_opens_the_bridge(start, issuer):
    bridge, token = start({}, auth=issuer.auth, groups={"staff": {}}), issuer.token("ann", "staff")
    assert status(bridge, token) == 200
    bridge.reconfigure(bridge.config | {"groups": {"other": {}}})
    assert status(bridge, token) == 403
    bridge.reconfigure(
        {name: bridge.config[name] for name in bridge.config if name not in ("auth", "groups")}
    )
    assert (status(bridge, token), httpx2.get(f"{bridge.url}/v1/tools").status_code) == (401, 401)


def test_only_an_admin_group_opens_the_console(bridge, issuer):
    tokens = [issuer.token("ann", "ops"), issuer.token("ann", "readers"), issuer.token("ann", "ops", exp=1)]
    assert [console_api(bridge, "servers", credential=each).status_code for each in tokens] == [200, 403, 401]
    assert "#token=" not in bridge.log


@pytest.mark.parametrize("route", MODEL_ROUTES)
def test_models_are_enforced_on_every_route(bridge, issuer, model, route):
    for credential in ("narrow-key", issuer.token("ann", "readers")):

        def is_refused(credential=credential, **fields):
            reply = bridge.http.post(
                f"/v1/{route}", json=MODEL_ROUTES[route] | fields, headers=bearer(credential)
            )
            return reply.status_code == 403

        assert is_refused(model="other") and is_refused(model="other:notools")
        assert is_refused(model="m", models=["other"]) and is_refused(model="m", Model="other")
        assert not model.requests
    assert not is_refused(model="m")


def test_only_allowed_models_are_listed_or_relayed(bridge):
    narrow = bearer("narrow-key")
    assert [each["id"] for each in bridge.http.get("/v1/models", headers=narrow).json()["data"]] == ["m"]
    assert bridge.http.get("/v1/models/other", headers=narrow).status_code == 403
    assert (
        bridge.http.post("/v1/images/generations", json={"prompt": "A cat."}, headers=narrow).status_code
        == 403
    )
    for name, is_refused in (("other", True), ("m", False)):
        form = {"data": {"model": name}, "files": {"file": b"sound"}, "headers": narrow}
        assert (bridge.http.post("/v1/audio/transcriptions", **form).status_code == 403) is is_refused


def test_doors_and_relay_are_enforced(bridge, issuer):
    def refused(credential):
        paths = ("/mcp", "/mcp/", "/v1/tools", "/openai/v1/tools", "/v1/models", "/v1/files")
        return [
            path for path in paths if bridge.http.get(path, headers=bearer(credential)).status_code == 403
        ]

    assert refused("narrow-key") == ["/mcp", "/mcp/", "/v1/tools", "/openai/v1/tools", "/v1/files"]
    assert refused(issuer.token("ann", "ide")) == ["/v1/tools", "/openai/v1/tools", "/v1/models", "/v1/files"]
    assert refused(issuer.token("ann", "ops")) == []


def test_a_group_that_states_no_models_or_doors_does_not_lift_anothers(bridge, issuer):
    def ask(*groups, model):
        body, headers = {"model": model, "messages": HELLO}, bearer(issuer.token("ann", *groups))
        return bridge.http.post("/v1/chat/completions", json=body, headers=headers)

    refusal = ask("readers", "ops", model="other")
    assert (refusal.status_code, "of groups.readers." in refusal.text) == (403, True)
    assert ask("ide", "ops", model="m").json()["error"]["code"] == "door_not_allowed"
    assert ask("readers", "adders", model="other").status_code != 403
    assert ask("ops", model="other").status_code != 403


def test_nothing_is_filed_under_a_name_that_its_sender_may_not_give(start, issuer):
    bridge = start({}, auth=issuer.auth, groups=GROUPS)
    claim, admin = {"x-toolbridge-user": "victim"}, issuer.token("root", "ops")
    for path in ("/v1/chat/completions", "/console/api/call"):
        assert httpx2.post(bridge.url + path, json={}, headers=claim).status_code == 401
    headers = claim | bearer(issuer.token("mallory", "readers"))
    assert (
        bridge.http.post("/v1/chat/completions", json={"user": "victim"}, headers=headers).status_code == 400
    )
    requests = console_api(bridge, "activity", credential=admin).json()["requests"][-3:]
    assert [each["user"] for each in requests] == [None, None, "mallory"]
    assert "victim" not in bridge.log + toolbridge("usage", "--json", folder=bridge.folder).stdout


def test_doctor_finds_an_issuer_that_is_written_differently(tmp_path, issuer, upstreams):
    for ending, said in (("", "publishes its keys"), ("/", "calls itself")):
        auth = issuer.auth | {"issuer": issuer.url + ending}
        config = {"mcpServers": {}, "upstreams": upstreams, "auth": auth, "groups": GROUPS}
        (tmp_path / "toolbridge.json").write_text(json.dumps(config))
        assert said in toolbridge("doctor", "--json", folder=tmp_path).stdout


def test_an_issuer_on_plain_http_is_refused_beyond_loopback(tmp_path):
    (tmp_path / "toolbridge.json").write_text('{"auth": {"issuer": "http://sso.example", "audience": "a"}}')
    assert "auth.issuer: write a URL that starts with https://" in toolbridge("serve", folder=tmp_path).stderr


def test_a_bridge_without_auth_loads_none_of_it_and_needs_no_secret(start, rig, model):
    bridge = start({"rig": rig.entry}, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert bridge.run(call("rig__now")) == ["noon"]
    assert bridge.http.get("/.well-known/oauth-protected-resource/mcp").status_code == 404
    loaded = {line.rpartition("|")[2].strip() for line in bridge.log.splitlines()}
    assert "toolbridge.engine" in loaded
    assert not loaded & {"jwt", "toolbridge_server.web.issuer"}
