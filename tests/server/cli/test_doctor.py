"""`toolbridge doctor`."""

import json

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from support.model import Raw, call, calls, fails
from support.programs import free_port, redis_server
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import toolbridge
from toolbridge.config import Config
from toolbridge.core.tools import Catalogue
from toolbridge.profiles.providers import profile_for
from toolbridge_server.cli.doctor.catalogue import review

CALLS_THE_TOOL = calls(call("get_weather", {"city": "Paris"}))


class Checkup:
    def __init__(self, done):
        self.code, self.output = done.returncode, done.stdout
        assert done.stderr == ""
        report = json.loads(done.stdout)
        self.findings = report["findings"]
        assert report["ok"] is (self.code == 0)
        assert all(each["fix"] for each in self.findings if each["level"] != "ok")

    def of(self, check):
        return [each for each in self.findings if each["check"] == check]

    def tools(self, check):
        return [sorted(each["tools"]) for each in self.of(check)]


@pytest.fixture
def write(tmp_path):
    def write(servers, **sections):
        config = {"mcpServers": servers, "selection": {"model": False}} | sections
        (tmp_path / "toolbridge.json").write_text(json.dumps(config))

    return write


@pytest.fixture
def doctor(tmp_path, write):
    def doctor(servers, *arguments, **sections):
        write(servers, **sections)
        return Checkup(toolbridge("doctor", "--json", *arguments, folder=tmp_path))

    return doctor


def test_a_new_user_with_no_config_and_no_key_passes_and_is_told_what_is_next(tmp_path):
    done = toolbridge("doctor", folder=tmp_path)
    assert done.returncode == 0
    for words in ("calc is up", "toolbridge import", "OPENAI_API_KEY", "0 failures, 0 warnings"):
        assert words in done.stdout


def test_a_sound_bridge_has_nothing_to_mend_and_no_tool_is_run(doctor, rig, model, upstreams):
    model.script(CALLS_THE_TOOL)
    checkup = doctor({"rig": rig.entry | {"exclude_tools": ["echo", "relist"]}}, upstreams=upstreams)
    assert [each for each in checkup.findings if each["level"] != "ok"] == []
    assert (model.offered(), len(model.requests), rig.ran()) == (["get_weather"], 1, [])
    assert checkup.of("costliest")[0]["tools"][0] == "rig__reply"


def test_a_config_that_does_not_load_is_a_failure_in_json_too(tmp_path):
    (tmp_path / "toolbridge.json").write_text('{"mcpServers": {')
    checkup = Checkup(toolbridge("doctor", "--json", folder=tmp_path))
    assert checkup.code == 1
    assert "toolbridge.json" in checkup.of("config")[0]["message"]


def test_each_server_that_does_not_come_up_is_a_failure_with_its_cause(doctor, tmp_path, rig):
    script = 'echo "bad token $TOKEN" >&2; exit 3'
    servers = {
        "rig": rig.entry,
        "crashing": {"command": "sh", "args": ["-c", script], "env": {"TOKEN": "s3cr3t-value"}},
        "absent": {"command": "no-such-program"},
        "mute": Rig(tmp_path, "mute", "--mute", start_timeout_s=1).entry,
        "remote": {"url": f"http://127.0.0.1:{free_port()}/mcp?key=s3cr3t-value"},
        "typo": {"comand": "x"},
    }
    checkup = doctor(servers, policy={"deny": ["absent__drop"]})
    said = {each["message"].split()[0]: each for each in checkup.of("server")}
    assert (checkup.code, said.pop("rig")["level"]) == (1, "ok")
    causes = {
        "crashing": "bad token ***",
        "absent": "Install it",
        "mute": "start_timeout_s",
        "remote": "cannot be reached",
        "typo": "did you mean",
    }
    for name, cause in causes.items():
        assert said[name]["level"] == "failure" and cause in str(said[name])
    assert "s3cr3t" not in checkup.output
    assert checkup.of("unmatched_rule") == []


def test_a_lazy_server_is_started_although_its_tools_are_remembered(doctor, tmp_path):
    lazy = Rig(tmp_path, "lazy", lazy=True)
    doctor({"lazy": lazy.entry})
    lazy.forget()
    assert doctor({"lazy": lazy.entry}).code == 0
    assert lazy.received("tools/list")


def test_a_redis_that_may_lose_writes_is_a_failure(doctor):
    with redis_server() as url, redis.from_url(url) as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        (finding,) = doctor({}, store=url).of("store")
        assert finding["level"] == "failure"
        assert "appendonly yes" in finding["fix"] and "noeviction" in finding["fix"]
        client.config_set("maxmemory-policy", "noeviction")
        client.config_set("appendonly", "yes")
        assert doctor({}, store=url).of("store")[0]["level"] == "ok"


def test_a_store_that_cannot_be_written_is_a_failure(doctor):
    assert doctor({}, store="toolbridge.json/store.db").of("store")[0]["level"] == "failure"


