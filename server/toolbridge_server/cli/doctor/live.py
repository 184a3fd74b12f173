"""`doctor --live`: real turns through the bridge's own loop, on each upstream. The report is safe to paste."""

import asyncio
import platform
import secrets
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from toolbridge.config import Config, load_config
from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.usage import ReplyUsage
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge_server.cli.doctor.findings import Finding, Level
from toolbridge_server.cli.doctor.upstreams import UpstreamCheck, check_upstreams
from toolbridge_server.cli.wording import counted, listed

_PATIENCE_S = 180
_MAX_OUTPUT_TOKENS = 2000
_MAX_ROUNDS = 3
# Some models cache nothing below 4,096 tokens. This is about 5,000.
_LONG_SYSTEM_TEXT = "Answer briefly.\n" + "".join(
    f"Room {number} of the house is on the first floor, and it has a door and a window.\n"
    for number in range(250)
)
_REPORT_IT = "If the model can do this without the bridge, paste this report into an issue."


def cost_of(config: Config) -> str:
    return (
        f"The live check sends about 8 requests to each upstream ({listed(config.upstreams)}), with about 20,000 "
        f"input tokens among them and at most {_MAX_OUTPUT_TOKENS:,} output tokens for each reply. At $1 a "
        "million input tokens that is about 2 cents an upstream, plus the output. "
        "None of your own tools or data is sent."
    )


async def check_live(config: Config, model: str | None) -> list[Finding]:
    # A model can know these only from the tools.
    code, colour = (
        str(100_000 + secrets.randbelow(900_000)),
        secrets.choice(("red", "green", "blue", "yellow")),
    )
    with TemporaryDirectory() as folder:
        server = {"command": sys.executable, "args": ["-P", "-m", f"{__package__}.live_server", code, colour]}
        own = {
            "mcpServers": {"doctor": server},
            "store": str(Path(folder) / "store.db"),
            "selection": {"model": False},
            "loop": {"max_rounds": _MAX_ROUNDS},
        }
        trial = load_config(own).model_copy(
            update={name: getattr(config, name) for name in ("upstreams", "keys", "auth")}
        )
        async with Engine.running(trial) as engine:
            await engine.wait_for_servers()

            async def then(check: UpstreamCheck, chosen: str) -> list[Finding]:
                return await _Trial(engine, check, chosen, code, colour).run()

            findings, _ = await check_upstreams(engine, model, may_ask=True, then=then)
    versions = f"toolbridge {version('toolbridge')}, Python {platform.python_version()}, {platform.system()}."
    return [Finding("ok", "version", versions), *findings]


class _CountingOutput(Output):
    """Counts the pieces in which a reply's text arrives."""

    pieces = 0

    async def send(self, events: Sequence[Json]) -> None:
        self.pieces += any(choice["delta"].get("content") for event in events for choice in event["choices"])


class _Trial:
    """The four steps, on one model."""

    def __init__(self, engine: Engine, check: UpstreamCheck, model: str, code: str, colour: str) -> None:
        self._engine = engine
        self._check = check
        self._model = model
        self._code = code
        self._colour = colour
        self._history: list[Json] = [{"role": "system", "content": _LONG_SYSTEM_TEXT}]

    async def run(self) -> list[Finding]:
        steps = {
            "tools": self._tool_round,
            "cache": self._second_turn,
            "stream": self._stream,
            "image": self._image,
        }
        findings = []
        for name, step in steps.items():
            level: Level
            try:
                async with asyncio.timeout(_PATIENCE_S):
                    level, what, said = await step()
            except BridgeError as error:
                level, what, said = "failure", f"failed with status {error.status}", error.message
            except TimeoutError:
                level, what, said = "failure", f"gave no answer within {_PATIENCE_S} s", ""
            fix = None if level == "ok" else _REPORT_IT
            findings.append(
                self._check.finding(level, f"({self._model}), {name}: {what}", fix, said, f"live_{name}")
            )
        return findings

    async def _tool_round(self) -> tuple[Level, str, str]:
        text, _ = await self._say(self._history, "What is the code of the front door? Use your tool.")
        if self._code not in text:
            return "failure", "the answer lacks the tool's result", text
        return "ok", "a tool ran, and its result is in the answer", ""

    async def _second_turn(self) -> tuple[Level, str, str]:
        _, counts = await self._say(self._history, "Say that code again, without a tool.")
        if not counts.cached:
            return (
                "warning",
                f"a second turn reported none of its {counts.prompt:,} input tokens as cached",
                "",
            )
        return (
            "ok",
            f"a second turn read {counts.cached:,} of {counts.prompt:,} input tokens from the cache",
            "",
        )

    async def _stream(self) -> tuple[Level, str, str]:
        output = _CountingOutput()
        text, counts = await self._say(
            [], "Use your tool, and tell me the back door's code in a sentence.", output
        )
        if self._code not in text:
            return "failure", "the answer lacks the tool's result", text
        if not counts.prompt:
            return "warning", "it worked, but reported no usage, so its tokens are not counted", ""
        return "ok", f"a tool ran, and the answer came in {counted(output.pieces, 'piece')}", ""

    async def _image(self) -> tuple[Level, str, str]:
        text, _ = await self._say(
            [], "Use your tool to look at the wall, and name its colour in one English word."
        )
        if self._colour not in text.lower():
            return "warning", "the turn went on, but the model did not see the tool's picture", text
        return "ok", "the model saw the tool's picture", ""

    async def _say(
        self, history: list[Json], words: str, stream: Output | None = None
    ) -> tuple[str, ReplyUsage]:
        """One turn, which is added to `history`."""
        history.append({"role": "user", "content": words})
        limit = {self._check.profile.max_tokens_field: _MAX_OUTPUT_TOKENS}
        body = {"model": self._model, "messages": [*history], "stream": stream is not None} | limit
        turn = await self._engine.open_turn(CHAT.read_request(body), Caller(), stream or Output())
        await turn.run()
        reply = turn.body()
        text = CHAT.summarize(reply["choices"][0]["message"]).text
        history.append(CHAT.assistant_item(text))
        return text, ReplyUsage.of(reply.get("usage"))
