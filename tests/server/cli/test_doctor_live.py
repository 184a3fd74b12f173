"""`toolbridge doctor --live`, and what doctor asks of Ollama."""

import json

import pytest
from aiohttp import web

from support.apis import Fails, Provider
from support.model import Says, call, calls
from support.pictures import opened
from support.sidecar import toolbridge

KEY = "made-up-key-0123456789"
COLOURS = {(255, 0, 0): "Red", (0, 128, 0): "Green", (0, 0, 255): "Blue", (255, 255, 0): "Yellow"}
WEATHER = calls(call("get_weather", {"city": "Paris"}))


@pytest.fixture
def doctor(tmp_path):
    def doctor(url, *arguments, servers=None, **entry):
        upstreams = {"main": {"base_url": url, "api_key": KEY, "max_retries": 0} | entry}
        config = {"mcpServers": servers or {}, "upstreams": upstreams, "selection": {"model": False}}
        (tmp_path / "toolbridge.json").write_text(json.dumps(config))
        return toolbridge("doctor", *arguments, folder=tmp_path)

    return doctor


@pytest.mark.parametrize(
    ("api", "model"), [("chat", "gpt-4.1"), ("messages", "claude-haiku-5-5"), ("responses", "gpt-5.6")]
)
def test_a_sound_provider_passes_each_step_and_the_cost_comes_first(doctor, provider, rig, api, model):
    def looks(_):
        (url,) = (value for kind, value in provider.seen() if kind == "image")
        return COLOURS[opened(url).getpixel((0, 0))]

    def repeats(_):
        return provider.results()[-1]

    usage = {"prompt_tokens": 5100, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 5000}}
    code, look = calls(call("doctor__get_code", {"door": "front"})), calls(call("doctor__get_picture"))
    provider.script(WEATHER, code, repeats, Says("As I said.", usage=usage), code, repeats, look, looks)
    done = doctor(provider.url, "--live", "--model", model, api=api, servers={"rig": rig.entry})
    assert (done.returncode, provider.refusals, rig.received("tools/list")) == (0, [], [])
    assert done.stdout.startswith(f"The live check sends about {len(provider.requests)} requests")
    for words in (
        "tools: a tool ran",
        "read 5,000 of 5,100",
        "stream: a tool ran",
        "image: the model saw",
        "0 warnings",
    ):
        assert words in done.stdout


def test_each_step_can_fail_and_the_report_holds_no_key(doctor, provider):
    provider.script(WEATHER, "It is 1234.", "Yes.", Fails(400, f"Streams are closed to {KEY}."), "Grey.")
    done = doctor(provider.url, "--live", "--json", "--model", "gpt-4.1")
    levels = {each["check"]: each["level"] for each in json.loads(done.stdout)["findings"]}
    steps = [levels[f"live_{step}"] for step in ("tools", "cache", "stream", "image")]
    assert (done.returncode, steps) == (1, ["failure", "warning", "failure", "warning"])
    assert ("Streams are closed" in done.stdout, KEY in done.stdout + done.stderr) == (True, False)


@pytest.mark.parametrize(("context", "is_found"), [(4096, True), (64000, False)])
def test_ollamas_small_context_is_found(doctor, context, is_found):
    class Ollama(Provider):
        def _routes(self):
            return [web.get("/api/ps", self._loaded), *super()._routes()]

        async def _loaded(self, _):
            return web.json_response({"models": [{"name": "qwen3:latest", "context_length": context}]})

    ollama = Ollama()
    try:
        ollama.script(WEATHER)
        assert ("OLLAMA_CONTEXT_LENGTH" in doctor(ollama.url, "--model", "qwen3").stdout) is is_found
    finally:
        ollama.close()
