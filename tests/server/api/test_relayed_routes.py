"""Which keys reach what the provider stores."""

import httpx2
import pytest

from support.sidecar import Sidecar

KEYS = {
    "plain": {"key": "plain"},
    "relay": {"key": "relay", "relay": True},
    "admin": {"key": "admin", "admin": True},
}


@pytest.fixture(scope="module")
def is_refused(tmp_path_factory, upstreams):
    config = {"mcpServers": {}, "upstreams": upstreams, "keys": KEYS, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("relaying"), config) as bridge:

        def is_refused(key, route, body=b"{}"):
            method, path = route.split()
            headers = {"authorization": f"Bearer {key}"}
            reply = httpx2.request(method, f"{bridge.url}/v1/{path}", content=body, headers=headers)
            return reply.status_code == 403 and reply.json()["error"]["code"] == "relay_not_allowed"

        yield is_refused


@pytest.mark.parametrize(
    "route",
    [
        *("GET files", "DELETE files/file-1", "POST batches", "GET chat/completions/chatcmpl-1"),
        *("POST audio/voices", "GET images/generations", "POST something/new", "GET Files", "GET %66iles"),
        *("POST embeddings;/files", "POST embeddings%3F/files", "POST files?/embeddings"),
    ],
)
def test_stored_objects_and_unknown_routes_need_relay(is_refused, route):
    assert is_refused("plain", route)


@pytest.mark.parametrize("key", ["relay", "admin"])
def test_relay_or_admin_opens_them(is_refused, key):
    assert not is_refused(key, "POST batches")


@pytest.mark.parametrize("path", ["embeddings?v=1", "audio/speech", "images/edits", "moderations"])
def test_routes_that_store_nothing_need_only_a_key(is_refused, path):
    assert not is_refused("plain", f"POST {path}")


def test_an_image_edit_cannot_read_an_upload(is_refused):
    assert is_refused("plain", "POST images/edits", rb'{"images": [{"file\u005fid": "file-1"}]}')


def test_every_model_in_a_form_must_be_allowed(start):
    bridge = start({}, keys={"app": {"key": "client-key", "models": ["small"]}})
    head = 'Content-Disposition: form-data; name="model"\r\n\r\n'
    form = f"--b\r\n{head}small\r\n--b\r\nX-Note: ; name=user\r\n{head}large\r\n--b--\r\n"
    assert (
        bridge.http.post("/v1/audio/transcriptions", content=form).json()["error"]["code"]
        == "model_not_allowed"
    )


def test_a_relayed_history_has_no_file_id_and_an_upload_is_unchanged(start, provider):
    bridge = start({}, upstreams={"main": {"base_url": provider.url, "api_key": "provider-key"}})
    link = f"/v1/artifacts/tbfile_{'0' * 40}"
    # The provider echoes what it is sent.
    assert "/v1/artifacts/[file]" in bridge.http.post("/v1/responses/compact", json={"input": link}).text
    assert link in bridge.http.post("/v1/files", files={"file": link.encode()}).text


def test_an_azure_deployment_is_the_model_of_a_relayed_request(start, provider):
    bridge = start({}, upstreams={"main": {"base_url": provider.url, "api_key": "provider-key"}})
    path = "/openai/deployments/ada/embeddings?api-version=2024-10-21"
    # The provider echoes what it is sent.
    assert "ada" in bridge.http.post(path, json={"input": "x"}).text
