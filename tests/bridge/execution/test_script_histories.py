"""Whatever happens to a script's turn, no write runs twice, none runs unapproved, and the model hears of each."""

import itertools
import re

import openai
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support.chat import Chat
from support.model import calls, fails
from support.rig import Rig
from support.scripts import script

steps = st.lists(
    st.lists(st.sampled_from(["get", "put", "delete"]), min_size=1, max_size=3), min_size=1, max_size=4
)
replicas = st.integers(0, 1)
_keys = itertools.count()


def code_of(groups, *, raises):
    """Each call has a key of its own, with the clock and a random number, which a replay must repeat."""

    def one(tool):
        key = f"f'{next(_keys)} {{time.time()}} {{random.random()}}'"
        return f"rig__{tool}(key={key}{', value=rig__now()' * (tool == 'put')})"

    lines = [f"await asyncio.gather({', '.join(map(one, group))})" for group in groups]
    return "\n".join(["import asyncio, random, time", *lines, "1 / 0" if raises else "'done'"])


class Conversation(RuleBasedStateMachine):
    def __init__(self, bridges, model, rig):
        super().__init__()
        self.bridges, self.model, self.rig = bridges, model, rig
        self.chat, self.approved = Chat(None), ""
        rig.forget()

    @property
    def is_held(self):
        return "needs your approval" in self.chat.messages[-1]["content"]

    def send(self, text, replica, *replies, fails_first):
        """A failed request is sent again, to the other replica."""
        self.chat.messages.append({"role": "user", "content": text})
        headers = {"Idempotency-Key": str(next(_keys))}
        self.model.script(*replies, *[fails(503, "Busy.")] * fails_first, then="Done.")
        for bridge in (self.bridges[replica], self.bridges[1 - replica]):
            self.chat.client = bridge.client
            try:
                return self.chat.send(extra_headers=headers)
            except openai.InternalServerError:
                self.model.script(then="Done.")
        pytest.fail("The retry failed too.")

    @precondition(lambda self: not self.is_held)
    @rule(groups=steps, raises=st.booleans(), replica=replicas, fails_first=st.booleans())
    def ask(self, groups, raises, replica, fails_first):
        reply = calls(script(code_of(groups, raises=raises)))
        self.send(f"Task {next(_keys)}.", replica, reply, fails_first=fails_first)

    @precondition(lambda self: self.is_held)
    @rule(replica=replicas, fails_first=st.booleans(), is_sent_twice=st.booleans())
    def approve(self, replica, fails_first, is_sent_twice):
        self.approved += self.chat.messages[-1]["content"]
        self.send(f"approve {self.chat.code}", replica, fails_first=fails_first)
        if is_sent_twice:
            self.model.script(then="Done.")
            self.chat.resend()

    @precondition(lambda self: self.is_held)
    @rule(replica=replicas, fails_first=st.booleans())
    def refuse(self, replica, fails_first):
        self.send("No.", replica, fails_first=fails_first)

    @invariant()
    def writes_run_once_and_only_as_approved(self):
        numbers = [each["key"].split()[0] for tool in ("put", "delete") for each in self.rig.ran(tool)]
        assert len(numbers) == len(set(numbers))
        assert all(f'"{each["key"]}"' in self.approved for each in self.rig.ran("delete"))

    @precondition(lambda self: not self.is_held)
    @rule(replica=replicas)
    def the_model_knows_each_write(self, replica):
        self.send(f"Question {next(_keys)}?", replica, fails_first=False)
        told = "\n".join(re.findall("^Writes that ran.*", "\n".join(self.model.results()), re.MULTILINE))
        for tool in ("put", "delete"):
            counts = re.findall(rf"rig__{tool}(?: \((\d+) calls\))?", told)
            assert sum(int(count or 1) for count in counts) == len(self.rig.ran(tool))


def test_whatever_the_user_the_provider_and_the_replicas_do(start, model, tmp_path):
    rig = Rig(tmp_path)
    bridges = [start({"rig": rig.entry}) for _ in range(2)]
    limits = settings(max_examples=15, stateful_step_count=10, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Conversation(bridges, model, rig), settings=limits)