def test_a_rule_that_matches_nothing_is_found_with_what_was_meant(doctor, rig):
    entry = rig.entry | {"exclude_tools": ["crash"], "tool_descriptions": {"rig__now": "Say the hour."}}
    policy = {"deny": ["delete", "*__drop_*", "rig__crash"], "ask": ["rig__putt", "rig__g*"]}
    fixes = [each["fix"] for each in doctor({"rig": entry}, policy=policy).of("unmatched_rule")]
    assert fixes == [f'Did you mean "{name}"?' for name in ("now", "rig__put", "rig__delete")]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("I cannot call tools.", "--jinja"),
        (fails(400, "m does not support tools"), "--jinja"),
        (fails(401, "Wrong key: provider-key"), "api_key"),
        (fails(404, "No such model."), "name"),
        (fails(429, "No credit."), "credit"),
        (Raw(b"<html>", headers={"content-type": "text/html"}), "/v1"),
    ],
)
def test_an_upstream_that_cannot_call_a_tool_is_a_failure(doctor, model, upstreams, reply, advice):
    model.script(then=reply)
    checkup = doctor({}, upstreams=upstreams)
    (finding,) = checkup.of("upstream")
    assert (checkup.code, finding["level"]) == (1, "failure")
    assert advice in finding["fix"]
    assert "provider-key" not in checkup.output


def test_a_token_from_an_upstreams_header_is_not_quoted(doctor, model):
    model.script(then=fails(401, "Wrong key: s3cr3t-value"))
    main = {"base_url": model.url, "headers": {"Authorization": "Bearer s3cr3t-value"}}
    assert doctor({}, upstreams={"main": main}).of("upstream")[0]["detail"] == "Wrong key: ***"


def test_each_upstream_is_tried_on_a_model_of_its_own(doctor, model, upstreams):
    model.script(then=CALLS_THE_TOOL)
    main = upstreams["main"]
    down = {"base_url": f"http://127.0.0.1:{free_port()}/v1", "models": ["x-*"], "max_retries": 0}
    several = {"named": main | {"models": ["m"]}, "down": down, "rest": main}
    assert [each["level"] for each in doctor({}, upstreams=several).of("upstream")] == ["ok", "failure", "ok"]
    assert sorted(each["model"] for each in model.requests) == ["m", "other"]
    model.script(CALLS_THE_TOOL)
    doctor({}, "--model", "mine", upstreams=upstreams)
    assert doctor({}, "--skip-upstreams", upstreams=several).code == 0
    assert [each["model"] for each in model.requests] == ["mine"]


def test_an_upstream_is_tried_in_its_own_api_on_a_small_chat_model(doctor, provider, other_api):
    names = ["big", "text-embedding-3-small", "old-mini", "new-mini"]
    provider.script(CALLS_THE_TOOL, models=[{"id": name, "created": age} for age, name in enumerate(names)])
    api = other_api["main"]["api"]
    assert f"{api} API, and new-mini called" in doctor({}, upstreams=other_api).of("upstream")[0]["message"]
    assert provider.paths == [f"/v1/{api}"]


def test_a_model_that_gets_its_tools_in_the_prompt_is_a_warning(doctor, model, upstreams):
    written = '<tool_call>{"name": "get_weather", "arguments": {"city": "Paris"}}</tool_call>'
    model.script(fails(400, "m does not support tools"), written)
    (finding,) = doctor({}, upstreams=upstreams).of("upstream")
    assert finding["level"] == "warning" and "in the prompt" in finding["message"]


def test_keywords_are_judged_by_the_profile_of_the_upstream(doctor, tmp_path, upstreams):
    picky = tool("tag", "Label a photo.", READ)
    picky["inputSchema"]["properties"] = {"n": {"type": "integer", "multipleOf": 2, "minimum": 0}}
    servers = {"s": Rig(tmp_path, "s", tools=[picky, tool("plain", "Tell the time.", READ)]).entry}
    both = {"google": upstreams["main"] | {"models": ["gemini-*"]}} | upstreams
    (finding,) = doctor(servers, "--skip-upstreams", upstreams=both).of("schema_keywords")
    assert "google refuses multipleOf in" in finding["message"] and finding["tools"] == ["s__tag"]


def test_a_retired_model_in_the_list_or_a_key_left_to_clients_is_no_failure(doctor, model, upstreams):
    model.script(fails(404, "Retired."), CALLS_THE_TOOL)
    assert "other called a tool" in doctor({}, upstreams=upstreams).of("upstream")[0]["message"]
    model.script(fails(401, "No key."))
    assert doctor({}, upstreams={"main": {"base_url": model.url}}).of("upstream")[0]["level"] == "warning"


