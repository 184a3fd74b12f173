"""Going on from a checkpoint gives the model exactly what rebuilding the whole conversation would."""

import copy
import itertools
import random
import re
from contextlib import suppress

import openai
import pytest

from support.chat import Chat, function
from support.model import Says, call, calls, fails
from support.pictures import picture
from support.sidecar import toolbridge
from toolbridge import Bridge, BridgeError
from toolbridge.memory.checkpoints import Checkpoints, Rebuilt

IMAGE = {"result": {"content": [{"type": "image", "data": picture(), "mimeType": "image/png"}]}}
SIGNED = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "secret"}]}


class Walk:
    """Several branches of one conversation, which go on, fork and are edited at random."""

    def __init__(self, bridge, client, model, seed, name):
        self.bridge, self.client, self.model, self.name = bridge, client, model, name
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.branches, self.sent = [[{"role": "system", "content": "Be brief."}]], []

    def call(self, name, arguments=None):
        return call(name, arguments, id=f"call_{next(self.numbers)}")

    def replies(self):
        secret = f"secret {next(self.numbers)}"
        look = self.call("rig__repeat", {"text": secret, "times": 1})
        return self.random.choice(
            [
                [],
                [calls(look)],
                [calls(look, message_extra=SIGNED)],
                [calls(self.call("rig__reply", IMAGE))],
                [calls(self.call("rig__delete", {"key": secret}))],
                [calls(self.call("own"), look)],
                [calls(self.call("rig__put", {"key": "k", "value": secret})), fails(400, "No.")],
                [fails(400, "Could not process image")],
                [fails(400, "Invalid signature")],
                [fails(400, "The prompt is too long", "context_length_exceeded")],
            ]
        )

    def next_input(self, last):
        if last.get("tool_calls"):
            return {"role": "tool", "tool_call_id": last["tool_calls"][0]["id"], "content": "Mine."}
        if code := re.search(r"approve \w+", last["content"] or ""):
            return {"role": "user", "content": self.random.choice([code[0], f"{code[0]} always", "No."])}
        return {"role": "user", "content": "Go on."}

    async def step(self):
        messages, roll = self.random.choice(self.branches[-2:]), self.random.random()
        if roll < 0.15 and len(messages) > 16:
            self.branches.append(messages := copy.deepcopy(messages))
            asked = [place for place, each in enumerate(messages) if each["role"] == "user"]
            if roll < 0.03:
                messages[self.random.choice(asked)]["content"] += " Please."
            else:
                del messages[self.random.choice(asked[-4:]) :]
        messages.append(self.next_input(messages[-1]))
        # Few different answers make for twins.
        self.model.script(*self.replies(), then=Says(f"Done {self.random.randrange(8)}."))
        with suppress(BridgeError):
            reply = await self.bridge.chat(
                self.client, conversation=self.name, model="m", messages=messages, tools=[function("own")]
            )
            kept = {"role", "content", "tool_calls"}
            messages.append(reply.choices[0].message.model_dump(include=kept, exclude_unset=True))
        self.sent += [re.sub(r"res_\w+", "res_", str(request)) for request in self.model.requests]


@pytest.mark.anyio
@pytest.mark.parametrize(("seed", "name"), [(1, None), (2, None), (3, "named")])
async def test_a_checkpoint_changes_no_request(tmp_path, model, rig, monkeypatch, seed, name):
    async def requests_sent(store):
        config = {
            "mcpServers": {"rig": rig.entry},
            "store": str(tmp_path / store),
            "selection": {"model": False},
        }
        async with (
            Bridge.open(config) as bridge,
            openai.AsyncOpenAI(base_url=model.url, api_key="k") as client,
        ):
            walk = Walk(bridge, client, model, seed, name)
            for _ in range(70):
                await walk.step()
        return walk.sent

    verdicts, leads_to = [], Rebuilt.leads_to
    monkeypatch.setattr(Rebuilt, "leads_to", lambda *both: verdicts.append(leads_to(*both)) or verdicts[-1])
    with_checkpoints = await requests_sent("with.db")
    assert sum(verdicts) >= 10
    monkeypatch.setattr(Checkpoints, "find", lambda *_: None)
    assert with_checkpoints == await requests_sent("without.db")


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
