"""A request that works without the bridge works with it, and one request's content teaches it nothing."""

import asyncio
import re
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.apis import Fails
from support.apis.models import NO_TOOLS_ON_CHAT
from support.chat import Chat, function
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import Sidecar
from toolbridge import Bridge
from toolbridge.profiles.providers import profile_for, profile_names, settings_for
from toolbridge.upstreams.models import ProviderModels
from toolbridge.upstreams.transports import Answer

USER = {"role": "user", "content": "Hello."}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
LEAST = {
    "chat": {"messages": [USER]},
    "messages": {"messages": [USER], "max_tokens": 32000},
    "responses": {"input": [USER]},
}
READ_FILE = {"name": "Read", "input_schema": {"type": "object"}}
_numbers = count()


def post(bridge, door, model, **fields):
    return bridge.http.post(PATHS[door], json={"model": model} | LEAST[door] | fields)


def left_out(reply):
    assert reply.status_code == 200, reply.text
    return set(filter(None, reply.headers.get("x-toolbridge-left-out", "").split(", ")))


def fresh(model):
    """A name of that family of which the bridge has learnt nothing."""
    return f"{model}-n{next(_numbers)}"


def as_claude_code(text="Mind the rules."):
    """A history with a later system message, a loaded tool, and text after a result."""
    found = [{"type": "tool_reference", "tool_name": "Read"}]
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": found}
    messages = [
        USER,
        {"role": "system", "content": text},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}}],
        },
        {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
    ]
    return {"system": "You write code.", "messages": messages, "tools": [READ_FILE]}


def test_the_readmes_example_gets_its_tools_through_responses(bridge, provider, rig, stream):
    model = re.search(r'model="([^"]+)"', (Path(__file__).parents[3] / "README.md").read_text())[1]
    provider.script(calls(call("rig__add", {"x": 1})), "It is 2.", "Yes.")
    talk = Chat(bridge.client, model=fresh(model), stream=stream)
    assert (talk.say("What follows 1?").content, talk.say("Sure?").content) == ("It is 2.", "Yes.")
    assert (provider.paths, provider.results()) == ([PATHS["chat"], *[PATHS["responses"]] * 3], ["2"])


@pytest.mark.anyio
async def test_the_library_does_so_too(provider, rig, tmp_path):
    provider.script(calls(call("rig__add", {"x": 1})))
    config = {
        "mcpServers": {"rig": rig.entry},
        "store": str(tmp_path / "s.db"),
        "selection": {"model": False},
    }
    async with (
        Bridge.open(config) as bridge,
        openai.AsyncOpenAI(base_url=provider.url, api_key="k") as client,
    ):
        reply = await bridge.chat(client, model="gpt-5.5", messages=[USER], seed=1)
    assert (reply.choices[0].message.content, provider.paths[-1]) == ("2", PATHS["responses"])


@pytest.mark.pure
@pytest.mark.parametrize("host", ["api.openai.com", "eu.api.openai.com", "x.openai.azure.com"])
@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5.5", "gpt-5.6-sol", "gpt-6.2"])
def test_openais_own_hosts_need_no_refusal_for_that(host, model):
    assert settings_for(host=host, model=model, door="chat")["api"] == "responses"


def test_what_only_chat_has_is_left_out_when_the_bridge_chose_responses(bridge, provider):
    model = fresh("gpt-5.5")
    for _ in range(2):
        assert left_out(post(bridge, "chat", model, seed=1, stop=["x"], temperature=0.2)) >= {"seed", "stop"}
    assert len(post(bridge, "chat", f"{model}:notools", n=2).json()["choices"]) == 2


def test_without_responses_the_tools_go_without_reasoning(bridge, provider):
    provider.script(Fails(404, "Not found."), "Hello.")
    assert left_out(post(bridge, "chat", fresh("gpt-5.6"))) == {"reasoning_effort"}
    assert (provider.paths[-1], provider.requests[-1]["reasoning_effort"]) == (PATHS["chat"], "none")


def test_an_approved_call_runs_once_though_the_api_changes_after_it(bridge, provider, rig, new_model):
    provider.script(
        calls(call("rig__delete", {"key": "k"})), Fails(400, NO_TOOLS_ON_CHAT.format("it")), "Gone."
    )
    talk = Chat(bridge.client, model=new_model)
    talk.say("Delete it.")
    assert (talk.say(f"approve {talk.code}").content, rig.ran()) == ("Gone.", ["delete"])
    assert (provider.paths[-1], len(provider.results())) == (PATHS["responses"], 1)


