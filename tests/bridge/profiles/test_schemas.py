"""Schemas and names that providers refuse. One such tool would fail every request."""

import json
import os
import re
from pathlib import Path

import jsonschema_rs
import mcp
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.apis import Fails, chat, messages, rules
from support.chat import Chat, function
from support.doors import DOORS, Clients
from support.model import call, calls
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import Sidecar
from toolbridge.core.tools import Catalogue
from toolbridge.profiles.fitting import fit_definition
from toolbridge.profiles.providers import profile_for, profile_names


def takes(**properties):
    return {"type": "object", "properties": properties}


UNIT = {"type": "string", "enum": ["c", "f"]}
AWKWARD = {
    "references": takes(
        u={"$ref": "#/$defs/U", "description": "unit"},
        v={"type": "array", "items": {"$ref": "#/properties/u"}},
        w={"$ref": "remote.json#/a"},
    )
    | {"$defs": {"U": UNIT}},
    "either": {
        "type": "object",
        "anyOf": [
            takes(id={"type": "integer"}) | {"required": ["id"]},
            takes(url={"type": "string"}) | {"required": ["url"]},
        ],
    },
    "arrays": takes(
        a={"type": "array"},
        b={"type": ["string", "array"]},
        c=takes(d={"type": "array", "items": {"type": "array"}}),
    ),
    "pattern": takes(code={"type": "string", "pattern": r"\d+", "maxLength": 50000}),
    "recursive": takes(child={"$ref": "#"}, node={"$ref": "#/$defs/N"})
    | {"$defs": {"N": takes(next={"$ref": "#/$defs/N"})}},
    "odd_names": takes(**{"filter[id]": {"const": 3}, "$top": {"type": "integer", "exclusiveMinimum": True}})
    | {"required": ["$top", "absent"]},
    "invalid": {
        "type": "dict",
        "properties": {"a": {"type": "float", "required": True}, "b": None},
        "required": "a",
    },
}
LISTED = [{"name": name, "inputSchema": schema, "annotations": READ} for name, schema in AWKWARD.items()]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, routes):
    folder = tmp_path_factory.mktemp("awkward")
    config = {
        "mcpServers": {"odd": Rig(folder, tools=LISTED).entry},
        "upstreams": routes,
        "selection": {"model": False},
    }
    with Sidecar(folder, config) as running:
        yield running


def sent(bridge, provider, model, name):
    provider.script("Hello.")
    Chat(bridge.client, model=model).say("Hello.")
    assert provider.refusals == []
    return next(
        each["function"]
        for each in provider.requests[0]["tools"]
        if each["function"]["name"] == f"odd__{name}"
    )


@pytest.mark.parametrize(
    "model", ["chat-model", "messages-model", "responses-model", "gemini-3-pro", "smol.gguf"]
)
def test_each_provider_takes_them_all_at_the_first_try(awkward, provider, door, model):
    provider.script("Hello.")
    assert DOORS[door](Clients(awkward.url), model, stream=False).say("Hello.").text == "Hello."
    assert (len(provider.requests), len(provider.offered())) == (
        1,
        len(AWKWARD) + len(["read_result", "run_script"]),
    )


def test_references_are_inlined_with_their_siblings(awkward, provider):
    unit = UNIT | {"description": "unit"}
    expected = takes(u=unit, v={"type": "array", "items": unit}, w={})
    assert sent(awkward, provider, "gemini-3-pro", "references")["parameters"] == expected


def test_a_choice_at_the_root_becomes_one_object_and_a_rule(awkward, provider):
    definition = sent(awkward, provider, "chat-model", "either")
    assert definition["parameters"] == takes(id={"type": "integer"}, url={"type": "string"})
    assert "at least one of: id; or url" in definition["description"]
    assert "was not run" in awkward.run(call("odd__either"))[0]


def test_arrays_gain_items_at_any_depth(awkward, provider):
    a, b, c = sent(awkward, provider, "chat-model", "arrays")["parameters"]["properties"].values()
    assert [a["items"], b["items"], c["properties"]["d"]["items"]["items"]] == [{}, {}, {}]


@pytest.mark.anyio
async def test_a_grammar_gets_no_patterns_and_others_keep_them(awkward, provider):
    assert sent(awkward, provider, "smol.gguf", "pattern")["parameters"] == takes(code={"type": "string"})
    assert sent(awkward, provider, "chat-model", "pattern")["parameters"] == AWKWARD["pattern"]
    async with mcp.Client(f"{awkward.url}/mcp") as client:
        assert AWKWARD["pattern"] in [each.input_schema for each in (await client.list_tools()).tools]


def test_any_names_are_callable_through_every_api(start, routes, provider, tmp_path):
    names = {
        "Team Wiki": ["pages.list", "pages/get", "n" * 69 + "a", "n" * 69 + "b"],
        "a": ["find", "x.y", "x_y"],
        "b": ["find"],
    }
    rigs = {
        server: Rig(tmp_path, server, tools=[tool(name, "", READ) for name in own])
        for server, own in names.items()
    }
    short = {
        "short": routes["others"]
        | {"models": ["short"], "profile": {"max_name_length": 20, "name_character": "[a-z0-9_]"}}
    }
    bridge = start({server: rig.entry for server, rig in rigs.items()}, upstreams=short | routes)
    for model in ("chat-model", "messages-model", "responses-model", "short"):
        provider.script(
            lambda body: calls(
                *(call(name) for name in provider.offered() if name not in ("read_result", "run_script"))
            )
        )
        Chat(bridge.client, model=model).say("Call them all.")
        assert (len(set(provider.offered())), provider.refusals) == (10, [])
    assert all(re.fullmatch("[a-z0-9_]{1,20}", name) for name in provider.offered())
    assert {server: sorted(rig.ran()) for server, rig in rigs.items()} == {
        s: sorted(own * 4) for s, own in names.items()
    }


