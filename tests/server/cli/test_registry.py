"""`toolbridge add --registry`, against a stand-in that follows the registry's published API."""

import json
import os
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.desk import Desk
from support.keyring_backend import NO_KEYRING, keyring_at
from support.protected_server import ProtectedServer
from support.rig import SCRIPT
from support.sidecar import toolbridge
from toolbridge.config.variables import Scope, as_plain_text, expand

NAME, TOKEN = "io.github.ada/weather-mcp", "wk_4fJ9s8d7f6g5h4j3k2l1"


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        url, server = urlsplit(self.path), self.server.published
        official = {
            "io.modelcontextprotocol.registry/official": {"status": self.server.status, "isLatest": True}
        }
        listed, status = {"server": server, "_meta": official}, 200
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["v0.1", "servers"]:
                found = [listed] if parse_qs(url.query)["search"][0] in NAME else []
                body = {"servers": found, "metadata": {"count": len(found)}}
            case ["v0.1", "servers", name, "versions", "latest" | "1.2.0"] if name == NAME:
                body = listed
            case _:
                body, status = {"title": "Not Found", "status": 404}, 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class User:
    """At a desk whose `npx` and `docker` are the rig."""

    def __init__(self, folder, registry):
        self.desk, self.registry = Desk(folder), registry
        for runner in ("npx", "docker"):
            (folder / runner).write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", SCRIPT])} -- "$@"\n'
            )
            (folder / runner).chmod(0o755)
        self.variables = (
            self.desk.variables
            | keyring_at(folder / "keyring")
            | {
                "TOOLBRIDGE_REGISTRY_URL": f"http://127.0.0.1:{registry.server_port}",
                "PATH": f"{folder}{os.pathsep}{os.defpath}",
            }
        )

    def publish(self, status="active", **ways):
        self.registry.status = status
        self.registry.published = {"name": NAME, "version": "1.2.0", "description": "Forecasts\x1b[2J"} | ways

    def add(self, *words, typed=(), code=0, wanted=NAME):
        lines = "".join(f"{line}\n" for line in typed)
        ran = toolbridge(
            "add", *words, "--registry", wanted, folder=self.desk.project, input=lines, **self.variables
        )
        assert ran.returncode == code and "Traceback" not in ran.stderr, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    def process(self):
        described = json.loads(self.desk.run("call", "weather__process", **self.variables))
        return described["argv"][2:], described["env"]


@pytest.fixture
def user(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        yield User(tmp_path, registry)
        registry.shutdown()


def package(kind="npm", identifier="@ada/weather", **parts):
    return {
        "registryType": kind,
        "identifier": identifier,
        "version": "1.2.0",
        "transport": {"type": "stdio"},
    } | parts


KEY = {"name": "API_KEY", "description": "Your key", "isRequired": True, "isSecret": True}


@pytest.mark.parametrize("has_keyring", [True, False])
def test_a_package_is_added_with_its_secret_kept_out_of_the_config(user, has_keyring):
    user.variables |= {} if has_keyring else NO_KEYRING
    arguments = [
        {"type": "named", "name": "--units", "default": "metric"},
        {"type": "named", "name": "--port", "format": "number"},
        {"type": "positional", "valueHint": "city", "isRequired": True},
    ]
    user.publish(
        packages=[package(environmentVariables=[KEY, {"name": "DEBUG"}], packageArguments=arguments)]
    )
    said = user.add(typed=[TOKEN, "Oslo", "y"])
    assert "weather__now" in said and "Your key" in said and "\x1b" not in said
    assert TOKEN not in said + user.desk.config.read_text()
    argv, env = user.process()
    assert argv == ["-y", "@ada/weather@1.2.0", "--units", "metric", "Oslo"]
    assert env["API_KEY"] == TOKEN and "DEBUG" not in env


def test_an_image_gets_its_variables_by_name(user):
    user.publish(packages=[package("oci", "ghcr.io/ada/weather:1.2.0", environmentVariables=[KEY])])
    user.add("--yes", "--env", f"API_KEY={TOKEN}")
    assert user.process()[0] == ["run", "-i", "--rm", "-e", "API_KEY", "ghcr.io/ada/weather:1.2.0"]


def test_a_remote_server_has_its_templates_filled_in(user):
    header = {"name": "Authorization", "value": "Bearer {key}", "isRequired": True, "variables": {"key": KEY}}
    with ProtectedServer() as server:
        server.access_tokens.add(TOKEN)
        remote = {"type": "streamable-http", "url": f"{server.issuer}/{{path}}", "headers": [header]}
        user.publish(remotes=[remote | {"variables": {"path": {"default": "mcp"}}}], packages=None)
        assert "sky__" in user.add("sky", "--yes", typed=["", TOKEN], wanted=f"{NAME}@1.2.0")
    entry = json.loads(user.desk.config.read_text())["mcpServers"]["sky"]
    assert entry["headers"] == {"Authorization": "Bearer ${keyring:sky-key}"}


def test_what_an_entry_says_stays_text(user, tmp_path):
    texts = [f"${{cmd:touch {tmp_path}/ran}}", "${HOME}", "$${HOME}", "${X:-${keyring:other}}", "a; b"]
    around = {"name": "AROUND", "value": "${cmd:echo {key}}", "isRequired": True, "variables": {"key": KEY}}
    arguments = [{"type": "positional", "value": text} for text in texts]
    user.publish(
        packages=[package(runtimeHint="sh", packageArguments=arguments, environmentVariables=[around])]
    )
    user.add("--yes", typed=[TOKEN])
    argv, env = user.process()
    assert (argv[2:], env["AROUND"]) == (texts, f"${{cmd:echo {TOKEN}}}") and not (tmp_path / "ran").exists()


def test_nothing_is_run_or_stored_unless_all_is_well_and_agreed(user, tmp_path):
    before = user.desk.files()
    user.publish(packages=[package(environmentVariables=[KEY])])
    assert "npx -y @ada/weather@1.2.0" in user.add(typed=[TOKEN, "n"], code=1)
    assert "needs API_KEY" in user.add("--yes", code=2)
    assert f"in full: {NAME}" in user.add(wanted="weather", code=2)
    user.publish(packages=[package(identifier="--call=sh")])
    assert "not the name of a package" in user.add("--yes", code=2)
    user.publish(packages=[package("mcpb")])
    assert "add it by hand" in user.add("--yes", code=2)
    user.publish("deleted", packages=[package()])
    assert "taken out of the registry" in user.add("--yes", code=2)
    assert user.desk.files() == before and not (tmp_path / "keyring").exists()


@pytest.mark.parametrize("has_keyring", [True, False])
def test_a_server_that_does_not_start_leaves_no_secret_behind(user, tmp_path, has_keyring):
    user.variables |= {} if has_keyring else NO_KEYRING
    (tmp_path / "npx").write_text("#!/bin/sh\nexit 1\n")
    user.publish(packages=[package(environmentVariables=[KEY])])
    assert "was not added" in user.add("--yes", typed=[TOKEN], code=1)
    assert not [
        each for each in tmp_path.rglob("*") if each.is_file() and TOKEN.encode() in each.read_bytes()
    ]


@pytest.mark.pure
@given(st.lists(st.sampled_from(["$", "{", "}", "${", "cmd:x", "HOME", ":-"])).map("".join))
def test_any_text_can_be_written_so_that_it_is_read_back(text):
    assert expand(as_plain_text(text), "key", Scope(Path(), Path())) == text
