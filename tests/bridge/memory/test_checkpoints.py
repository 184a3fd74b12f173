"""Going on from a checkpoint gives the model exactly what rebuilding the whole conversation would."""

import asyncio
import copy
import gc
import itertools
import json
import random
import re
import tracemalloc
from contextlib import suppress

import pytest

from support.apis import Fails, Thinks
from support.chat import Chat, function
from support.doors import Clients, ResponsesDoor
from support.model import call, calls
from support.pictures import picture
from support.sidecar import toolbridge
from toolbridge import BridgeError
from toolbridge.config import load_config
from toolbridge.core.caller import Caller
from toolbridge.core.json import dumps, loads
from toolbridge.dialects.translation import DIALECTS
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge.memory import checkpoints
from toolbridge.memory.checkpoints import Checkpoints, Rebuilt

IMAGE = {"result": {"content": [{"type": "image", "data": picture(), "mimeType": "image/png"}]}}
SCHEMA = {"type": "object", "properties": {}}
# Result ids are random, and so are the signatures of prompts that hold them.
RANDOM_IDS = re.compile(r"\b(res|resp|msg|fc|rs)_[\w-]+|\b[0-9a-f]{24}\b")


class ChatClient:
    """One branch of a conversation. `body` asks for the next reply, and `take` keeps what the client saw of it."""

    dialect = DIALECTS["chat"]

    def __init__(self):
        self.history, self.open_call, self.last_text = [], None, ""

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def answer(self):
        self.history.append({"role": "tool", "tool_call_id": self.open_call, "content": "Mine."})

    def body(self):
        return {"messages": self.history, "tools": [function("own")]}

    def reply_in(self, body):
        return [body["choices"][0]["message"]]

    def take(self, body):
        self.history += (reply := self.reply_in(body))
        said = [*map(self.dialect.summarize, reply)]
        self.open_call = next((call_id for each in said for call_id, _ in each.calls), None)
        self.last_text = "".join(each.text for each in said)


class MessagesClient(ChatClient):
    """It marks its two latest messages for the cache, as coding agents do."""

    dialect = DIALECTS["messages"]

    def say(self, text):
        self.history.append({"role": "user", "content": [{"type": "text", "text": text}]})

    def answer(self):
        result = {"type": "tool_result", "tool_use_id": self.open_call, "content": "Mine."}
        self.history.append({"role": "user", "content": [result]})

    def body(self):
        messages = copy.deepcopy(self.history)
        for message in messages[-2:]:
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
        tools = [{"name": "own", "input_schema": SCHEMA}]
        return {"system": "Be brief.", "messages": messages, "tools": tools, "max_tokens": 100}

    def reply_in(self, body):
        return [{"role": "assistant", "content": body["content"]}]


class ResponsesClient(ChatClient):
    dialect = DIALECTS["responses"]

    def answer(self):
        self.history.append({"type": "function_call_output", "call_id": self.open_call, "output": "Mine."})

    def body(self):
        tools = [{"type": "function", "name": "own", "parameters": SCHEMA, "strict": False}]
        return {"instructions": "Be brief.", "input": self.history, "tools": tools, "store": False}

    def reply_in(self, body):
        return body["output"]


class ChainingClient(ResponsesClient):
    """It sends only what is new, after `previous_response_id`."""

    previous = None

    def body(self):
        return super().body() | {"store": True, "previous_response_id": self.previous}

    def take(self, body):
        super().take(body)
        self.history, self.previous = [], body["id"]


class Walk:
    """Branches of one conversation, which go on, fork and are edited at random, on any of some replicas."""

    def __init__(self, replicas, client, caller, seed):
        self.replicas, self.caller = replicas, caller
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.states = [client]
        """The client as it was after each step."""
        self.scripts = {}
        """By temperature. Each turn has its own, which tells apart the requests of two that run at once."""

    def call(self, name, arguments=None):
        return call(name, arguments, id=f"call_{next(self.numbers)}")

    def script(self):
        secret = f"secret {next(self.numbers)}"
        look = self.call("rig__repeat", {"text": secret, "times": self.random.choice([1, 100])})
        replies = [
            [],
            [calls(look)],
            [Thinks(tool_calls=[look])],
            [calls(self.call("rig__reply", IMAGE))],
            [calls(self.call("rig__delete", {"key": secret}))],
            [calls(self.call("own"), look)],
            [calls(self.call("rig__put", {"key": "k", "value": secret})), Fails(400, "No.")],
            [Fails(400, "Could not process image")],
            [Fails(400, "Invalid signature")],
            [Fails(400, "The prompt is too long")],
        ]
        # Few different answers make for twins.
        return itertools.chain(
            self.random.choice(replies), itertools.repeat(f"Done {self.random.randrange(8)}.")
        )

    def reply_to(self, body):
        return next(self.scripts[body["temperature"]])

    async def step(self):
        roll = self.random.random()
        start = self.random.choice(self.states[-4:]) if roll < 0.1 else self.states[-1]
        # Two that resumed the same calls would race for them, and no two walks would be alike.
        is_paused = start.open_call or "approve" in start.last_text
        clients = [copy.deepcopy(start) for _ in range(2 if roll > 0.8 and not is_paused else 1)]
        if roll < 0.03 and start.history:
            clients[0].history[0] = {
                "role": "user",
                "content": [{"type": start.dialect.text_kind, "text": "Hm."}],
            }
        await asyncio.gather(*[self.turn(client) for client in clients])
        self.states.append(clients[0])

    def turn(self, client):
        if client.open_call:
            client.answer()
        elif code := re.search(r"approve \w+", client.last_text):
            client.say(self.random.choice([code[0], f"{code[0]} always", "No."]))
        else:
            client.say(f"Go on {next(self.numbers)}.")
        client.open_call, client.last_text = None, ""
        temperature = next(self.numbers) / 1000
        self.scripts[temperature] = self.script()
        return ask(self.random.choice(self.replicas), client, self.caller, temperature=temperature)