def test_a_retry_goes_on_in_the_api_of_its_first_attempt(bridge, provider, rig):
    provider.script(calls(call("rig__put", {"key": "k", "value": "v"})), Fails(503, "Down."), "Stored.")
    body, key = {"model": fresh("gpt-5.5"), "messages": [USER]}, {"idempotency-key": "across-apis"}
    replies = [bridge.http.post(PATHS["chat"], json=body, headers=key) for _ in range(2)]
    assert ([reply.status_code for reply in replies], rig.ran()) == ([503, 200], ["put"])


@pytest.mark.parametrize(
    ("door", "model", "fields", "expected"),
    [
        ("chat", "claude-opus-5-5", {"temperature": 0.2, "top_p": 0.9}, {"temperature", "top_p"}),
        ("chat", "claude-sonnet-4-5", {"temperature": 0.2}, set()),
        ("chat", "claude-sonnet-4-6", {"temperature": 0.2, "reasoning_effort": "xhigh"}, {"temperature"}),
        ("messages", "gpt-5-mini", {"temperature": 0.2, "top_k": 5}, {"temperature", "top_k"}),
        ("messages", "gpt-5.2", {"temperature": 0.2}, set()),
        ("responses", "gpt-4.1", {"reasoning": {"effort": "low"}}, {"reasoning.effort"}),
    ],
)
def test_a_known_model_is_not_sent_what_it_refuses(bridge, provider, door, model, fields, expected):
    assert (left_out(post(bridge, door, model, **fields)), provider.refusals) == (expected, [])


@pytest.mark.parametrize("model", ["llama3.3:70b", "qwen3-coder:30b", "mistralai/Devstral-Small", "gpt-4o"])
def test_claude_code_works_on_other_upstreams_and_each_refusal_comes_once(bridge, provider, model):
    fields = {"output_config": {"effort": "high"}, "metadata": {"user_id": "u"}} | as_claude_code()
    model = fresh(model)
    first = left_out(post(bridge, "messages", model, **fields))
    assert provider.refusals
    provider.script()
    assert (left_out(post(bridge, "messages", model, **fields)), provider.refusals) == (first, [])
    assert "Mind the rules." in str(provider.seen())


def test_a_template_that_has_no_role_for_results_gets_them_in_words(bridge, provider, stream):
    provider.script(calls(call("rig__add", {"x": 1})), "It is 2.", "Yes.")
    talk = Chat(bridge.client, model=fresh("google/gemma-3-27b-it"), stream=stream)
    assert (talk.say("What follows 1?").content, talk.say("Sure?").content) == ("It is 2.", "Yes.")
    assert len(provider.refusals) == 1
    assert "\n2\n</tool_response>" in provider.requests[-1]["messages"][3]["content"]


def test_messages_in_a_row_are_joined_for_a_template_whose_roles_alternate(bridge, provider):
    said = [
        ("developer", "Mind the rules."),
        ("user", "It is Monday."),
        ("user", "Hello."),
        ("developer", "Be brief."),
    ]
    items = [{"role": role, "content": [{"type": "input_text", "text": text}]} for role, text in said]
    model = fresh("google/gemma-3-27b-it")
    for _ in range(2):
        assert (
            post(bridge, "responses", model, instructions="You write code.", input=items).status_code == 200
        )
    sent = provider.requests[-1]
    assert ([each["role"] for each in sent["messages"]], len(provider.refusals)) == (["system", "user"], 1)
    assert re.search("Mind the rules.*Monday.*Hello.*Be brief", str(sent["messages"])) and sent["tools"]
    assert sent["messages"][1]["content"].startswith("It is Monday.\n\nHello.")


def test_a_setting_in_the_upstreams_own_api_is_the_clients_to_mend(bridge, provider):
    assert post(bridge, "chat", "gpt-5-mini", temperature=0.2).status_code == 400
    assert len(provider.requests) == 1


def test_a_long_description_is_shortened(start, routes, provider, tmp_path):
    wordy = Rig(tmp_path, "wordy", tools=[tool("get_it", "Gets it. " * 150, READ)])
    bridge = start({"wordy": wordy.entry}, upstreams=routes)
    assert [post(bridge, "chat", "gpt-35-turbo").status_code for _ in range(2)] == [200, 200]
    assert (len(provider.refusals), provider.offered()[0]) == (1, "wordy__get_it")


@pytest.mark.parametrize(
    ("theirs", "ours"), [(126, ["search_tools", "call_tool"]), (127, ["call_tool"]), (128, [])]
)
def test_the_bridges_tools_give_way_to_the_clients(bridge, provider, new_model, theirs, ours):
    tools = [function(f"own{n}") for n in range(theirs)]
    for _ in range(2):
        assert post(bridge, "chat", new_model, tools=tools).status_code == 200
    assert (provider.offered()[theirs:], len(provider.refusals) <= 1) == (ours, True)


