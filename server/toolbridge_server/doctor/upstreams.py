"""Whether each upstream answers and calls tools. Only asking shows that, so each gets one small request."""

import asyncio
import time

from toolbridge.caller import Caller
from toolbridge.catalogue import function_definition
from toolbridge.config import Config, UpstreamEntry
from toolbridge.engine import Engine
from toolbridge.errors import BridgeError
from toolbridge.loop.output import Output
from toolbridge.policy import matcher
from toolbridge.upstreams import Upstreams
from toolbridge.wire import Json
from toolbridge_server.asking import ask, is_set_up, listed_models, named_models
from toolbridge_server.doctor.findings import Finding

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


async def check_upstreams(engine: Engine, upstreams: Upstreams, model: str | None) -> list[Finding]:
    config = engine.config
    if not is_set_up(config):
        message = (
            "There is no upstream. The MCP endpoint needs none, but the sidecar and `toolbridge chat` do."
        )
        fix = 'Set OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL, or add "upstreams" to the config.'
        return [Finding("note", "no_upstream", message, fix)]
    owner = model and _route(model, config)
    checks = (_check(engine, upstreams, name, model if name == owner else None) for name in config.upstreams)
    findings = list(await asyncio.gather(*checks))
    if model and not owner:
        fix = 'Add it to "models" of an upstream.'
        findings.append(Finding("failure", "upstream", f"No upstream serves the model {model}.", fix))
    return findings


def _route(model: str, config: Config) -> str | None:
    return next((name for name, entry in config.upstreams.items() if matcher(entry.models)(model)), None)


async def _check(engine: Engine, upstreams: Upstreams, name: str, model: str | None) -> Finding:
    entry = engine.config.upstreams[name]
    try:
        async with asyncio.timeout(_PATIENCE_S):
            models = [model] if model else await _models_of(name, engine.config, upstreams)
            if not models:
                message = (
                    f"{name} answers, but no chat model of its list is routed to it, so tools were not tried."
                )
                fix = 'Name a model with --model, and check "models": the first upstream that matches wins.'
                return Finding("warning", "upstream", message, fix)
            refusals = []
            for guess in models[:_GUESSES]:
                try:
                    return await _probe(engine, upstreams, name, guess)
                except BridgeError as error:
                    refusals.append(_refusal(name, entry, engine.config, error, guess))
                    if error.status not in (400, 403, 404):
                        break
            return refusals[0]
    except BridgeError as error:
        return _refusal(name, entry, engine.config, error, None)
    except TimeoutError:
        fix = 'Check its "base_url". If it was loading a model, try again.'
        return Finding("failure", "upstream", f"{name} did not answer within {_PATIENCE_S} s.", fix)


async def _models_of(name: str, config: Config, upstreams: Upstreams) -> list[str]:
    alone = config.model_copy(update={"upstreams": {name: config.upstreams[name]}})
    models = named_models(alone) or await listed_models(upstreams, alone)
    return [model for model in models if _route(model, config) == name]


async def _probe(engine: Engine, upstreams: Upstreams, name: str, model: str) -> Finding:
    began = time.monotonic()
    choice = await ask(engine, upstreams, _PROBE | {"model": model}, Caller(tools="none"), Output())
    if choice["message"].get("tool_calls"):
        seconds = time.monotonic() - began
        return Finding("ok", "upstream", f"{name} answers, and {model} called a tool in {seconds:.1f} s.")
    message = f"{name} answers, but {model} did not call the tool that it was asked to."
    said = str(choice["message"].get("content") or "")[:_QUOTED_LENGTH]
    return Finding("failure", "upstream", message, _FOR_TOOLS, detail=said or None)


def _refusal(
    name: str, entry: UpstreamEntry, config: Config, error: BridgeError, model: str | None
) -> Finding:
    said = error.message
    for secret in (entry.api_key.get_secret_value() if entry.api_key else "", *entry.headers.values()):
        said = said.replace(secret, "***") if len(secret) >= 8 else said

    def failure(problem: str, fix: str) -> Finding:
        return Finding("failure", "upstream", f"{name} {problem}.", fix, detail=said[:_QUOTED_LENGTH])

    takes_clients_keys = not (entry.api_key or entry.headers or config.keys) and len(config.upstreams) == 1
    match error.status:
        case 401 | 403 if takes_clients_keys:
            message = (
                f"{name} needs a key and has none, so each client must send its own. Tools were not tried."
            )
            return Finding(
                "warning", "upstream", message, 'Give it an "api_key", unless that is what you want.'
            )
        case 401 | 403:
            return failure("has no key that it accepts", 'Check its "api_key", and what that key may use.')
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
    return failure(
        "gives no usable answer", 'Check that it is running, and that "base_url" is right and ends in /v1.'
    )