async def ask(engine, client, caller, **fields):
    request = client.dialect.read_request(loads(dumps(client.body() | {"model": "m"} | fields)))
    with suppress(BridgeError):
        turn = await engine.open_turn(request, caller, Output())
        await turn.run()
        client.take(loads(dumps(turn.body())))


def config_for(provider, api, store, servers):
    upstream = {"base_url": provider.url, "api": api, "api_key": "provider-key", "max_retries": 0}
    sections = {"store": str(store), "selection": {"model": False}, "loop": {"scripts": False}}
    return load_config({"mcpServers": servers, "upstreams": {"main": upstream}} | sections)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("client", "api", "name", "seed"),
    [
        (ChatClient, "chat", None, 11),
        (ChatClient, "messages", "named", 2),
        (MessagesClient, "messages", None, 3),
        (MessagesClient, "chat", None, 4),
        (ResponsesClient, "messages", None, 5),
        (ChainingClient, "responses", None, 6),
    ],
)
async def test_a_checkpoint_changes_no_request(tmp_path, provider, rig, monkeypatch, client, api, name, seed):
    async def requests_sent(store):
        config = config_for(provider, api, tmp_path / store, {"rig": rig.entry})
        async with Engine.running(config) as one, Engine.running(config) as other:
            await asyncio.gather(one.wait_for_servers(), other.wait_for_servers())
            walk = Walk([one, other], client(), Caller().with_options(conversation=name), seed)
            provider.script(then=walk.reply_to)
            for _ in range(50):
                await walk.step()
        in_order = sorted(provider.requests, key=lambda body: body["temperature"])
        return [RANDOM_IDS.sub(r"\1", json.dumps(body)) for body in in_order]

    verdicts, leads_to = [], Rebuilt.leads_to
    monkeypatch.setattr(Rebuilt, "leads_to", lambda *both: verdicts.append(leads_to(*both)) or verdicts[-1])
    with_checkpoints = await requests_sent("with.db")
    assert sum(verdicts) >= 10
    monkeypatch.setattr(Checkpoints, "find", lambda *_: None)
    assert with_checkpoints == await requests_sent("without.db")


@pytest.mark.anyio
@pytest.mark.parametrize(("client", "words"), [(ChatClient, 1), (MessagesClient, 1), (MessagesClient, 400)])
async def test_checkpoints_keep_to_their_share_of_memory(tmp_path, provider, monkeypatch, client, words):
    monkeypatch.setattr(checkpoints, "_MOST_BYTES", most := 2**20)
    async with Engine.running(config_for(provider, "chat", tmp_path / "store.db", {})) as engine:
        tracemalloc.start()
        for topic in range(15):
            talk = client()
            for turn in range(100):
                talk.say(f"{topic} {turn}" + " word" * words)
                talk.history.append(talk.dialect.assistant_item("Yes."))
            talk.say("And now?")
            provider.script("Fine.")
            await ask(engine, talk, Caller())
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        engine._archive.checkpoints = None
        gc.collect()
        held -= tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert most / 2 < held < most * 1.25


def test_a_user_whom_another_process_forgets_is_forgotten_at_once(start, model, rig, tmp_path):
    bridge = start({"rig": rig.entry})
    chat = Chat(bridge.client, extra_headers={"X-Toolbridge-User": "ada"})
    for turn in range(10):
        model.script(calls(call("rig__repeat", {"text": "private", "times": 1})), f"Done {turn}.")
        chat.say("Look it up.")
    assert model.results() == ["private"] * 10
    assert "Forgot ada" in toolbridge("forget", "--user", "ada", folder=tmp_path).stdout
    for _ in range(4):
        model.script("Fine.")
        chat.say("And now?")
        assert model.results() == []


def test_the_calls_of_a_deleted_response_are_gone_at_once(sidecar, model, rig):
    door, ids = ResponsesDoor(Clients(sidecar.url), "m", stream=False, store=True), []
    for turn in range(10):
        model.script(calls(call("rig__repeat", {"text": f"private {turn}", "times": 1})), f"Done {turn}.")
        door.say("Look it up.")
        ids.append(door.reply.id)
    door.clients.openai.responses.delete(ids[1])
    model.script("Fine.")
    door.say("And now?")
    assert model.results() == [f"private {turn}" for turn in range(10) if turn != 1]
