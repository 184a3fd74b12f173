"""A real Gitea, whose REST API becomes tools from its own description."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx2
import pytest

from support.chat import Chat
from support.model import call, calls
from support.programs import free_port, is_listening, require
from support.sidecar import eventually

pytestmark = pytest.mark.outside

SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""
REPOSITORY = 'repo = {"owner": "demo", "repo": "notes"}\n'
OPEN_NINE = REPOSITORY + 'len([gitea__issueCreateIssue(**repo, title=f"Task {n}") for n in range(9)])'
CLOSE_ALL = (
    REPOSITORY
    + """
import asyncio
issues = gitea__issueListIssues(**repo, state="open")["result"]
len(await asyncio.gather(*(gitea__issueEditIssue(**repo, index=i["number"], state="closed") for i in issues)))
"""
)


@pytest.fixture
def gitea():
    """Gives its address and a token."""
    installed, port = require(shutil.which("gitea"), "gitea"), free_port()
    # Gitea refuses to run as root, and nobody else may enter root's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        program = shutil.copy(installed, folder)
        (Path(folder) / "custom/conf").mkdir(parents=True)
        (Path(folder) / "custom/conf/app.ini").write_text(SETTINGS.format(port=port))
        for each in (folder, *Path(folder).rglob("*")) if user else ():
            shutil.chown(each, user)
        options = {
            "cwd": folder,
            "user": user,
            "env": {"HOME": folder, "GITEA_WORK_DIR": folder, "PATH": os.defpath},
        }

        def run(line):
            return subprocess.run(
                [program, *line.split()], check=True, capture_output=True, text=True, **options
            ).stdout

        run("migrate")
        run(
            "admin user create --username demo --random-password --email demo@example.com --must-change-password=false"
        )
        token = run("admin user generate-access-token --username demo --scopes all --raw").split()[-1]
        with subprocess.Popen([program, "web"], stdout=subprocess.DEVNULL, **options) as process:
            try:
                eventually(lambda: is_listening(port), timeout=90)
                yield f"http://127.0.0.1:{port}", token
            finally:
                process.kill()


def test_a_model_finds_its_tools_and_closes_ten_issues_with_one_approval(gitea, start, model):
    url, token = gitea
    entry = {"openapi": f"{url}/swagger.v1.json", "headers": {"Authorization": "token ${GITEA_TOKEN}"}}
    allowed = {"allow": ["gitea__createCurrentUserRepo", "gitea__issueCreateIssue"]}
    bridge = start({"gitea": entry}, env={"GITEA_TOKEN": token}, policy=allowed)
    assert len(bridge.tool_names()) > 400
    chat = Chat(bridge.client, model="gpt-4.1")

    def use(name, /, **arguments):
        return calls(call("call_tool", {"name": f"gitea__{name}", "arguments": arguments}))

    def states():
        return [
            each["state"] for each in httpx2.get(f"{url}/api/v1/repos/demo/notes/issues?state=all").json()
        ]

    model.script(
        calls(call("search_tools", {"query": "create a repository\ncreate an issue\nedit an issue"})),
        use("createCurrentUserRepo", name="notes", auto_init=True),
        use("issueCreateIssue", owner="demo", repo="notes", title="First", body="With a body."),
        calls(call("run_script", {"code": OPEN_NINE})),
    )
    chat.say("Make a repository called notes, with ten issues.")
    told = json.dumps(model.requests[1]["messages"])
    assert [
        f"gitea__{name}" in told for name in ("createCurrentUserRepo", "issueCreateIssue", "issueEditIssue")
    ] == [True] * 3
    model.script(calls(call("run_script", {"code": CLOSE_ALL})))
    assert chat.say("Close them all.").content.count("gitea__issueEditIssue {") == 10
    assert states() == ["open"] * 10
    chat.say(f"approve {chat.code}")
    assert states() == ["closed"] * 10
