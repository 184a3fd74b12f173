"""Runs the installed `toolbridge` command, away from the user's own config, keys and store."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx2
import openai

COMMAND = str(Path(sys.executable).with_name("toolbridge"))


def isolated_environment(folder, **variables):
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "ANTHROPIC_", "TOOLBRIDGE_"))
    }
    homes = {f"XDG_{kind}_HOME": str(Path(folder) / kind.lower()) for kind in ("CONFIG", "STATE")}
    return inherited | homes | variables


def toolbridge(*arguments, folder, input="", **variables):
    environment = isolated_environment(folder, **variables)
    return subprocess.run(
        [COMMAND, *arguments],
        cwd=folder,
        env=environment,
        input=input,
        capture_output=True,
        text=True,
        timeout=90,
    )


def eventually(condition, timeout=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return value


class Sidecar:
    """`toolbridge serve` in `folder`, on a free port. A `config` of None leaves the folder without one."""

    def __init__(self, folder, config, *arguments, env=None, key="client-key", wait=True):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        if config is not None:
            self.configure(config)
        self._log = self.folder / f"serve-{time.monotonic_ns()}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [COMMAND, "serve", "--port", "0", *arguments],
                cwd=self.folder,
                env=isolated_environment(self.folder, **(env or {})),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self.url = eventually(self._announced_url, timeout=90)
            self.http = httpx2.Client(
                base_url=self.url, timeout=60, headers={"authorization": f"Bearer {key}"}
            )
            self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=60)
            eventually(lambda: not wait or self.http.get("/readyz").status_code == 200, timeout=170)
        except BaseException:
            self.process.kill()
            raise

    @property
    def log(self):
        return self._log.read_text()

    def configure(self, config):
        (self.folder / "toolbridge.json").write_text(
            config if isinstance(config, str) else json.dumps(config)
        )

    def reconfigure(self, config):
        """Save `config`, and wait until the bridge has taken it up or refused it."""

        def verdicts():
            return len(re.findall("reloaded|keeping the last good", self.log))

        before = verdicts()
        self.configure(config)
        eventually(lambda: verdicts() > before and self.http.get("/readyz").status_code == 200)

    def tool_names(self, **headers):
        return [tool["name"] for tool in self.http.get("/v1/tools", headers=headers).json()["tools"]]

    def run(self, *tool_calls, headers=None, **fields):
        """The text of each result from `/v1/tools/call`."""
        reply = self.http.post("/v1/tools/call", json={"tool_calls": tool_calls} | fields, headers=headers)
        assert reply.status_code == 200, reply.text
        return [message["content"] for message in reply.json()["messages"]]

    def stop(self):
        with closing(self.http), closing(self.client):
            self.process.terminate()
            try:
                return self.process.wait(40)
            finally:
                self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _announced_url(self):
        assert self.process.poll() is None, self.log
        found = re.search(r"listening on (\S+)\n", self.log)
        return found and found[1]
