"""Whether each upstream answers and calls tools. Only asking shows that, so each gets one small request."""

import asyncio

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.core.masking import without_secrets
from toolbridge.core.tools import function_definition
from toolbridge.engine import Engine
from toolbridge.loop.stream import Output
from toolbridge.profiles.providers import Profile
from toolbridge.upstreams import route
from toolbridge.upstreams.capabilities import ResolvedProfile
from toolbridge_server.cli.asking import ask, is_set_up, listed_models, named_models
from toolbridge_server.cli.doctor.findings import Finding, Level

_PATIENCE_S = 120
# A list may hold models that are retired or not open to this key, so a guess gets more than one try.
_GUESSES = 3
_QUOTED_LENGTH = 400
_PROBE: Json = {
    "messages": [{"role": "user", "content": "What is the weather in Paris? Call the get_weather tool."}],
    "tools": [
        function_definition(
            "get_weather",
            "Get the current weather in a city.",
            {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        )
    ],
}
_FOR_TOOLS = (
    "Use a model that is made for tools, and name it with --model. llama.cpp needs --jinja, and vLLM needs "
    "--enable-auto-tool-choice and --tool-call-parser."
)


async def check_upstreams(
    engine: Engine, model: str | None, *, may_ask: bool
) -> tuple[list[Finding], dict[str, Profile]]:
    """The findings, and what each upstream accepts."""
    config = engine.config
    checks = [_Check(engine, name, model) for name in config.upstreams]
    findings: list[Finding] = []
    if may_ask and not is_set_up(config):
        message = (
            "There is no upstream. The MCP endpoint needs none, but the sidecar and `toolbridge chat` do."
        )
        fix = 'Set OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL, or add "upstreams" to the config.'
        findings.append(Finding("note", "no_upstream", message, fix))
    elif may_ask:
        findings += await asyncio.gather(*(check.run() for check in checks))
    if model and not route(model, config):
        fix = 'Add it to "models" of an upstream.'
        findings.append(Finding("failure", "upstream", f"No upstream serves the model {model}.", fix))
    return findings, {check.name: check.profile for check in checks}


class _Check:
    """Tries a tool call on one upstream."""

    def __init__(self, engine: Engine, name: str, model: str | None) -> None:
        self.name = name
        self._engine = engine
        self._entry = entry = engine.config.upstreams[name]
        self._alone = engine.config.model_copy(update={"upstreams": {name: entry}})
        self._named = self._own([model] if model else []) or self._own(named_models(self._alone))
        # A pattern such as `gemini-*` says as much of a family as a name does.
        likely = next(iter((*self._named, *entry.models)), "")
        known = ResolvedProfile(
            entry.base_url, likely, entry.api or "chat", like=entry.like, overrides=entry.profile
        )
        self.profile = known.profile
        """From the config, until the upstream has been asked."""

    async def run(self) -> Finding:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await self._try(
                    self._named or self._own(await listed_models(self._engine.upstreams, self._alone))
                )
        except BridgeError as error:
            return self._refusal(error, None)
        except TimeoutError:
            fix = 'Check its "base_url". If it was loading a model, try again.'
            return self._finding("failure", f"did not answer within {_PATIENCE_S} s", fix)

    def _own(self, models: list[str]) -> list[str]:
        return [model for model in models if route(model, self._engine.config) == self.name]

    async def _try(self, models: list[str]) -> Finding:
        if not models:
            fix = 'Name a model with --model, and check "models": the first upstream that matches wins.'
            return self._finding(
                "warning", "lists no chat model that is routed to it, so tools were not tried", fix
            )
        refusals = []
        for model in models[:_GUESSES]:
            try:
                return await self._probe(model)
            except BridgeError as error:
                refusals.append(self._refusal(error, model))
                if error.status not in (400, 403, 404):
                    break
        return refusals[0]

    async def _probe(self, model: str) -> Finding:
        caller = Caller().with_options(tools="none")
        reply = (await ask(self._engine, _PROBE | {"model": model}, caller, Output()))["message"]
        upstream = await self._engine.upstreams.for_model(model, self._engine.config, caller)
        self.profile = upstream.capabilities.profile
        if not reply.get("tool_calls"):
            problem = f"answers, but {model} did not call the tool that it was asked to"
            return self._finding("failure", problem, _FOR_TOOLS, str(reply.get("content") or ""))
        if not self.profile.native_tools and "native_tools" not in self._entry.profile:
            problem = (
                f"takes no tools for {model}, so they go in the prompt. That worked, but is less reliable"
            )
            return self._finding("warning", problem, _FOR_TOOLS)
        return self._finding("ok", f"answers on the {upstream.dialect.name} API, and {model} called a tool")

    def _refusal(self, error: BridgeError, model: str | None) -> Finding:
        entry, config = self._entry, self._engine.config

        def failure(problem: str, fix: str) -> Finding:
            return self._finding("failure", problem, fix, error.message)

        takes_clients_keys = (
            not (entry.api_key or entry.headers or config.keys) and len(config.upstreams) == 1
        )
        match error.status:
            case 401 | 403 if takes_clients_keys:
                problem = "needs a key and has none, so each client must send its own. Tools were not tried"
                return self._finding(
                    "warning", problem, 'Give it an "api_key", unless that is what you want.'
                )
            case 401 | 403:
                return failure(
                    "has no key that it accepts", 'Check its "api_key", and what that key may use.'
                )
            case 402 | 429:
                return failure(
                    "is over a limit", "Check the account's credit and rate limits, or try again later."
                )
            case 404 | 405 if model is None:
                fix = 'Check that "base_url" ends in /v1. If it has no such list, name a model with --model.'
                return failure("has no list of models", fix)
            case 404 | 405:
                return failure(f"does not serve {model}", 'Check the model\'s name, "base_url" and "api".')
            case 400 | 422 | 500 if model:
                return failure(f"refused a request to {model} that held a tool", _FOR_TOOLS)
        fix = 'Check that it is running, and that "base_url" is right and ends in /v1.'
        return failure("gives no usable answer", fix)

    def _finding(self, level: Level, what: str, fix: str | None = None, said: str = "") -> Finding:
        # Providers quote a key that they refuse, and people paste this report into bug trackers.
        key = self._entry.api_key.get_secret_value() if self._entry.api_key else ""
        said = without_secrets(said, (key, *self._entry.headers.values()), [self._entry.base_url])
        return Finding(level, "upstream", f"{self.name} {what}.", fix, detail=said[:_QUOTED_LENGTH] or None)
