"""The ranking learns which tools served which requests."""

import pytest

from support.issuer import Issuer, bearer
from support.mcp_clients import HttpClient
from support.model import call, calls
from support.office import TOOLS, arguments_for, listed_in, ranked, select
from support.sidecar import eventually, toolbridge

# Nothing in this tool's text leads here.
JARGON, ALIKE = "Time for the quarterly zorblax ritual", "It is time for our zorblax ritual"
TOOL = "stock__weigh_rivet"
KEYS = {"one": {"key": "key-one"}, "two": {"key": "key-two"}}


@pytest.fixture
def learner(start, office_servers, model_files):
    def learner(selection=None, **sections):
        return start(office_servers, selection=selection or {}, **sections)

    return learner


def use(bridge, model, request=JARGON, name=TOOL, arguments=None, **headers):
    model.script(
        calls(call("call_tool", {"name": name, "arguments": arguments or arguments_for(name)})), "Done."
    )
    messages = [{"role": "user", "content": request}]
    bridge.client.chat.completions.create(model="m", messages=messages, extra_headers=headers)


def is_offered(bridge, request=ALIKE, name=TOOL, headers=None):
    return name in listed_in(select(bridge, request, headers=headers)["signatures"])


def wait_until_all_is_learned(bridge, model):
    """Examples are added in order, so once a last one shows, so do those before it."""
    request, name = "Commence operation blue heron", "stock__scrap_valve"
    use(bridge, model, request, name)
    eventually(lambda: is_offered(bridge, request, name))


def test_a_tool_is_offered_for_requests_like_one_that_it_served_also_after_a_restart(
    learner, model, tmp_path
):
    bridge = learner()
    assert not is_offered(bridge)
    use(bridge, model)
    eventually(lambda: is_offered(bridge))
    assert not is_offered(bridge, "Lock the door")
    bridge.stop()
    again = learner()
    eventually(lambda: is_offered(again))
    again.reconfigure(again.config | {"policy": {"deny": [TOOL]}})
    assert TOOL not in ranked(again, JARGON, limit=100)


def test_a_call_in_a_script_teaches_too(learner, model):
    bridge = learner()
    model.script(calls(call("run_script", {"code": f"{TOOL}(code='x')"})), "Done.")
    bridge.client.chat.completions.create(model="m", messages=[{"role": "user", "content": JARGON}])
    eventually(lambda: is_offered(bridge))


def test_a_call_that_failed_teaches_nothing(learner, model):
    bridge = learner()
    use(bridge, model, arguments={"wrong": 1})
    wait_until_all_is_learned(bridge, model)
    assert not is_offered(bridge)


def test_each_key_learns_apart(learner, model):
    bridge = learner(keys=KEYS, key="key-one")
    use(bridge, model, **{"X-Toolbridge-User": "ann"})
    eventually(lambda: is_offered(bridge, headers={"X-Toolbridge-User": "bob"}))
    assert not is_offered(bridge, headers={"Authorization": "Bearer key-two"})


def test_users_learn_together_by_the_configs_groups_and_from_an_ides_search(learner):
    with Issuer() as issuer:
        groups = {name: {"tools": ["*"]} for name in ("stores", "sales")}
        bridge = learner(auth=issuer.auth, groups=groups)
        ann, bob, eve = (
            bearer(issuer.token(*names))
            for names in (("ann", "stores", "choir"), ("bob", "stores", "chess"), ("eve", "sales", "choir"))
        )
        assert not is_offered(bridge, headers=bob)
        (ide := HttpClient(bridge, **ann)).greet()
        ide.call("search_tools", query=f"{JARGON} weigh rivet")
        assert not ide.call("call_tool", name=TOOL, arguments=arguments_for(TOOL)).get("isError")
        eventually(lambda: is_offered(bridge, headers=bob))
        assert not is_offered(bridge, headers=eve)


def test_forget_takes_one_users_examples(learner, model, tmp_path):
    bridge = learner()
    use(bridge, model, **{"X-Toolbridge-User": "ann"})
    wait_until_all_is_learned(bridge, model)
    assert is_offered(bridge)
    bridge.stop()
    assert toolbridge("forget", "--user", "ann", folder=tmp_path).returncode == 0
    again = learner()
    eventually(lambda: is_offered(again, "Commence operation blue heron", "stock__scrap_valve"))
    assert not is_offered(again)


def test_it_can_be_switched_off(learner, model):
    bridge = learner({"learn": False})
    use(bridge, model)
    bridge.stop()
    assert not is_offered(learner())


def test_tools_that_nobody_has_used_keep_their_first_places(learner, model):
    bridge = learner()
    unused = [name for name in TOOLS if name.startswith("stock__order_")]
    requests = [f"Order a {name.rpartition('_')[2]}" for name in unused]
    before = [ranked(bridge, request, limit=1) for request in requests]
    for request, name in zip(requests, unused, strict=True):
        use(bridge, model, request, name.replace("order", "count"))
    wait_until_all_is_learned(bridge, model)
    assert [ranked(bridge, request, limit=1) for request in requests] == before == [[name] for name in unused]
