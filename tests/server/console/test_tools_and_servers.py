"""The Tools and Servers views keep up with the bridge and with their user, in Chromium."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import support
from support.console import console_api, open_tool, unfold
from support.programs import free_port, is_listening, require
from support.rig import Rig
from support.rig_server import READ, tool
from support.sidecar import Sidecar, eventually

ORDER = {
    "type": "object",
    "required": ["item"],
    "properties": {
        "item": {"type": "string"},
        "count": {"type": "integer", "default": 3, "minimum": 1},
        "address": {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}},
    },
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    listed = [tool("order", "Order an item.", READ) | {"inputSchema": ORDER}]
    listed += [tool(f"get_value_{n}", "Get a value.", READ) for n in range(60)]
    return Rig(tmp_path_factory.mktemp("shop"), "shop", tools=listed)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, shared_rig, shop):
    config = {"mcpServers": {"shop": shop.entry, "rig": shared_rig.entry}, "selection": {"model": False}}
    with Sidecar(tmp_path_factory.mktemp("views"), config | {"policy": {"deny": ["rig__get"]}}) as running:
        yield running


def test_a_reload_shows_in_the_open_tool_and_a_refused_config_everywhere(start, rig, page, visit):
    bridge = start({"rig": rig.entry})
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__delete")
    expect(panel).to_contain_text("Held for approval")
    bridge.reconfigure(bridge.config | {"policy": {"allow": ["rig__delete"]}})
    expect(panel).to_contain_text("Runs without asking")
    expect(page.locator("#row-rig__delete")).not_to_contain_text("asks")
    bridge.reconfigure(bridge.config | {"policy": {"alow": []}})
    expect(page.get_by_role("alert")).to_contain_text("alow")
    bridge.reconfigure(bridge.config)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_form_sends_what_it_shows_and_marks_what_is_wrong(bridge, shop, page, visit):
    visit(bridge, "Tools")
    panel = open_tool(page, "shop__order")
    expect(panel).to_contain_text("Keys: city (string, required)")
    panel.get_by_label("count").fill("0")
    page.keyboard.press("Enter")
    expect(panel.locator("[aria-invalid=true]")).to_have_count(2)
    expect(panel.locator(".fault")).to_contain_text(["required", "minimum"])
    panel.get_by_label("count").fill("")
    panel.get_by_label("item").fill("pen")
    page.keyboard.press("Enter")
    assert eventually(lambda: shop.ran("order")) == [{"item": "pen", "count": 3}]


def test_edits_outlast_the_form_and_a_click_on_the_open_tool(bridge, page, visit):
    visit(bridge, "Tools")
    panel = open_tool(page, "shop__order")
    panel.get_by_role("button", name="Edit as JSON").click()
    panel.get_by_label("Arguments as JSON").fill('{"item": "ink", "extra": 1}')
    panel.get_by_role("button", name="Use the form").click()
    expect(page.locator(".toasts")).to_contain_text("no field for extra")
    panel.get_by_label("Arguments as JSON").fill('{"item": "ink", "count": 9007199254740993}')
    panel.get_by_role("button", name="Use the form").click()
    page.locator("#row-shop__order").click()
    expect(panel).to_be_focused()
    expect(panel.get_by_label("item")).to_have_value("ink")
    expect(panel.get_by_label("count")).to_have_value("9007199254740993")


def test_an_approved_calls_outcome_outlasts_its_panel_and_the_focus_stays_near(bridge, page, visit, rig):
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__delete")
    panel.get_by_label("key").fill("a")
    panel.get_by_label("seconds").fill("1")
    page.keyboard.press("Enter")
    panel.get_by_role("button", name="Cancel").click()
    expect(panel.get_by_role("button", name="Run")).to_be_focused()
    page.keyboard.press("2")
    page.keyboard.press("Enter")
    panel.get_by_role("button", name="Approve and run").click()
    open_tool(page, "rig__now")
    expect(open_tool(page, "rig__delete").locator("#result")).to_contain_text("deleted a")


def test_a_long_result_can_be_read_to_its_end(bridge, page, visit):
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__repeat")
    for label, text in {"text": "word ", "times": "12000", "then": "The end."}.items():
        panel.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    panel.get_by_role("button", name="Read on").click()
    expect(panel.locator("#result")).to_contain_text("The end.")


def test_an_exact_name_comes_first_and_a_servers_tools_are_all_ranked(bridge):
    assert console_api(bridge, "tools", query="rig__get").json()["tools"][0]["name"] == "rig__get"
    found = console_api(bridge, "tools", query="get a value", server="rig").json()["tools"]
    assert "rig__put" in [each["name"] for each in found if "score" in each]


def test_back_closes_a_tool_on_a_narrow_window_and_sign_out_shuts_the_console(bridge, page, visit):
    page.set_viewport_size({"width": 400, "height": 700})
    visit(bridge, "Tools")
    expect(open_tool(page, "rig__now")).to_be_visible()
    page.go_back()
    expect(page.locator("#row-rig__now")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Link or token")).to_be_visible()


def test_a_restart_leaves_a_healthy_row_where_and_as_it_was(start, rig, page, visit):
    slow = {
        "command": "sh",
        "args": ["-c", 'sleep 2; exec "$@"', "sh", rig.entry["command"], *rig.entry["args"]],
    }
    visit(start({"first": rig.entry, "slow": slow}), "Servers")
    restart = page.get_by_role("button", name="Restart slow")
    restart.click()
    row = page.get_by_role("article", name="slow")
    expect(row).to_contain_text("starting")
    assert (page.locator("main h2").all_inner_texts(), row.locator(".bad").count()) == (["first", "slow"], 0)
    expect(page.get_by_role("status")).to_have_text("slow has restarted.")
    expect(restart).to_be_focused()


def test_a_crash_is_previewed_by_its_cause_without_colour_codes(tmp_path, page, visit):
    node = require(shutil.which("node"), "nodejs")
    servers = {
        "node": {"command": node, "args": ["-e", "console.error('\\x1b[31mred\\x1b[0m'); require('absent')"]},
        "python": {"command": sys.executable, "args": ["-c", "import absent"]},
    }
    with Sidecar(tmp_path, {"mcpServers": servers, "selection": {"model": False}}) as bridge:
        visit(bridge, "Servers")
        expect(page.locator(".server .note.bad")).to_have_count(2)
    previews = page.locator(".stderr summary .name")
    expect(previews).to_have_text(
        ["Error: Cannot find module 'absent'", "ModuleNotFoundError: No module named 'absent'"]
    )
    tail = unfold(page.get_by_role("article", name="node").locator("details")).locator("pre")
    expect(tail).to_contain_text("red\n")
    assert "[31m" not in tail.inner_text()


def test_the_tools_of_a_remote_server_that_has_gone_say_so(start, page, visit):
    port, script = free_port(), Path(support.__file__).with_name("sdk_server.py")
    with subprocess.Popen([sys.executable, script, "streamable-http", str(port)]) as remote:
        try:
            eventually(lambda: is_listening(port))
            visit(start({"far": {"url": f"http://127.0.0.1:{port}/mcp"}}), "Tools")
            panel = open_tool(page, "far__double")
        finally:
            remote.kill()
    panel.get_by_label("n", exact=True).fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#row-far__double")).to_contain_text("server down")
    expect(panel).to_contain_text("Its server, far, is down")
