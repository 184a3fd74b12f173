"""Each folder of examples/, run through the sidecar."""

import re
import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
import yaml

from support.chat import Chat
from support.model import call, calls
from support.programs import postgres_server, redis_server
from support.sidecar import Sidecar
from tools.processes import http_server

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("*.db"))


def serving(folder, model, key="client-key", **variables):
    return Sidecar(folder, None, key=key, env={"OPENAI_BASE_URL": model.url} | variables)


def test_weather(examples, model):
    model.script(*(calls(call("weather__get_weather", {"city": city})) for city in ("Берлин", "Berlin")))
    with serving(examples / "weather", model) as bridge:
        answer = Chat(bridge.client).say("Какая погода в Берлине?").content
    assert "weather__get_weather" in model.offered(0)
    assert "Use one of: Berlin" in model.results()[0]
    assert answer == '{"temperature_c":3,"sky":"overcast"}'


def test_files(examples, model):
    notes = sorted((examples / "files" / "notes").iterdir())

    def read(note):
        return call("notes__read_file", {"path": note.name})

    with serving(examples / "files", model) as bridge:
        chat = Chat(bridge.client)
        model.script(calls(*map(read, notes)))
        chat.say("Read the notes.")
        assert (len(model.requests), model.results()) == (2, [note.read_text() for note in notes])
        friday, text = notes[0], notes[0].read_text()
        model.script(calls(read(friday), call("notes__delete_file", {"path": friday.name}), read(friday)))
        chat.say("Read friday.txt, delete it, and check that it is gone.")
        assert friday.exists()
        chat.say(f"approve {chat.code}")
    before, _, after = model.results()[-3:]
    assert (before, "does not exist" in after, friday.exists()) == (text, True, False)


@pytest.fixture(params=["sqlite", "postgres"])
def shop_database(request, examples):
    """Makes the database, and gives the variables that select it."""
    script = (examples / "shop" / "shop.sql").read_text()
    if request.param == "sqlite":
        with closing(sqlite3.connect(examples / "shop" / "shop.db")) as connection:
            connection.executescript(script)
        yield {}
    else:
        with postgres_server() as url:
            with psycopg.connect(url) as connection:
                connection.execute(script)
            yield {"SHOP_DATABASE": url}


def test_shop(examples, model, shop_database):
    keys = {"STOREFRONT_KEY": "storefront", "SUPPORT_KEY": "support"}
    with serving(examples / "shop", model, "storefront", **keys, **shop_database) as bridge:

        def ask(key):
            model.script(
                calls(call("shop__update_order_status", {"order_id": 1042, "new_status": "shipped"}))
            )
            chat = Chat(bridge.client.with_options(api_key=key))
            chat.say("set order 1042 to shipped")
            return chat

        def is_shipped():
            return '"shipped"' in bridge.run(call("shop__get_order", {"order_id": 1042}))[0]

        assert "no tool named" in ask("storefront").messages[-1]["content"]
        support = ask("support")
        assert not is_shipped()
        support.say(f"approve {support.code}")
        assert is_shipped()


def test_compose(examples, model):
    """Each service runs as a local process, with a loopback address in place of its name."""
    folder = examples / "compose"
    services = yaml.safe_load((folder / "compose.yaml").read_text())["services"]
    config = (folder / "toolbridge.json").read_text()
    given = {
        "TOOLBRIDGE_KEY": "bridge-secret",
        "TOOLS_TOKEN": "long-tools-secret",
        "OPENAI_BASE_URL": model.url,
    }

    def environment(name):
        variables = services[name]["environment"].items()
        return {
            key: re.sub(r"\$\{(\w+).*\}", lambda used: given.get(used[1], ""), text)
            for key, text in variables
        }

    with ExitStack() as running:
        for name in ("calc", "notes"):
            _, *arguments, _, port = services[name]["command"]
            mounts = (volume.split(":") for volume in services[name].get("volumes", ()))
            local = {inside: folder / outside for outside, inside, _ in mounts} | {"0.0.0.0": "127.0.0.1"}
            url = running.enter_context(
                http_server(*(local.get(a, a) for a in arguments), env=environment(name))
            )
            config = config.replace(f"http://{name}:{port}/mcp", url)
        config = config.replace("redis://valkey:6379/0", running.enter_context(redis_server()))
        bridge = running.enter_context(
            Sidecar(folder, config, key="bridge-secret", env=environment("bridge"))
        )
        model.script(
            calls(
                call("calc__evaluate", {"expression": "6*7"}),
                call("notes__read_file", {"path": "monday.txt"}),
            )
        )
        chat = Chat(bridge.client)
        chat.say("Work it out, and read Monday's note.")
        chat.say("Thanks.")
    assert model.results() == ["42", "Order more paper.\n"]


def test_kubernetes(examples, model):
    folder = examples / "kubernetes"
    config = next(yaml.safe_load_all((folder / "sidecar.yaml").read_text()))["data"]["toolbridge.json"]
    secret = {"APP_KEY": "client-key", "STORE_URL": str(folder / "store.db"), "OPENAI_BASE_URL": model.url}
    model.script(calls(call("calc__evaluate", {"expression": "6*7"})))
    with Sidecar(folder, config, env=secret) as bridge:
        assert Chat(bridge.client).say("Work it out.").content == "42"