def test_more_tools_than_the_usual_cap_are_the_upstreams_to_judge(bridge, provider):
    tools = [{"type": "function", "name": f"own{n}", "parameters": None, "strict": False} for n in range(165)]
    assert post(bridge, "responses", "responses-model", tools=tools).status_code == 200
    assert "call_tool" in provider.offered()


def test_deferred_tools_do_not_count_against_the_cap(bridge, provider):
    tools = [
        READ_FILE | {"name": name, "defer_loading": True} for name in ("Read", *(f"t{n}" for n in range(165)))
    ]
    assert post(bridge, "messages", "chat-model", **as_claude_code() | {"tools": tools}).status_code == 200
    assert ({"Read", "call_tool"} <= set(provider.offered()), provider.refusals) == (True, [])


def test_a_message_that_will_be_cleared_gets_no_marker(bridge, provider):
    passing = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    assert post(bridge, "messages", "claude-opus-5-5", messages=[USER, passing]).status_code == 200
    assert ("cache_control" in str(provider.requests[0]["messages"][0]), provider.refusals) == (True, [])


@pytest.mark.parametrize(
    ("door", "model", "fields", "refusal"),
    [
        (
            "messages",
            "claude-opus-5-5",
            {"messages": [USER, {"role": "system", "content": "Odd."}]},
            "messages.1.content.0.cache_control: Extra inputs are not permitted",
        ),
        (
            "chat",
            "quoting",
            {"messages": [{"role": "user", "content": "It does not support tools"}]},
            "Invalid message: It does not support tools",
        ),
        ("messages", "ranged", {"temperature": 1.5}, "temperature: not allowed outside the range 0..1"),
        ("messages", "guessed", {"temperature": 0.5}, "`temperature` is not supported when `top_p` is set."),
    ],
)
def test_what_one_requests_content_caused_is_not_learnt(bridge, provider, door, model, fields, refusal):
    model, usual = fresh(model), {"temperature": 0.5} if "temperature" in fields else {}
    provider.script("Before.", Fails(400, refusal), "Mended.", "After.")
    for asked in (usual, fields, usual):
        assert post(bridge, door, model, **asked).status_code == 200
    assert provider.requests[-1] == provider.requests[0]


def test_a_mend_that_did_not_help_is_taken_back(bridge, provider, new_model):
    refusal = Fails(400, "Unsupported parameter for temperature sampling: top_p")
    provider.script(refusal, refusal, "Mended.")
    assert left_out(post(bridge, "messages", new_model, temperature=0.5, top_p=0.5)) == {"top_p"}


# A model behind each profile. The bridge is told nothing but its name.
MODELS = (
    *(
        "gpt-4o",
        "gpt-5-mini",
        "gpt-5.4",
        "gpt-5.5",
        "gpt-6.2",
        "claude-opus-4-6",
        "claude-sonnet-4-5",
        "claude-opus-5-5",
    ),
    *(
        "gemini-3-pro",
        "mistral-large",
        "deepseek-chat",
        "google/gemma-3-27b-it",
        "qwen3.8-27b",
        "qwen3-coder:30b",
        "llama3.3:70b",
        "small.gguf",
    ),
)
_SAMPLING = {"temperature": st.sampled_from([0.2, 1]), "top_p": st.just(0.9)}
_EFFORT = st.sampled_from(["low", "high", "xhigh"])
_SETTINGS = {
    "chat": _SAMPLING | {"reasoning_effort": _EFFORT, "seed": st.just(1), "user": st.just("u")},
    "responses": _SAMPLING | {"reasoning": st.fixed_dictionaries({"effort": _EFFORT}), "user": st.just("u")},
    "messages": _SAMPLING
    | {
        "top_k": st.just(5),
        "output_config": st.fixed_dictionaries({"effort": _EFFORT}),
        "metadata": st.just({"user_id": "u"}),
    },
}


@pytest.fixture(scope="module")
def profiled(tmp_path_factory, routes, shared_rig):
    """A model whose name ends in `@PROFILE` gets that profile too, fitting or not."""
    entry = routes["others"]
    upstreams = {"anthropic": routes["anthropic"]} | {
        f"like-{n}": entry | {"models": [f"*@{name}"], "like": [name], "api": "chat"}
        for n, name in enumerate(profile_names())
    }
    config = {"mcpServers": {"rig": shared_rig.entry}, "upstreams": upstreams, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("profiled"), config) as running:
        yield running