def test_a_clients_long_name_and_schema_are_fitted_and_restored(clients, provider, stream):
    name = "mcp__some.server__" + "long" * 20
    provider.script(lambda body: calls(call(provider.offered()[0], {"u": "c"})))
    talk = DOORS["messages"](clients, "gemini-3-pro", stream=stream)
    tools = {"extra_body": {"tools": [{"name": name, "input_schema": AWKWARD["references"]}]}}
    seen = talk.say("Go.", force=name, **tools)
    assert seen.calls[0][1:] == (name, {"u": "c"})
    assert (talk.answer(seen, "done", **tools).text, provider.refusals) == ("done", [])


def test_tools_beyond_the_cap_stay_a_search_away(start, routes, provider, tmp_path):
    rigs = {s: Rig(tmp_path, s, tools=[tool(f"get_{s}{n}", "", READ) for n in range(70)]) for s in ("a", "b")}
    servers = {name: rig.entry for name, rig in rigs.items()}
    bridge = start(
        servers, upstreams=routes, selection={"model": False, "pinned": ["*"], "budget_tokens": 10**6}
    )
    for count in (1, 100):
        theirs = [function(f"own{n}") for n in range(count)]
        through = call("call_tool", {"name": "b__get_b69", "arguments": {}})
        provider.script(calls(call("search_tools", {"query": "b__get_b69"})), calls(through), "Done.", "Bye.")
        talk = Chat(bridge.client, tools=theirs)
        talk.say("Hello.")
        talk.say("Thanks.")
        assert (provider.requests[0]["tools"][:count], provider.refusals) == (theirs, [])
        assert provider.requests[0]["tools"] == provider.requests[-1]["tools"]
        assert "b__get_b69" in provider.results()[0]
    assert rigs["b"].ran() == ["get_b69"] * 2


@pytest.mark.parametrize(
    "blame", ["Invalid schema for function 'rig__add': no.", "tools.0.custom.input_schema: is invalid"]
)
def test_a_schema_that_is_refused_all_the_same_goes_in_words(bridge, provider, rig, new_model, blame):
    provider.script(Fails(400, blame), calls(call("rig__add", {"x": 1})))
    assert Chat(bridge.client, model=new_model).say("Add.").content == "2"
    before, after = provider.requests[0]["tools"], provider.requests[-1]["tools"]
    assert (after[0]["function"]["parameters"]["properties"], after[1:]) == ({}, before[1:])
    assert '"x":{"type":"integer"}' in after[0]["function"]["description"]


def test_a_refusal_of_the_clients_own_schema_is_the_clients(bridge, provider):
    bad = {"type": "function", "function": {"name": "mine", "parameters": {"type": "array"}}}
    with pytest.raises(openai.BadRequestError, match="'mine'"):
        Chat(bridge.client, tools=[bad]).say("Hello.")
    assert len(provider.requests) == 1


PROFILES = {name: profile_for(like=(name,)) for name in profile_names()}


def check_for_every_profile(listings):
    for listed in Catalogue.build(listings).values():
        for name, profile in PROFILES.items():
            details = fit_definition(listed.definition, profile)["function"]
            rules.check_names([details["name"]])
            chat.check_function(details, {"gemini": "gemini", "llama.cpp": "gguf"}.get(name, ""))
            jsonschema_rs.Draft7Validator(details["parameters"], validate_formats=False)
            if profile.property_name:
                messages.check_tool({"name": details["name"], "input_schema": details["parameters"]})


# MORE_CATALOGUES lists further files of the form {"servers": {NAME: [tools]}}, separated as in PATH.
@pytest.mark.pure
@pytest.mark.parametrize(
    "path", [None, *filter(None, os.environ.get("MORE_CATALOGUES", "").split(os.pathsep))]
)
def test_a_catalogue_is_valid_for_every_profile(path):
    check_for_every_profile(json.loads(Path(path).read_text())["servers"] if path else {"odd": LISTED})


KEYWORDS = st.sampled_from(
    """type properties items prefixItems required anyOf oneOf allOf not enum const $ref $defs additionalProperties
    pattern maxLength minimum exclusiveMinimum description default nullable patternProperties a b[0]""".split()
)
LEAVES = st.sampled_from(
    [
        "object",
        "array",
        "string",
        "null",
        "a",
        "#",
        "#/$defs/a",
        "#/properties/a",
        "(",
        1,
        -1,
        True,
        False,
        None,
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.pure
@settings(max_examples=150)
@given(st.dictionaries(KEYWORDS, SCHEMAS, max_size=3), st.dictionaries(KEYWORDS, SCHEMAS, max_size=3))
def test_any_schema_comes_out_valid_for_every_profile(root, inner):
    check_for_every_profile({"s": [{"name": "t", "inputSchema": takes(a=inner) | root}]})
