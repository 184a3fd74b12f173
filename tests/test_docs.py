"""The manual's examples run, its references are current, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from itertools import dropwhile
from pathlib import Path

import pytest

from support.model import call, calls
from support.sidecar import Sidecar, isolated_environment
from toolbridge.config import load_config
from toolbridge.config.documents import parse_document
from toolbridge.config.variables import variables_in
from toolbridge_server.cli.main import command_line
from toolbridge_tools.cli import app as tool_commands

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
DEFAULT_URL = "http://127.0.0.1:8765"
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(*languages, holding=""):
    return [
        pytest.param(language, text, id=f"{page.name}-{number}")
        for page in sorted(PAGES)
        for number, (language, text) in enumerate(_FENCED.findall(page.read_text()))
        if language in languages and re.search(holding, text, re.MULTILINE)
    ]


def commands(text):
    return text.replace("\\\n", "").splitlines()


def calculates(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return f"It is {last['content']}."
    return calls(call("calc__evaluate", {"expression": "48213 * 9377"}))


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, shared_model):
    """As a newcomer starts it, with no config."""
    with Sidecar(tmp_path_factory.mktemp("docs"), None, env={"OPENAI_BASE_URL": shared_model.url}) as running:
        yield running


@pytest.mark.parametrize(("_", "program"), blocks("python", holding="^from (openai|anthropic) import"))
def test_programs_get_their_answer(_, program, bridge, model, tmp_path):
    model.script(then=calculates)
    keys = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": "key"}
    ran = subprocess.run(
        [sys.executable, "-c", program.replace(DEFAULT_URL, bridge.url)],
        cwd=tmp_path,
        env=isolated_environment(tmp_path, **keys),
        capture_output=True,
        text=True,
    )
    assert "It is 452093301." in ran.stdout, ran.stderr


@pytest.mark.parametrize(("_", "text"), blocks("sh", holding="^curl"))
def test_requests_succeed(_, text, bridge, model):
    model.script(then=calculates)
    for line in commands(text):
        if line.startswith("curl"):
            words = shlex.split(line.replace(DEFAULT_URL, bridge.url), comments=True)
            given = dict(zip(words[2::2], words[3::2], strict=True))
            reply = bridge.http.request("POST" if "-d" in given else "GET", words[1], content=given.get("-d"))
            assert (reply.status_code, "Error" in reply.text) == (200, False), reply.text


@pytest.mark.pure
@pytest.mark.parametrize(("_", "text"), blocks("sh", holding=r"\btoolbridge(-tools)? [a-z]"))
def test_command_lines_parse(_, text):
    for line in commands(text):
        words = list(dropwhile(re.compile(r"[A-Z_]+=").match, shlex.split(line, comments=True)))
        if app := {"toolbridge": command_line(), "toolbridge-tools": tool_commands}.get("".join(words[:1])):
            app.parse_args(words[1:], exit_on_error=False, print_error=False)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("language", "text"),
    blocks("json", "jsonc", "toml", holding=r'["\[](mcpServers|upstreams|selection|policy|keys|store)["\].]'),
)
def test_configs_load(language, text, tmp_path, monkeypatch):
    path = tmp_path / f"toolbridge.{'toml' if language == 'toml' else 'json'}"
    path.write_text(text)
    for name in variables_in(parse_document(text, path)) - os.environ.keys():
        monkeypatch.setenv(name, f"value-of-{name}")
    assert load_config(path).broken_servers == {}


@pytest.mark.pure
def test_generated_references_are_current():
    for path, text in runpy.run_path(str(ROOT / "scripts" / "references.py"))["pages"]().items():
        assert path.read_text() == text, "run scripts/references.py"


def test_the_http_reference_matches_the_routes(bridge):
    page = (ROOT / "docs" / "http.md").read_text()
    listed = set(re.findall(r"^\| `(GET|POST) ([a-z0-9/._]+)`", page, re.MULTILINE))
    for method, path in listed:
        assert bridge.http.request(method, path).status_code not in (404, 405), path
    document = bridge.http.get("/openapi.json").json()
    own = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert {route for route in own if not route[1].startswith("/console/")} <= listed
    for shape in ("ListedTool", "Selected", "RankedTool", "Called"):
        for field in document["components"]["schemas"][shape]["properties"]:
            assert f"`{field}`" in page, f"{shape}.{field}"


@pytest.mark.pure
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", _FENCED.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
