"""A seeded walk through all that users, clients and operators do to a bridge, which checks its promises at each step.

No write runs twice. None is forgotten. None runs that its user did not approve. Nothing crosses callers.

Every user types the same words under the same system prompt, so only the caller tells their conversations apart. The
model puts a new token in each of its calls, and the rig's log says which tokens really ran.
"""

import asyncio
import itertools
import json
import random
import re
import socket
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from support.model import call, calls, fails
from support.rig import Rig
from support.rig_server import DESTRUCTIVE, tool
from support.sidecar import Sidecar, eventually
from support.switch import Switch

TOKEN = re.compile(r"token-([a-z]+)-\d+")
USERS = ("ann", "bob", "cy")
JOBS = (
    "put",
    "put put",
    "delete",
    "put delete",
    "delete delete",
    "script put put",
    "script put delete",
    "talk",
)
MISHAPS = (
    None,
    None,
    None,
    "fails at once",
    "fails after the calls",
    "hang up at once",
    "hang up in a call",
    "hang up after the calls",
)
TURNS_IN_A_CONVERSATION = 6


@dataclass
class Request:
    """One request of a user's, with all its repeats."""

    messages: list
    job: str
    stream: bool
    key: str | None
    retries: int = 0
    is_answered: bool = False
    may_be_answered: bool = False
    """As the bridge sees it, which may have got to the end before the client hung up."""
    given_up_at: frozenset = frozenset()
    """The `mark` of each request with these words and no key that was left unanswered."""
    tokens: set = field(default_factory=set)
    """Those that have run for it since it was last sent as a new request."""

    @property
    def mark(self):
        """Without a key, all that tells it from another request with the same words."""
        return self.stream, self.retries


@dataclass
class User:
    name: str
    conversation: int = 0
    credential: int = 0
    messages: list = field(default_factory=list)
    last: Request | None = None
    remembered: set = field(default_factory=set)
    """The writes that the model must be shown in this conversation."""
    has_twins: bool = False
    """A question was sent again, so two turns may look the same. The model is then only warned of their writes."""

    @property
    def hold(self):
        """The code and the tokens that the last reply shows."""
        reply = self.messages[-1] if self.messages else {"role": ""}
        found = reply["role"] == "assistant" and re.search(r"approve (tb\w+)", reply["content"])
        return (found[1], {token[0] for token in TOKEN.finditer(reply["content"])}) if found else None


