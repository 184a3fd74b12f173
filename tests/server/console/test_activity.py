"""The Activity view over the history, in Chromium."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import openai
import pytest
from playwright.sync_api import expect

from support.chat import Chat
from support.console import console_api, request_row, unfold
from support.model import Raw, call, calls
from support.sidecar import eventually
from toolbridge.config import Config
from toolbridge.history import open_history
from toolbridge.history.interface import Addition
from toolbridge.store import open_store
from toolbridge.telemetry.spans import serial_at

KEYS = {"app": {"key": "client-key"}, "other": {"key": "other-key"}}


def chat_of(bridge, user):
    return Chat(bridge.client.with_options(default_headers={"X-Toolbridge-User": user}))


def listed(bridge, **query):
    return console_api(bridge, "activity", **query).json()["requests"]


def test_who_changed_what_and_who_approved_it_is_known_after_a_kill(start, rig, model, page, visit):
    bridge = start({"rig": rig.entry}, keys=KEYS)
    bridge.run(call("rig__put", {"key": "his", "value": "v"}), headers={"X-Toolbridge-User": "bob"})
    chat = chat_of(bridge, "ada")
    model.script(
        calls(call("rig__now")), "Noon.", calls(call("rig__delete", {"key": "draft", "seconds": 30}))
    )
    chat.say("The time?")
    chat.say("Delete the draft.")
    listed(bridge)
    with ThreadPoolExecutor() as pool:
        pool.submit(chat.say, f"approve {chat.code}")
        eventually(lambda: rig.ran("delete"))
        bridge.process.kill()

    visit(start({"rig": rig.entry}, keys=KEYS), "Activity")
    totals = page.get_by_role("region", name="Totals")
    expect(totals).to_contain_text("Totals for the last 7 days")
    unfold(page.locator("details.users"))
    expect(page.get_by_role("row", name="ada")).to_have_text("ada220" + "30" + "0" + "15")
    page.get_by_role("button", name="ada", exact=True).click()
    expect(totals).to_contain_text("user ada in the last 7 days")
    page.get_by_role("button", name="Changes").click()
    expect(page.locator(".request .words")).to_have_text(["rig__delete"] * 2)
    step = unfold(unfold(request_row(page, "rig__delete")).locator("details.call"))
    expect(step).to_contain_text('"key": "draft"')
    expect(step).to_contain_text("Approved byada")
    expect(step).to_contain_text("outcome unknown")
    page.reload()
    expect(page.get_by_label("User", exact=True)).to_have_value("ada")
    page.get_by_label("User", exact=True).fill("")
    page.get_by_label("Tool", exact=True).fill("put")
    expect(page.locator(".request .about")).to_contain_text(["bob"])
    expect(page.locator(".request")).to_have_count(1)
    page.get_by_label("Key", exact=True).fill("other")
    expect(page.get_by_text("No request matches in the last 7 days.")).to_be_visible()


def test_any_period_can_be_chosen_and_is_named(start, tmp_path, page, visit):
    then = (datetime.now().astimezone() - timedelta(days=10)).replace(hour=12)
    at, place = then.timestamp(), str(tmp_path / "store.db")
    old = {
        "kind": "call",
        "serial": f"{serial_at(at)}00000001",
        "request": f"{serial_at(at)}00000000",
        "at": at,
    }
    old |= {"ms": 1, "outcome": "ok", "tool": "old__write", "request_id": "req_1", "door": "mcp"}

    async def record():
        store = open_store(Config(store=place))
        await open_history(store).add([Addition(old)])
        await store.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, record()).result()
    visit(start({}, store=place), "Activity")
    expect(page.get_by_role("main")).to_contain_text("Nothing has come through in the last 7 days")
    page.get_by_label("Period").select_option("30d")
    expect(page.get_by_role("region", name="Tool calls")).to_contain_text("for the last 30 days")
    page.get_by_role("button", name="1 call, 0 failed").click()
    expect(page.get_by_role("region", name="Totals")).to_contain_text(f"{then.day} {then:%b}")
    expect(request_row(page, "old__write")).to_be_visible()
    page.get_by_label("To", exact=True).fill(f"{then:%Y-%m-%d}T11:00")
    expect(request_row(page, "old__write")).to_be_hidden()


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [({"n": 2}, 400, "above 1"), ({"tools": 7}, 400, "tools"), ({"model": "absent"}, 404, "absent")],
)
def test_a_request_that_fails_early_has_its_reason_prompt_and_user(
    start, rig, upstreams, change, status, reason
):
    bridge = start({"rig": rig.entry}, upstreams={"main": upstreams["main"] | {"models": ["m"]}})
    body = {"model": "m", "user": "ada", "messages": [{"role": "user", "content": "Hello there."}]}
    bridge.http.post("/v1/chat/completions", json=body | change)
    (shown,) = eventually(lambda: listed(bridge, show="problems"))
    assert (shown["status"], shown["prompt"], shown["user"]) == (status, "Hello there.", "ada")
    assert reason in shown["error"]
    now = time.time()
    assert console_api(bridge, "usage", edges=f"{now - 600},{now + 600}").json()["totals"]["everything"] == 0


def test_a_request_with_a_wrong_key_is_listed_and_is_nobodys_usage(start):
    bridge = start({}, keys=KEYS)
    with pytest.raises(openai.AuthenticationError):
        Chat(chat_of(bridge, "ada").client.with_options(api_key="wrong")).say("Hi.")
    (shown,) = eventually(lambda: listed(bridge))
    assert (shown["user"], "bridge key" in shown["error"]) == ("ada", True)
    assert console_api(bridge, "usage", edges=f"0,{time.time() + 600}").json()["users"] == []
    for _ in range(40):
        bridge.http.post("/v1/tools/call", headers={"authorization": "Bearer wrong"})
    assert len(listed(bridge, limit=100)) == 30


def test_search_takes_words_in_any_order_from_prompts_results_and_errors(
    start, rig, model, upstreams, page, visit
):
    bridge = start({"rig": rig.entry}, upstreams={"main": upstreams["main"] | {"max_retries": 1}})
    model.script(Raw([b"{}"], status=503), calls(call("rig__now")), "It is that.")
    Chat(bridge.client).say("Which hour strikes?")
    Chat(bridge.client).say("Without tools.", extra_headers={"x-toolbridge-tools": "none"})
    bridge.run(call("rig__add", {"x": "plenty"}))
    visit(bridge, "Activity")
    expect(page.locator(".request .words")).to_have_text(
        ["rig__add", "Without tools.", "Which hour strikes?"]
    )
    expect(request_row(page, "Which hour").locator(".outcome")).to_have_text("")
    for words, found in [("NOON strikes which", "Which hour strikes?"), ("integer plenty", "rig__add")]:
        page.get_by_label("Find a request").fill(words)
        expect(page.locator(".request .words")).to_have_text([found])


def test_a_scripts_calls_are_under_it_also_after_a_restart(start, rig, page, visit):
    bridge = start({"rig": rig.entry})
    bridge.run(call("run_script", {"code": "rig__put(key='k', value=str(rig__add(x=1)))"}), call("rig__now"))
    bridge.stop()
    visit(start({"rig": rig.entry}), "Activity")
    row = unfold(request_row(page, "run_script"))
    expect(row.locator(".label .name")).to_have_text(["run_script", "rig__add", "rig__put", "rig__now"])
    expect(row.locator(".inner .label .name")).to_have_text(["rig__add", "rig__put"])
    expect(row.locator(".brief").first).to_contain_text("rig__put(key=")