@settings(max_examples=120)
@given(st.sampled_from(MODELS), st.sampled_from(profile_names()), st.data())
def test_any_translated_request_is_answered_and_changes_no_other(
    profiled, shared_provider, model, like, data
):
    is_claude = model.startswith("claude")
    door = data.draw(st.sampled_from(["chat" if is_claude else "messages", "responses"]))
    fields = data.draw(st.fixed_dictionaries({}, optional=_SETTINGS[door]))
    if door == "messages" and data.draw(st.booleans()):
        fields |= as_claude_code()
    model, plain = f"{fresh(model)}@{like}", []
    for asked in ({}, fields, {}):
        shared_provider.script()
        assert post(profiled, door, model, **asked).status_code == 200, shared_provider.refusals
        plain.append(shared_provider.requests[-1])
    assert plain[0] == plain[-1]


@pytest.mark.pure
@pytest.mark.anyio
async def test_first_requests_for_unlisted_models_can_come_together():
    class Empty:
        @asynccontextmanager
        async def request(self, *_):
            yield Answer(200, {}, partial(asyncio.sleep, 0, b'{"data": []}'), None)

    models, asking = ProviderModels("http://127.0.0.1/v1"), []
    for number in range(10):
        # Each comes a step later, so that some arrive just as a list has come.
        asking.append(asyncio.create_task(models.upstream(f"m{number}", "chat", lambda _: Empty(), {})))
        await asyncio.sleep(0)
    assert all(upstream.capabilities.was_looked_up for upstream in await asyncio.gather(*asking))


@pytest.mark.parametrize(
    ("api", "refusal", "expected"),
    [
        (
            "chat",
            "Unsupported value: 'xhigh' is not supported with this model.",
            {"reasoning_effort": "high"},
        ),
        ("chat", 'Invalid JSON payload received. Unknown name "user": Cannot find field.', {"user": None}),
        (
            "chat",
            "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
            {"max_tokens": 8192},
        ),
        (
            "chat",
            "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less "
            "than the `context_window` for this model",
            {"max_tokens": 8192},
        ),
        (
            "messages",
            '"thinking.type.enabled" is not supported for this model.',
            {"thinking": {"type": "adaptive"}},
        ),
    ],
)
def test_a_refusal_that_is_true_of_the_model_comes_once(bridge, provider, api, refusal, expected):
    model, fields = fresh(api), {"reasoning": {"effort": "xhigh"}, "user": "u", "max_output_tokens": 32000}
    provider.script(Fails(400, refusal))
    assert [post(bridge, "responses", model, **fields).status_code for _ in range(2)] == [200, 200]
    assert [{name: sent.get(name) for name in expected} for sent in provider.requests[1:]] == [expected] * 2


def test_gemini_is_listed_by_the_names_that_reach_it(start, provider):
    provider.script(models=[{"id": "models/gemini-3-pro"}, {"id": "models/veo-3"}])
    bridge = start({}, upstreams={"google": {"base_url": provider.url, "models": ["gemini-*"]}})
    assert [model.id for model in bridge.client.models.list()] == ["gemini-3-pro"]


@pytest.mark.pure
def test_a_profile_follows_the_model_and_not_its_cloud():
    vertex = "us-central1-aiplatform.googleapis.com"
    llama, gemini = (
        profile_for(host=vertex, model=model) for model in ("meta/llama-4", "google/gemini-3-pro")
    )
    assert [(p.single_types, bool(p.unsigned_call)) for p in (llama, gemini)] == [
        (False, False),
        (True, True),
    ]
    assert (
        profile_for(model="mistralai/Devstral-Small-2507").call_id == profile_for(like=("mistral",)).call_id
    )


def test_an_azure_client_reaches_an_azure_upstream(start, provider):
    bridge = start({}, upstreams={"main": {"base_url": provider.url, "like": ["azure"], "api_key": "ours"}})
    with openai.AzureOpenAI(
        azure_endpoint=bridge.url, azure_deployment="prod", api_key="k", api_version="2025-04-01-preview"
    ) as client:
        client.chat.completions.create(model="any", messages=[USER])
        client.responses.create(model="prod", input="Hello.")
        client.post("/embeddings", body={"model": "prod"}, cast_to=str)
    assert [request["model"] for request in provider.requests] == ["prod", "prod"]
    assert (provider.headers[0]["api-key"], provider.headers[0].get("authorization")) == ("ours", None)
    assert provider.relayed[0][1] == "/v1/embeddings"