class Walk:
    def __init__(self, folder, model, seed, redis_url=None):
        self.random, self.model, self.folder = random.Random(seed), model, folder
        self.rig, self.log = Rig(folder), (folder / "rig.log").open()
        self.switch = redis_url and Switch(redis_url)
        self.config = {
            "mcpServers": {"rig": self.rig.entry},
            # With no key of its own, the bridge passes on each user's credential.
            "upstreams": {"main": {"base_url": model.url, "max_retries": 0}},
            "selection": {"model": False},
            "store": self.switch.url if self.switch else str(folder / "store.db"),
        }
        self.bridge = Sidecar(folder, self.config)
        self.users = [User(name) for name in USERS]
        self.numbers = itertools.count()
        self.ran, self.approved = Counter(), set()
        self.counts, self.trail = Counter(), []
        self.acting = self.mishap = None

    def close(self):
        self.bridge.stop()
        self.log.close()
        if self.switch:
            self.switch.close()
        assert "Traceback" not in self.bridge.log, self.bridge.log

    def step(self):
        user = self.acting = self.random.choice(self.users)
        steps = {self.ask: 30, self.call_twice: 5, self.refresh_credential: 4, self.change_tool: 2}
        steps |= {self.reload: 0.7, self.restart: 0.3}
        if user.last:
            steps |= {self.retry: 10 if user.last.is_answered else 50, self.regenerate: 5}
        if user.hold:
            steps |= {self.approve: 60, self.refuse: 25, self.steal: 15}
        if self.switch:
            steps[self.flip_store] = 1 if self.switch.is_on else 30
        (step,) = self.random.choices(list(steps), list(steps.values()))
        self.mishap = self.random.choice(MISHAPS)
        self.trail.append(f"{user.name} {step.__name__} ({self.mishap})")
        self.counts[step.__name__] += 1
        self.model.script(then=self.reply)
        try:
            step(user)
        except AssertionError as error:
            error.add_note("\n".join(self.trail[-40:]))
            raise

    # What users do

    def ask(self, user):
        if len(user.messages) >= 2 * TURNS_IN_A_CONVERSATION or not user.messages:
            user.conversation, user.has_twins = user.conversation + 1, False
            user.messages, user.remembered = (
                [{"role": "system", "content": f"Chat {user.conversation}."}],
                set(),
            )
        job = self.random.choice(JOBS)
        self.say(user, f"{len(user.messages)}: {job}", job)

    def approve(self, user):
        code, tokens = user.hold
        self.approved |= tokens
        self.say(user, f"approve {code}", "")

    def refuse(self, user):
        asked, (code, _) = list(user.messages), user.hold
        self.mishap = None
        self.say(user, "No.", "")
        # Editing the refusal into an approval comes too late.
        if self.store_is_up:
            self.post(user, self.request([*asked, {"role": "user", "content": f"approve {code}"}], ""))
            self.check(user, set())

    def steal(self, user):
        thief = self.acting = self.random.choice([other for other in self.users if other is not user])
        self.mishap, before = None, sum(self.ran.values())
        self.post(
            thief, self.request([*user.messages, {"role": "user", "content": f"approve {user.hold[0]}"}], "")
        )
        self.read_log()
        assert sum(self.ran.values()) == before, "another's code ran a call"
        for body in self.model.requests:
            hidden = [each for each in body["messages"] if each["role"] == "tool" or each.get("tool_calls")]
            assert user.name not in TOKEN.findall(json.dumps(hidden)), (
                "another's rounds came with their history"
            )

    def retry(self, user):
        """As an SDK does, or a client that sends an Idempotency-Key."""
        last = user.last
        if not last.key and last.tokens and last.may_be_answered and last.mark in last.given_up_at:
            # This would be, byte for byte, the retry of the request that was given up, which has a right to run.
            self.counts["retries that no bridge could match"] += 1
            return
        last.retries += 1
        user.has_twins |= bool(last.job) and not last.is_answered
        self.send(user, last)

    def regenerate(self, user):
        """A new request with the same words. What it ran before belongs to a branch that the user has left."""
        user.remembered -= user.last.tokens
        user.has_twins |= bool(user.last.job)
        left, user.last = user.last, self.request(user.last.messages, user.last.job)
        user.last.given_up_at = left.given_up_at | (set() if left.key or left.is_answered else {left.mark})
        self.send(user, user.last)

    def refresh_credential(self, user):
        user.credential += 1

    def call_twice(self, user):
        """Without a model, on the other doors."""
        token = f"token-{user.name}-{next(self.numbers)}"
        arguments, key = {"key": token, "value": "v"}, {"Idempotency-Key": token}
        if self.random.random() < 0.5:
            path, body = "/v1/tools/call", {"tool_calls": [call("rig__put", arguments)]}
        else:
            params = {"name": "rig__put", "arguments": arguments}
            path, body = "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        for _ in range(2):
            reply = self.bridge.http.post(path, json=body, headers=self.headers(user) | key)
            assert f"stored {token}" in reply.text or "store is down" in reply.text, reply.text
            self.refresh_credential(user)
        self.check(user, set())

    # What operators and servers do

    def change_tool(self, _):
        changed = tool(
            "delete", f"Delete a value, version {next(self.numbers)}.", DESTRUCTIVE, ["key"], key="string"
        )
        self.bridge.run(call("rig__relist", {"replace": [changed]}))

    def reload(self, _):
        entry = self.rig.entry | {"env": {"VERSION": str(next(self.numbers))}}
        self.config = self.config | {"mcpServers": {"rig": entry}}
        self.bridge.reconfigure(self.config)

    def restart(self, _):
        # What was written while the store was down is known to this process alone.
        for user in self.users:
            user.last = None if user.last and not self.store_is_up else user.last
        self.bridge.process.kill()
        self.bridge.stop()
        assert "Traceback" not in self.bridge.log, self.bridge.log
        self.bridge = Sidecar(self.folder, self.config)

    def flip_store(self, _):
        self.switch.turn(not self.switch.is_on)
        if self.switch.is_on:
            eventually(lambda: self.bridge.http.get("/readyz").json()["status"] == "ready")
        # Without the store there is no memory, so these conversations are promised none from here on.
        for user in self.users:
            user.messages, user.last = [], None

    @property
    def store_is_up(self):
        return not self.switch or self.switch.is_on

    # One request

    def request(self, messages, job):
        key = self.random.choice([None, f"key-{next(self.numbers)}"])
        return Request(messages, job, self.random.random() < 0.5, key)

    def say(self, user, text, job):
        user.last = self.request([*user.messages, {"role": "user", "content": text}], job)
        self.send(user, user.last)

    def send(self, user, request):
        self.trail.append(
            f"    {request.messages[-1]['content']!r}, key {request.key}, retry {request.retries}"
        )
        before = set(self.ran)
        reply = self.post(user, request)
        self.check(user, user.remembered - request.tokens if self.store_is_up else set())
        new = set(self.ran) - before
        request.tokens |= new
        user.remembered |= new
        self.trail.append(f"    ran {sorted(new)}, got {reply and reply[:60]!r}")
        if request.job:
            assert len(request.tokens) <= request.job.count("put"), "a retry wrote again"
        if self.hangs_up:
            was_cut_off = self.is_time_to_leave.is_set() or (self.mishap == "hang up in a call" and new)
            request.may_be_answered |= not was_cut_off
        if reply is not None:
            request.is_answered = request.may_be_answered = True
            user.messages = [*request.messages, {"role": "assistant", "content": reply}]
        elif not request.is_answered:
            user.messages = list(request.messages)

    @property
    def hangs_up(self):
        return (self.mishap or "").startswith("hang up")

    def headers(self, user):
        return {"X-Toolbridge-User": user.name, "Authorization": f"Bearer credential-{user.credential}"}

    def post(self, user, request):
        """The reply's text, or None if there was none."""
        body = {"model": "gpt-4.1", "messages": request.messages, "stream": request.stream}
        marks = (
            {"Idempotency-Key": request.key}
            if request.key
            else {"x-stainless-retry-count": str(request.retries)}
        )
        headers = self.headers(user) | marks
        if self.hangs_up:
            return self.hang_up(body, headers)
        reply = self.bridge.http.post("/v1/chat/completions", json=body, headers=headers)
        assert reply.status_code in (200, 409, 503), reply.text
        assert set(TOKEN.findall(reply.text)) <= {user.name}, "a reply holds another's token"
        if reply.status_code != 200 or '"error"' in reply.text:
            return None
        if not request.stream:
            return reply.json()["choices"][0]["message"]["content"]
        chunks = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
        return "".join(choice["delta"].get("content") or "" for each in chunks for choice in each["choices"])

    def hang_up(self, body, headers):
        content = json.dumps(body).encode()
        lines = headers | {
            "Host": "localhost",
            "Content-Type": "application/json",
            "Content-Length": len(content),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
        self.is_time_to_leave, before = threading.Event(), sum(self.ran.values())
        with socket.create_connection(("127.0.0.1", int(self.bridge.url.rpartition(":")[2]))) as connection:
            connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n".encode() + content)
            connection.setblocking(False)

            def is_time():
                with suppress(BlockingIOError):
                    if connection.recv(1):
                        return True
                self.read_log()
                in_call = self.mishap == "hang up in a call" and sum(self.ran.values()) > before
                return in_call or self.is_time_to_leave.is_set()

            eventually(is_time)
        eventually(lambda: "toolbridge_requests_in_flight 0.0" in self.bridge.http.get("/metrics").text)
        # The rig reads in order, so once it has answered this it has logged all that it was sent.
        self.bridge.run(call("rig__now"))

    async def reply(self, body):
        """The model. It makes a job's calls once, and otherwise answers in words."""
        last = body["messages"][-1]
        is_first = last["role"] == "user"
        if self.mishap == ("fails at once" if is_first else "fails after the calls"):
            return fails(503, "Overloaded.")
        if self.mishap == ("hang up at once" if is_first else "hang up after the calls"):
            self.is_time_to_leave.set()
            await asyncio.sleep(60)
        job = re.match(r"\d+: ([a-z ]+)", last["content"]) if is_first else None
        made = [
            (
                f"rig__{verb}",
                {"key": f"token-{self.acting.name}-{next(self.numbers)}"} | self.more_arguments(verb),
            )
            for verb in (job[1].split() if job else ())
            if verb in ("put", "delete")
        ]
        if not made:
            return "Done."
        if job[1].startswith("script"):
            return calls(
                call("run_script", {"code": "\n".join(f"{name}(**{arguments})" for name, arguments in made)})
            )
        return calls(*(call(*each) for each in made))

    def more_arguments(self, verb):
        slow = {"seconds": 0.1} if self.mishap == "hang up in a call" else {}
        return {"value": "v"} | slow if verb == "put" else {}

    # The promises

    def read_log(self):
        while (position := self.log.tell(), line := self.log.readline()) and line.endswith("\n"):
            params = json.loads(line).get("params") or {}
            if params.get("name") in ("put", "delete"):
                token = params["arguments"]["key"]
                self.ran[token] += 1
                self.counts["writes"] += 1
                assert self.ran[token] == 1, f"{token} ran twice"
                assert params["name"] == "put" or token in self.approved, f"{token} ran without approval"
        self.log.seek(position)

    def check(self, user, must_know):
        self.read_log()
        for body in self.model.requests:
            assert set(TOKEN.findall(json.dumps(body))) <= {user.name}, "the model got another's token"
            hidden = json.dumps([each for each in body["messages"] if each.get("tool_calls")])
            forgotten = must_know - {token[0] for token in TOKEN.finditer(hidden)}
            is_warned = user.has_twins and "may have called" in json.dumps(body)
            assert not forgotten or is_warned, f"the model was not told of {forgotten}: {body['messages']}"
            self.counts["writes recalled"] += len(must_know)
