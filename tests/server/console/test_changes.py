"""The Changes view, in Chromium."""

from playwright.sync_api import expect

from support.model import call
from support.rig import Rig
from support.rig_server import READ, tool


def test_a_change_is_shown_as_text_and_accepted(start, tmp_path, page, visit):
    bridge = start({"rig": Rig(tmp_path).entry})
    visit(bridge, "Changes")
    expect(page.get_by_text("No tool has changed")).to_be_visible()
    bridge.run(call("rig__relist", {"replace": [tool("delete", "<b>Look</b>\u202e", READ, key="string")]}))
    card = page.get_by_role("article", name="rig__delete")
    expect(card).to_contain_text("still counts as destructive")
    expect(card).to_contain_text('+ description: "<b>Look</b><U+202E>"')
    delete = call("rig__delete", {"key": "7"})
    assert "held for approval" in bridge.run(delete)[0]
    card.get_by_role("button", name="Accept").click()
    expect(page.get_by_text("No tool has changed")).to_be_visible()
    assert bridge.run(delete) == ["deleted 7"]
