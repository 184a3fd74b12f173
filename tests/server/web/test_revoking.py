"""What a reload that removes a key ends, and that nothing keeps such a reload from happening."""

import httpx2
import pytest

from support.mcp_clients import OLD, HttpClient, full_server

ADMIN = {"admin": {"key": "client-key", "admin": True}}


def test_with_the_last_key_gone_every_request_is_refused(start):
    bridge = start({}, keys={"app": {"key": "client-key"}})
    token = bridge.log.partition("#token=")[2].split()[0]
    bridge.reconfigure(bridge.config | {"keys": {}})
    statuses = {
        httpx2.get(bridge.url + path, headers=headers).status_code
        for path in ("/v1/tools", "/v1/files", "/mcp", "/metrics", "/console/api/servers")
        for headers in ({}, {"authorization": "Bearer client-key"}, {"authorization": f"Bearer {token}"})
    }
    assert (statuses, "no key is left" in bridge.log) == ({401}, True)
    bridge.reconfigure(bridge.config)
    assert bridge.http.get("/v1/tools").status_code == 200


@pytest.mark.parametrize(
    ("before", "after"),
    [(ADMIN, {}), (ADMIN, {"admin": {"key": "new-key"}}), ({}, {"app": {"key": "new-key"}})],
    ids=["removed", "replaced", "first key"],
)
def test_an_open_stream_ends_with_its_key(start, before, after):
    bridge = start({}, keys=before)
    client = HttpClient(bridge)
    client.greet()
    with bridge.http.stream("GET", "/mcp", headers=client.headers, timeout=20) as stream:
        bridge.reconfigure(bridge.config | {"keys": after})
        assert stream.read() == b": keep-alive\n\n"


def test_a_narrowed_key_hears_no_more_of_what_it_subscribed_to(start):
    bridge = start({"full": full_server(OLD)}, keys=ADMIN | {"app": {"key": "app-key"}})
    uri, admin, app = (
        "test://watched-resource",
        HttpClient(bridge),
        HttpClient(bridge, authorization="Bearer app-key"),
    )
    app.greet()
    app.result("resources/subscribe", uri=uri)
    with bridge.http.stream("GET", "/mcp", headers=app.headers) as stream:
        lines = stream.iter_lines()
        admin.call("full__touch", uri=uri)
        assert any("resources/updated" in line for line in lines)
        bridge.reconfigure(bridge.config | {"keys": ADMIN | {"app": {"key": "app-key", "tools": []}}})
        admin.call("full__touch", uri=uri)
        bridge.reconfigure(bridge.config | {"keys": ADMIN})
        assert not any("resources/updated" in line for line in lines)


def test_no_config_ends_reloading(start):
    bridge = start({}, keys=ADMIN)
    for count, store in enumerate(("~nobody-here/x.db", "${file:a\0b}"), 1):
        bridge.reconfigure(bridge.config | {"store": store})
        assert bridge.log.count("keeping the last good config") == count
    bridge.reconfigure(bridge.config | {"keys": {"other": {"key": "other-key"}}})
    assert bridge.http.get("/v1/tools").status_code == 401
