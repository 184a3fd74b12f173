"""Has a release write a store, a login and a connection, and keeps them in `releases/` for the tests beside it.

Run it once for each release that stores something new, from the top of the checkout, with `redis-server` on PATH:

    git worktree add ../release RELEASE
    python -m venv ../release/.venv && ../release/.venv/bin/pip install '../release[redis]'
    PYTHONPATH=tests .venv/bin/python -m upgrades.record RELEASE ../release/.venv/bin/toolbridge

Never record a release again to make a test pass: its users still have what it wrote.
"""

import json
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from support import rig_server, sidecar
from support.chat import Chat, function
from support.desk import FILES, Desk
from support.model import Model, call, calls
from support.programs import redis_server
from support.protected_server import BROWSER, ProtectedServer
from support.rig import Rig
from upgrades import stored

TOOLS = [tool for tool in rig_server.TOOLS if tool["name"] in ("now", "add", "put", "delete", "repeat")]
# A login is filed under a digest of its URL, so its test needs the same port: one that the system never hands out.
LOGIN_PORT = 21599
IDE_FILES = {
    "cursor": '{\n\t// Café tools\n\t"mcpServers": {"git": ENTRY, "off": {"command": "off", "disabled": true}}\n}\n',
    "codex": 'model = "m"  # mine\n\n[mcp_servers.git]\ncommand = COMMAND\nargs = ARGS\n',
}


def record_conversations(bridge, model, caller):
    """What the client is left holding after each kind of request."""
    client = bridge.client.with_options(default_headers=stored.CALLER_HEADERS[caller])

    def converse(system, *turns, **options):
        chat = Chat(client, system=system, **options)
        for said, *replies in turns:
            model.script(*replies)
            chat.say(said(chat) if callable(said) else said)
        return {"options": options, "messages": chat.messages, "upstream": model.requests[-1]["messages"]}

    def delete(key):
        return calls(call("rig__delete", {"key": key}))

    rounds = [
        ("Котра година?", calls(call("rig__now")), "Noon."),
        ("Add one to 41.", calls(call("rig__add", {"x": 41})), "Done."),
    ]
    put = call("rig__put", {"key": "k", "value": "v"})
    long = call("rig__repeat", {"text": "aé€ ", "times": 200, "then": "needle"})
    kept = {
        "unnamed": converse("Unnamed.", *rounds),
        "named": converse("Named.", *rounds, extra_headers={"X-Toolbridge-Conversation": "c1"}),
        "held": converse("Held.", ("Delete it.", delete("held"))),
        "refusable": converse("Refusable.", ("Delete it.", delete("refusable"))),
        "granted": converse(
            "Granted.", ("Delete it.", delete("first")), (lambda chat: f"approve {chat.code} always", "Gone.")
        ),
        "with client": converse(
            "With client.", ("Pick, then store.", calls(call("pick"), put)), tools=[function("pick")]
        ),
        "long": converse("Long.", ("Repeat it.", calls(long), "It is long.")),
        "written": converse(
            "Written.", ("Store it.", calls(put), "Stored."), extra_headers={"Idempotency-Key": "turn"}
        ),
    }
    bridge.run(put, headers=stored.CALLER_HEADERS[caller] | {"Idempotency-Key": "call"})
    model.script(calls(call("rig__now")), "Noon.")
    response = client.responses.with_raw_response.create(model="m", input="Time?").http_response.json()
    kept |= {"call": put, "response": response, "tools sent": model.requests[-1]["tools"]}
    config = json.loads((bridge.folder / "toolbridge.json").read_text())
    bridge.reconfigure(config | {"policy": {"approval_timeout_s": 0.001}})
    return kept | {"expired": converse("Expired.", ("Delete it.", delete("expired")))}


def record_store(folder, store, dump):
    folder.mkdir()
    rig, clients = Rig(folder, tools=TOOLS), {}
    lasting = {
        "retention_days": stored.CENTURY_DAYS,
        "policy": {"approval_timeout_s": stored.CENTURY_DAYS * 86400},
    }
    with closing(Model()) as model:
        for caller in stored.CALLERS:
            config = stored.config_for(caller, model, rig, store) | lasting
            with sidecar.Sidecar(folder / caller, config) as bridge:
                clients[caller] = record_conversations(bridge, model, caller)
    return {"tools": TOOLS, "clients": clients, "store": dump(store)}


def record_login(folder):
    folder.mkdir()
    with ProtectedServer(LOGIN_PORT) as crm:
        (folder / "toolbridge.json").write_text(json.dumps({"mcpServers": {"crm": {"url": crm.url}}}))
        sidecar.toolbridge("login", "crm", folder=folder, BROWSER=BROWSER).check_returncode()
    (file,) = (folder / "state").rglob("*.sqlite3")
    return {
        "port": LOGIN_PORT,
        "clients": crm.clients,
        "refresh_tokens": sorted(crm.refresh_tokens),
        "path": str(file.relative_to(folder)),
        "database": stored.dump_sqlite(file),
    }


def record_connections(folder):
    # `connect` would write the names of these variables into the files.
    for name in [name for name in os.environ if name.startswith(("GIT", "GH_", "SSH_"))]:
        del os.environ[name]
    desk = Desk(folder)
    # Through a script, so that the files name no interpreter or checkout.
    script = folder / "git-server"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{rig_server.__file__}"\n')
    script.chmod(0o700)
    entry = {"command": str(script), "args": ["--quiet"]}
    values = {"ENTRY": entry, "COMMAND": entry["command"], "ARGS": entry["args"]}
    paths = []
    for client, text in IDE_FILES.items():
        for name, value in values.items():
            text = text.replace(name, json.dumps(value))
        paths.append(desk.write(client, text))
    places = {"<folder>": str(folder), "<bin>": str(Path(sidecar.COMMAND).parent)}
    before = stored.dump_files(folder, paths, places)
    for client in IDE_FILES:
        desk.run("connect", client, "--yes", PATH="/usr/bin:/bin")
    paths += [desk.config, *desk.home.rglob("connections/*")]
    return {
        "clients": {client: f"home/{FILES[client]}" for client in IDE_FILES},
        "before": before,
        "after": stored.dump_files(folder, paths, places),
    }


def main(release, command):
    sidecar.COMMAND = str(Path(command).absolute())
    with tempfile.TemporaryDirectory() as scratch, redis_server() as url:
        folder = Path(scratch).resolve()
        fixtures = {
            "connect": record_connections(folder / "connect"),
            "login": record_login(folder / "login"),
            "sqlite": record_store(folder / "sqlite", str(folder / "store.db"), stored.dump_sqlite),
            "redis": record_store(folder / "redis", url, stored.dump_redis),
        }
    (stored.FIXTURES / release).mkdir(parents=True)
    for name, fixture in fixtures.items():
        text = json.dumps(fixture, ensure_ascii=False, indent=1)
        (stored.FIXTURES / release / f"{name}.json").write_text(f"{text}\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
