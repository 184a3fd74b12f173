"""Whether each upstream answers and calls tools. Only asking shows that, so each gets one small request."""

import asyncio
from collections.abc import Awaitable, Callable
from urllib.parse import urljoin

import httpx2

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dig
from toolbridge.core.masking import without_secrets
from toolbridge.core.tools import function_definition
from toolbridge.dialects.common import objects_in
from toolbridge.dialects.usage import count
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

# The tools' definitions, one long result and a few messages.
_LEAST_CONTEXT = 16_000

FurtherChecks = Callable[["UpstreamCheck", str], Awaitable[list[Finding]]]
"""Given an upstream that has answered, and the model that did."""


async def check_upstreams(
    engine: Engine, model: str | None, *, may_ask: bool, then: FurtherChecks | None = None
) -> tuple[list[Finding], dict[str, Profile]]:
    """The findings, and what each upstream accepts."""
    config = engine.config
    checks = [UpstreamCheck(engine, name, model) for name in config.upstreams]
    findings: list[Finding] = []
    if may_ask and not is_set_up(config):
        message = (
            "There is no upstream. The MCP endpoint needs none, but the sidecar and `toolbridge chat` do."
        )
        fix = 'Set OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL, or add "upstreams" to the config.'
        findings.append(Finding("note", "no_upstream", message, fix))
    elif may_ask:
        for found in await asyncio.gather(*(check.run(then) for check in checks)):
            findings += found
    if model and not route(model, config):
        fix = 'Add it to "models" of an upstream.'
        findings.append(Finding("failure", "upstream", f"No upstream serves the model {model}.", fix))
    return findings, {check.name: check.profile for check in checks}


class UpstreamCheck:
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
        self._answered: str | None = None

    async def run(self, then: FurtherChecks | None) -> list[Finding]:
        findings = [await self._check_tools()]
        if self._answered:
            findings += await self._check_context(self._answered)
            findings += await then(self, self._answered) if then else []
        return findings

    async def _check_context(self, model: str) -> list[Finding]:
        """Ollama cuts a prompt that is too long without a word. Only its own API tells how long that is."""
        base_url = self._entry.base_url
        if not (base_url.startswith("http:") or ":11434" in base_url or "ollama" in self._entry.like):
            return []
        upstream = await self._engine.upstreams.for_model(model, self._engine.config, Caller())
        try:
            async with httpx2.AsyncClient(headers=dict(upstream.headers), timeout=5) as http:
                answer = await http.get(urljoin(base_url.rstrip("/"), "api/ps"))
            loaded = objects_in(dig(answer.json(), "models"))
        except (httpx2.HTTPError, ValueError):
            return []
        sizes = (
            count(each, "context_length") for each in loaded if each.get("name") in (model, f"{model}:latest")
        )
        if not 0 < (size := next(sizes, 0)) < _LEAST_CONTEXT:
            return []
        problem = (
            f"runs {model} with a context of {size:,} tokens, so one result can push the user's question out"
        )
        fix = "Start Ollama with OLLAMA_CONTEXT_LENGTH=64000, or raise the context length in its app's settings."
        return [self.finding("warning", problem, fix, check="context_length")]

    async def _check_tools(self) -> Finding:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await self._try(
                    self._named or self._own(await listed_models(self._engine.upstreams, self._alone))
                )
        except BridgeError as error:
            return self._refusal(error, None)
        except TimeoutError:
            fix = 'Check its "base_url". If it was loading a model, try again.'
            return self.finding("failure", f"did not answer within {_PATIENCE_S} s", fix)

    def _own(self, models: list[str]) -> list[str]:
        return [model for model in models if route(model, self._engine.config) == self.name]

    async def _try(self, models: list[str]) -> Finding:
        if not models:
            fix = 'Name a model with --model, and check "models": the first upstream that matches wins.'
            return self.finding(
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
        self.profile, self._answered = upstream.capabilities.profile, model
        if not reply.get("tool_calls"):
            problem = f"answers, but {model} did not call the tool that it was asked to"
            return self.finding("failure", problem, _FOR_TOOLS, str(reply.get("content") or ""))
        if not self.profile.native_tools and "native_tools" not in self._entry.profile:
            problem = (
                f"takes no tools for {model}, so they go in the prompt. That worked, but is less reliable"
            )
            return self.finding("warning", problem, _FOR_TOOLS)
        return self.finding("ok", f"answers on the {upstream.dialect.name} API, and {model} called a tool")

    def _refusal(self, error: BridgeError, model: str | None) -> Finding:
        entry, config = self._entry, self._engine.config

        def failure(problem: str, fix: str) -> Finding:
            return self.finding("failure", problem, fix, error.message)

        takes_clients_keys = (
            not (entry.api_key or entry.headers or config.needs_key) and len(config.upstreams) == 1
        )
        match error.status:
            case 401 | 403 if takes_clients_keys:
                problem = "needs a key and has none, so each client must send its own. Tools were not tried"
                return self.finding("warning", problem, 'Give it an "api_key", unless that is what you want.')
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

    def finding(
        self, level: Level, what: str, fix: str | None = None, said: str = "", check: str = "upstream"
    ) -> Finding:
        """`what` follows the upstream's name, and `said` quotes it."""
        # Providers quote a key that they refuse, and people paste this report into bug trackers.
        key = self._entry.api_key.get_secret_value() if self._entry.api_key else ""
        said = without_secrets(said, (key, *self._entry.headers.values()), [self._entry.base_url])
        return Finding(level, check, f"{self.name} {what}.", fix, detail=said[:_QUOTED_LENGTH] or None)