def test_look_alikes_and_poor_descriptions_are_found_and_the_entry_can_mend_them(doctor, tmp_path):
    code = [
        tool("search_code", "Search the codebase for a pattern.", READ),
        tool("create_issue", "Create an issue in the tracker.", READ),
        tool("delete_issue", "Delete an issue in the tracker.", READ),
        tool("get_user", "Get a user by id.", READ),
        tool("get_order", "Get an order by id.", READ),
        tool("frob", " ", READ),
        tool("deploy", "Deploy.", READ),
        tool("essay", "Think it all through with great care. " * 60, READ),
        tool("launch", "Fire the rocket.", None),
    ]
    servers = {
        "code": Rig(tmp_path, "code", tools=code).entry,
        "ide": Rig(tmp_path, "ide", tools=[tool("find_in_files", "Find text in files.", READ)]).entry,
    }
    checkup = doctor(servers)
    assert checkup.code == 0
    assert checkup.tools("look_alike") == [["code__search_code", "ide__find_in_files"]]
    assert checkup.tools("missing_description") == [["code__frob"]]
    assert checkup.tools("thin_description") == [["code__deploy"]]
    assert checkup.tools("bloated_description") == [["code__essay"]]
    assert checkup.tools("unannotated") == [["code__launch"]]
    assert "code__launch" not in checkup.of("unannotated")[0]["fix"]
    assert checkup.of("costliest")[0]["tools"][0] == "code__essay"

    worded = {"frob": "Tune the widget.", "deploy": "Ship a release.", "essay": "Reason in steps."}
    servers["code"] |= {"exclude_tools": ["search_code"], "tool_descriptions": worded}
    mended = doctor(servers, "--skip-upstreams", policy={"allow": ["code__launch"]})
    assert {each["level"] for each in mended.findings} == {"ok"}


def test_a_tool_that_gets_many_is_like_one_that_lists_them_and_one_that_gets_one_is_not(doctor, tmp_path):
    crm = [tool("list_users", "List all users.", READ), tool("list_orders", "List all orders.", READ)]
    shop = [tool("get_all_users", "Return every user.", READ), tool("get_order", "Return an order.", READ)]
    servers = {name: Rig(tmp_path, name, tools=own).entry for name, own in (("crm", crm), ("shop", shop))}
    (alike,) = doctor(servers).tools("look_alike")
    assert set(alike) == {"crm__list_users", "shop__get_all_users"}


def test_schemas_that_a_provider_would_refuse_are_named_with_the_place(doctor, tmp_path):
    def having(**properties):
        return {"type": "object", "properties": properties}

    faulty = {
        "root": ({"type": "string"}, "object"),
        "choice": (having() | {"oneOf": [having()]}, "oneOf"),
        "array": (having(outer=having(ids={"anyOf": [{"type": "array"}]})), "ids"),
        "name": (having(**{"filter[a]": {}}), "filter[a]"),
        "invalid": (having(n={"type": "int"}), "properties/n/type"),
        "dangling": (having(n={"$ref": "#/$defs/gone"}), "#/$defs/gone"),
    }
    sound = having(
        oneOf={"$ref": "#/$defs/a"}, b={"type": "array", "items": {}, "default": [{"type": "array"}]}
    )
    every = {name: schema for name, (schema, _) in faulty.items()} | {"sound": sound | {"$defs": {"a": {}}}}
    listed = [tool(name, f"About {name}.", READ) | {"inputSchema": schema} for name, schema in every.items()]
    found = doctor({"s": Rig(tmp_path, "s", tools=listed).entry}).of("schema")
    said = {name.removeprefix("s__"): each["message"] for each in found for name in each["tools"]}
    assert said.keys() == faulty.keys()
    assert all(place in said[name] for name, (_, place) in faulty.items())


def test_the_report_stays_short_for_many_tools_and_keeps_a_server_from_driving_the_terminal(tmp_path, write):
    listed = [tool(f"get_{n}", f"Read gauge g{n}.", READ) for n in range(500)]
    noisy = {"command": "sh", "args": ["-c", r"printf '\033[2J[red]x\n' >&2"]}
    write({name: Rig(tmp_path, name, tools=listed).entry for name in "ab"} | {"noisy": noisy})
    done = toolbridge("doctor", folder=tmp_path)
    assert done.returncode == 1
    assert r"\u001b[2J[red]x" in done.stdout
    assert "490 more of this kind" in done.stdout
    assert len(done.stdout.splitlines()) < 60


WORDS = st.sampled_from(
    "type object array items properties $ref $defs $schema $id # #/$defs/items anyOf enum pattern ( other.json".split()
)
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)
LISTINGS = st.fixed_dictionaries(
    {"name": st.text(min_size=1)},
    optional={"description": st.text() | VALUES, "inputSchema": VALUES, "annotations": VALUES},
)


@pytest.mark.pure
@given(st.lists(LISTINGS, min_size=1, max_size=4))
def test_any_listing_gets_a_review_that_names_its_own_tools(listings):
    tools = Catalogue.build({"a": listings, "b": listings})
    findings = list(review(tools, Config(), {"main": profile_for(like=("gemini",))}, None))
    assert findings[-1].check == "costliest"
    assert all(finding.tools and set(finding.tools) <= set(tools) for finding in findings)
