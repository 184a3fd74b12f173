"""The console, in Chromium."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from support.chat import Chat
from support.console import console_link, open_tool, request_row, unfold
from support.model import call, calls
from support.rig import Rig
from support.rig_server import DESTRUCTIVE, READ, tool
from support.sidecar import Sidecar

VIEWS = ["Activity", "Held calls", "Tools", "Servers"]
MARKUP = '<img src=x onerror=alert(1)><b id="injected">bold</b></pre><script>alert(2)</script>'
# One transparent pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYAAAAAYAAjCB0C8AAAAASUVORK5CYII="


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, upstreams, shared_rig):
    folder = tmp_path_factory.mktemp("console")
    hostile = [tool(MARKUP, MARKUP, DESTRUCTIVE, **{MARKUP: "string"})]
    failing = {
        "command": "sh",
        "args": ["-c", 'echo "$0 $TOKEN" >&2; exit 3', MARKUP],
        "env": {"TOKEN": "s3cr3t-value"},
    }
    servers = {
        "rig": shared_rig.entry,
        "odd": Rig(folder, "odd", tools=hostile).entry,
        "failing": failing,
        "typo": {"comand": "x"},
    }
    config = {"mcpServers": servers, "upstreams": upstreams, "selection": {"model": False}}
    with Sidecar(folder, config | {"policy": {"deny": ["rig__crash"]}}) as running:
        yield running
    assert "Traceback" not in running.log


def test_the_page_shows_no_data_until_it_has_the_token(bridge, page):
    page.goto(bridge.url)
    page.get_by_label("Link or token").fill("wrong ключ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That does not open it.")
    page.get_by_label("Link or token").fill(console_link(bridge))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Activity")


def test_the_token_leaves_the_address_and_outlasts_a_reload(bridge, page, visit):
    visit(bridge, "Servers")
    page.go_back()
    assert "token" not in page.url
    page.reload()
    expect(page.get_by_role("navigation")).to_be_visible()


def test_an_admin_key_opens_empty_views_that_say_what_to_do_and_notice_a_lost_bridge(start, page):
    bridge = start({}, env={"TOOLBRIDGE_KEY": "the-admin-key"})
    page.goto(console_link(bridge))
    page.get_by_label("Admin key").fill("the-admin-key")
    page.keyboard.press("Enter")
    advice = [f"{bridge.url}/v1", "policy.allow", "No tools yet", "toolbridge import"]
    for view, words in zip(VIEWS, advice, strict=True):
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.get_by_role("main")).to_contain_text(words)
    bridge.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_turn_is_shown_while_it_runs_and_then_in_full(bridge, page, visit, model):
    release = threading.Event()

    async def when_released(body):
        await asyncio.to_thread(release.wait, 60)
        return "It is forty-two."

    model.script(calls(call("rig__add", {"x": 41})), when_released)
    visit(bridge, "Activity")
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(Chat(bridge.client).say, "What follows 41?")
        row = unfold(request_row(page, "What follows 41?"))
        expect(row.locator("summary").first).to_contain_text("running")
        step = unfold(row.locator("details.call"))
        expect(step.get_by_role("group", name="Arguments")).to_contain_text('"x": 41')
        expect(step.get_by_role("group", name="Result")).to_have_text("42")
        release.set()
        turn.result()
    expect(row).to_contain_text("20 in, 10 out")
    expect(row.locator(".label")).to_have_text(["Selection", "Model, round 1", "rig__add", "Model, round 2"])
    expect(step).to_contain_text("The model had its definition.")
    # The update kept the keyboard where it was.
    expect(step.locator("summary")).to_be_focused()
    unfold(row.locator("details.selection")).get_by_role("link", name="rig__add", exact=True).click()
    expect(page.get_by_role("complementary")).to_contain_text("Add one to a number.")


def test_the_filter_keeps_requests_with_problems(bridge, page, visit):
    bridge.run(call("rig__now"))
    bridge.run(call("rig__add", {"x": "many"}))
    visit(bridge, "Activity")
    expect(request_row(page, "rig__now")).to_be_visible()
    page.get_by_role("button", name="Problems").click()
    expect(request_row(page, "rig__now")).to_be_hidden()
    expect(unfold(request_row(page, "rig__add"))).to_contain_text("invalid")


def test_a_request_is_found_by_the_id_in_its_log_line(bridge, page, visit):
    bridge.run(call("rig__now"), headers={"x-request-id": "Sought-1"})
    bridge.run(call("rig__process"))
    visit(bridge, "Activity")
    page.get_by_label("Find a request").fill("sought-1")
    expect(page.locator(".request .words")).to_have_text(["rig__now"])


def test_a_chats_hold_is_shown_whole_and_can_only_be_denied(bridge, page, visit, model, rig):
    visit(bridge, "Held calls")
    chat = Chat(bridge.client)
    model.script(
        calls(call("rig__delete", {"key": "old\u202e"}), call("rig__now"), call("rig__delete", {"key": "b"}))
    )
    chat.say("Clear out the drafts.")
    card = page.get_by_role("article").filter(has_text="Clear out the drafts.")
    expect(card.get_by_role("group", name="Arguments")).to_contain_text('"key": "old\\u202e"')
    expect(card.get_by_role("group", name="Also held")).to_contain_text('"key": "b"')
    expect(card).to_contain_text("rig__now")
    assert page.title().startswith("(")
    expect(card.get_by_role("button", name="Approve")).to_have_count(0)
    card.get_by_role("button", name="Deny").click()
    expect(card.get_by_role("button")).to_have_count(0)
    chat.say(f"approve {chat.code}")
    assert rig.ran() == []
    expect(card).to_be_hidden()


def test_markup_in_a_name_a_description_a_result_and_stderr_stays_text(bridge, page, visit, model):
    def shows_markup(place):
        expect(place).to_contain_text(MARKUP)
        assert page.locator("#injected, main img, main script").count() == 0

    (name,) = [name for name in bridge.tool_names() if name.startswith("odd")]
    visit(bridge, "Tools")
    panel = open_tool(page, name)
    shows_markup(page.locator(f"#row-{name}"))
    shows_markup(panel.locator(".facts"))
    panel.get_by_label(MARKUP).fill("x")
    panel.get_by_role("button", name="Run").click()
    panel.get_by_role("button", name="Approve and run").click()
    shows_markup(panel.locator("#result"))

    chat = Chat(bridge.client, user=MARKUP)
    model.script(calls(call(name)))
    chat.say(MARKUP)
    visit(bridge, "Held calls")
    shows_markup(page.get_by_role("article", name=name))
    chat.say(f"approve {chat.code}")
    visit(bridge, "Activity")
    # Until its next poll the page lists only other tests' approvals, whose words are the same.
    approval = request_row(page, "approve [code]").filter(has_text=MARKUP)
    shows_markup(unfold(unfold(approval).locator("details.call")))
    shows_markup(request_row(page, "onerror"))
    visit(bridge, "Servers")
    shows_markup(unfold(page.get_by_role("article", name="failing").locator("details")))


def test_the_form_sends_each_argument_as_its_type_and_exactly(bridge, page, visit, rig):
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__echo")
    for label, text in {"n": "9007199254740993", "zip": "01234", "ids": "[1, 2]"}.items():
        panel.get_by_label(label, exact=True).fill(text)
    panel.get_by_label("ok", exact=True).select_option("false")
    panel.get_by_role("button", name="Run").click()
    expect(panel.locator("#result")).to_contain_text("9007199254740993")
    assert rig.ran("echo") == [{"n": 9007199254740993, "ok": False, "ids": [1, 2], "zip": "01234"}]
    panel.get_by_role("button", name="Edit as JSON").click()
    panel.get_by_label("Arguments as JSON").fill('{"n": "many"}')
    panel.get_by_role("button", name="Run").click()
    expect(panel.locator("#result")).to_contain_text("was not run")


def test_an_image_in_a_result_is_shown(bridge, page, visit):
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__reply")
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    panel.get_by_label("result", exact=True).fill(json.dumps({"content": [image]}))
    page.keyboard.press("Enter")
    expect(panel.get_by_role("img")).to_have_js_property("naturalWidth", 1)


def test_the_form_asks_before_a_destructive_call_and_has_no_way_to_a_denied_one(bridge, page, visit, rig):
    visit(bridge, "Tools")
    panel = open_tool(page, "rig__delete")
    panel.get_by_label("key").fill("a")
    page.keyboard.press("Enter")
    expect(panel.get_by_role("alert")).to_contain_text('"key": "a"')
    panel.get_by_label("key").fill("b")
    expect(panel.get_by_role("alert")).to_be_hidden()
    assert rig.ran() == []
    panel = open_tool(page, "rig__crash")
    expect(panel).to_contain_text("policy.deny")
    expect(panel.get_by_role("button", name="Run")).to_be_hidden()


def test_servers_show_their_state_and_restart(bridge, page, visit):
    def pid():
        return json.loads(bridge.run(call("rig__process"))[0])["pid"]

    before = pid()
    visit(bridge, "Servers")
    expect(page.get_by_role("heading", level=2)).to_have_text(["typo", "failing", "rig", "odd"])
    expect(page.get_by_role("article", name="rig")).to_contain_text("11 tools")
    expect(page.get_by_role("article", name="typo")).to_contain_text("misconfigured")
    expect(page.get_by_role("article", name="failing")).to_contain_text("***")
    assert "s3cr3t" not in page.content()
    page.get_by_role("button", name="Restart rig").click()
    expect(page.get_by_role("status")).to_have_text("rig has restarted.")
    assert pid() != before


def test_the_keyboard_alone_finds_and_calls_a_tool(bridge, page, visit):
    visit(bridge, "Activity")
    page.keyboard.press("4")
    expect(page.get_by_role("heading", name="Servers")).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("tell the time")
    expect(page.locator("button.tool").first).to_contain_text("rig__now")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("complementary")).to_be_focused()
    for _ in range(10):
        if page.locator(":focus").inner_text() != "Run":
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("noon")
    page.keyboard.press("Escape")
    expect(page.locator("#row-rig__now")).to_be_focused()


def test_no_view_is_wider_than_a_phone(bridge, page, visit, model):
    model.script(calls(call("rig__delete", {"key": "k" * 300})))
    Chat(bridge.client).say("w" * 300)
    page.set_viewport_size({"width": 340, "height": 700})
    for view, content in zip(VIEWS, [".request", ".hold", ".tool", ".server"], strict=True):
        visit(bridge, view)
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, view


def test_the_theme_follows_the_system_until_it_is_switched(bridge, page, visit):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    visit(bridge, "Tools")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.get_by_role("navigation")).to_be_visible()
    assert not is_dark()


def test_3000_tools_come_a_page_at_a_time_with_tiers_and_a_chart(start, tmp_path, page, visit, model):
    listed = [tool(f"get_item_{n}", f"Read item number {n} of the stock.", READ) for n in range(2998)]
    listed.append(tool("wordy", "Say much. " * 50, READ))
    listed.append(tool("forecast", "Forecast the weather for a city.", READ, city="string"))
    bridge = start({"big": Rig(tmp_path, "big", tools=listed).entry})
    visit(bridge, "Tools")
    rows = page.locator("button.tool")
    expect(rows).to_have_count(100)
    page.get_by_role("button", name="Show more (2,900 left)").click()
    expect(rows).to_have_count(300)
    page.get_by_role("button", name="Costliest first").click()
    expect(rows.first).to_contain_text("big__wordy")
    page.get_by_role("searchbox").fill("weather in Oslo")
    expect(rows.first.locator(".tier")).to_have_text("signature")
    body = {"messages": [{"role": "user", "content": "weather in Oslo"}]}
    best = bridge.http.post("/v1/tools/select", json=body).json()["ranking"][0]
    expect(rows.first).to_contain_text(best["name"])
    expect(rows.first.locator(".score")).to_have_text(f"{best['score']:.2f}")

    chat = Chat(bridge.client)
    for words in ("Hello.", "Will it rain? Get the forecast."):
        chat.say(words)
    model.script(calls(call("big__forecast")), calls(call("big__wordy")))
    chat.say("Thanks!")
    visit(bridge, "Activity")
    chart = page.get_by_role("region", name="Tokens billed for tools")
    expect(chart.get_by_role("heading")).to_contain_text("estimate")
    billed, everything = (
        chart.locator(f".bars .{kind}").last.bounding_box() for kind in ("billed", "everything")
    )
    assert billed["height"] < everything["height"] / 5
    row = request_row(page, "Thanks!")
    unfold(row)
    expect(unfold(row.locator("details.selection"))).to_contain_text("in earlier turnsbig__forecast")
    expect(unfold(row.locator("details.call").first)).to_contain_text("An earlier turn had described it.")
    expect(unfold(row.locator("details.call").last)).to_contain_text("Selection had not offered it.")
