"""A person signs in to the console at the company's issuer, in a browser."""

import pytest
from playwright.sync_api import expect

from support.issuer import Issuer, bearer
from support.model import call
from support.sidecar import Sidecar, eventually


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="module")
def bridge(tmp_path_factory, issuer, shared_rig):
    team = {
        "auth": issuer.auth | {"client_id": "console"},
        "groups": {"ops": {"admin": True}, "staff": {"tools": ["*"]}},
    }
    with Sidecar(
        tmp_path_factory.mktemp("team"),
        {
            "mcpServers": {"rig": shared_rig.entry},
            "policy": {"ask_admin": ["rig__now"]},
            "selection": {"model": False},
        }
        | team,
    ) as running:
        yield running


@pytest.fixture
def page(browser):
    """Unlike the other tests' page, it may go to another origin."""
    with browser.new_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        yield page
    assert faults == []


def test_an_admin_signs_in_stays_in_when_the_token_expires_and_signs_out(bridge, issuer, page):
    issuer.visitor, issuer.lifetime_s = ("ann", "ops"), 5
    page.goto(f"{bridge.url}/#/held")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Held calls")
    issuer.lifetime_s = 600
    assert page.url == f"{bridge.url}/#/held"
    eventually(lambda: page.wait_for_timeout(100) or "refresh_token" in issuer.grants)
    with page.expect_response(lambda response: "/console/api/" in response.url and response.ok):
        expect(page.get_by_role("heading", level=1)).to_have_text("Held calls")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_an_admin_approves_a_call_that_needs_one(bridge, issuer, page):
    def ask_the_time():
        return bridge.run(
            call("rig__now", id="1"), approve=["1"], headers=bearer(issuer.token("bob", "staff"))
        )

    issuer.visitor, issuer.lifetime_s = ("ann", "ops"), 600
    assert ask_the_time() != ["noon"]
    page.goto(f"{bridge.url}/#/held")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("article")).to_contain_text("It needs an admin's approval")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("article")).to_contain_text("when its user approves it too")
    assert ask_the_time() == ["noon"]


def test_somebody_else_is_told_why_not_and_can_try_again(bridge, issuer, page):
    issuer.visitor, issuer.lifetime_s = ("bob", "staff"), 600
    page.goto(bridge.url)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text('bob is in no group with "admin": true')
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    page.get_by_label("Or an admin key or token").fill(issuer.token("ann", "ops"))
    page.get_by_role("button", name="Open").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Activity")


def test_a_code_that_this_tab_did_not_ask_for_is_ignored(bridge, issuer, page):
    issuer.grants.clear()
    page.goto(f"{bridge.url}/?code=theirs&state=theirs")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert issuer.grants == []
