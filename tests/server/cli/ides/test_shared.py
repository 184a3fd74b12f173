"""`toolbridge connect --url`."""

import pytest

from support.programs import free_port


def test_each_client_gets_the_url_and_the_keys_name_and_keeps_its_servers(desk, start, rig):
    base = start({"rig": rig.entry}, keys={"ide": {"key": "s3cret-key"}}).url
    url = f"{base}/mcp"

    def bearer(placeholder):
        return {"headers": {"Authorization": f"Bearer {placeholder}"}}

    plain, editors = bearer("${TOOLBRIDGE_KEY}"), bearer("${env:TOOLBRIDGE_KEY}")
    entries = {
        "claude-code": {"type": "http", "url": url} | plain,
        "cursor": {"url": url} | editors,
        "vscode": {"type": "http", "url": url} | editors,
        "windsurf": {"serverUrl": url} | editors,
        "gemini": {"httpUrl": url} | plain,
        "qwen": {"httpUrl": url, "alwaysLoadTools": True} | plain,
        "codex": {"url": url, "bearer_token_env_var": "TOOLBRIDGE_KEY"},
        "opencode": {"type": "remote", "url": url} | bearer("{env:TOOLBRIDGE_KEY}"),
    }
    for client, entry in entries.items():
        path = desk.install(client, {"git": {"command": "git-server"}})
        before, own = path.read_bytes(), desk.servers(client)
        assert "Warning" not in desk.connect(client, "--url", f"{base}/v1", TOOLBRIDGE_KEY="s3cret-key")
        assert desk.servers(client) == own | {"toolbridge": entry}
        assert "connected already" in desk.connect(client, "--url", url, TOOLBRIDGE_KEY="s3cret-key")
        assert not any(
            b"s3cret-key" in content for path, content in desk.files().items() if desk.home in path.parents
        )
        desk.undo(client)
        assert path.read_bytes() == before


def test_a_new_address_replaces_the_old_and_undo_removes_it_from_a_changed_file(desk):
    first, second = (f"http://127.0.0.1:{free_port()}/team/mcp" for _ in range(2))
    assert "gives no tools from here" in desk.connect("cursor", "--url", first)
    desk.connect("cursor", "--url", second)
    assert desk.servers("cursor") == {"toolbridge": {"url": second}}
    desk.install("cursor", desk.servers("cursor"), theme="dark")
    desk.undo("cursor")
    assert desk.read("cursor") == {"theme": "dark", "mcpServers": {}}


@pytest.mark.parametrize(
    ("client", "arguments", "said"),
    [
        ("cursor", ["tools.example"], "starts with http://"),
        ("cursor", ["http://ada:pw@127.0.0.1:1"], "must hold no password"),
        ("cursor", ["http://127.0.0.1:1", "--project"], "neither --project nor --config"),
        ("claude-desktop", ["http://127.0.0.1:1"], "as a connector"),
        ("gemini", ["http://127.0.0.1:1"], "connect gemini --undo"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_touched(desk, client, arguments, said):
    desk.install("gemini", {"toolbridge": {"command": "toolbridge", "args": ["stdio"]}})
    before = desk.files()
    assert said in desk.connect(client, "--url", *arguments, code=2)
    assert desk.files() == before
