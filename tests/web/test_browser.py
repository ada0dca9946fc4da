"""The console in Chromium. A script error or Content-Security-Policy violation fails the test."""

import math
import re

from playwright.sync_api import expect
from pydantic import SecretStr

from monitor.calibration import review
from monitor.calibration.core.correction import MIN_LABEL_COUNT
from monitor.domain.durations import DAY, HOUR
from monitor.domain.verdict import ProviderConfigurationError
from monitor.storage import judge_status
from tests.support.pipeline import START_TIME
from tests.web import factories
from tests.web.browser import press_and_navigate


def get_reviewed_session_id(page):
    return int(re.search(r"\d+", page.get_attribute("[data-review]", "action"))[0])


def test_navigation_from_drop_to_sessions_to_review_to_corrected_rate(
    page, app_context, client, regression_sessions
):
    project = factories.store_sessions(app_context, regression_sessions)
    page.goto(str(client.base_url))
    tile = page.locator(".tile").first
    expect(tile).not_to_contain_text("Corrected")
    drop = page.locator(".finding", has_text=re.compile("Resolution:"))
    expect(drop).to_contain_text(f"release {factories.REGRESSED_RELEASE} explains")

    drop.get_by_role("link", name="Read the sessions").click()
    expect(page.locator(".outcome").first).to_be_visible()
    outcomes = set(page.locator(".outcome .pill:first-child").all_inner_texts())
    assert outcomes == {"Partial", "Unresolved"}
    page.locator(".excerpt a").first.click()
    expect(page.locator(".cited pre")).to_be_visible()
    expect(page.locator("#m2 pre")).to_be_hidden()

    # The labels agree with the judge only where its resolution is `confirmed`.
    confirmed_ids = {
        session.id
        for session in regression_sessions
        if session.signals["resolution"] == "confirmed"
    }
    for _ in range(MIN_LABEL_COUNT - 2):
        session_id = review.claim_next_case(app_context, project, -math.inf).session_id
        outcome = "confirmed" if session_id in confirmed_ids else "unresolved"
        review.submit_label(app_context, project, session_id, 1, {"resolution": outcome})
    with page.expect_navigation():
        page.get_by_role("link", name="Review", exact=True).click()
    # The link keeps the drop's period, which may contain too few of the labels.
    with page.expect_navigation():
        page.get_by_role("link", name="7d").click()
    for _ in range(2):
        expect(page.get_by_text("more for a first corrected rate")).to_be_visible()
        press_and_navigate(
            page, "1" if get_reviewed_session_id(page) in confirmed_ids else "4", "Enter"
        )
    page.get_by_role("link", name="See the corrected rates").click()
    expect(page.locator(".corrected tbody tr").first).to_contain_text(f"{MIN_LABEL_COUNT} labels")

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="7d").click()
    expect(tile).to_contain_text("Corrected")
    rates = client.get("/api/overview").json()
    corrected = rates["corrected"]["resolution"]["value"]
    assert corrected < rates["resolution"]["value"]
    expect(tile.locator(".correction b")).to_have_text(f"{corrected:.1%}")


def test_filter_form_preserves_url_parameters(page, populated_client):
    page.goto(f"{populated_client.base_url}sessions?since=3d&until=1h&tone=2,3&segment=team=it")
    page.get_by_label("Resolution").select_option("partial")
    page.get_by_role("searchbox").fill("printer")
    press_and_navigate(page, "Enter")
    assert set(page.url.partition("?")[2].split("&")) == {
        *("project=support", "q=printer", "since=3d", "until=1h"),
        *("resolution=partial", "tone=2%2C3", "segment=team%3Dit"),
    }
    page.go_back()
    expect(page.get_by_label("Resolution")).to_have_value("")


def test_sign_in_returns_to_requested_url_and_sign_out_revokes_cookie(page, sqlite_url):
    with (
        factories.open_app_context(sqlite_url, web_token=SecretStr("secret")) as app_context,
        factories.open_console_client(app_context) as client,
    ):
        messages = {1: factories.build_messages("Is my printer broken?")}
        factories.store_sessions(app_context, [factories.build_session(1)], messages)
        url = f"{client.base_url}sessions?q=broken?#main"
        page.goto(url)
        for token in ("wrong", "secret"):
            page.get_by_label("Token").fill(token)
            press_and_navigate(page, "Enter")
        assert page.url == url

        client.cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}
        assert client.get("/api/sessions").status_code == 200
        with page.expect_navigation():
            page.get_by_role("button", name="Sign out").click()
        assert client.get("/api/sessions").status_code == 401


def test_picked_dates_survive_change_of_page_and_project(page, app_context, client):
    ages = (DAY, 3 * DAY, 5 * DAY)  # 1 March, 27 and 25 February.
    sessions = [factories.build_session(id, age) for id, age in enumerate(ages, 1)]
    factories.store_sessions(app_context, sessions)
    factories.store_sessions(app_context, [], project_name="billing")
    page.goto(f"{client.base_url}?project=support")
    page.get_by_text("Dates").click()
    page.get_by_label("First day").fill("2026-02-26")
    page.get_by_label("Last day").fill("2026-02-27")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator(".heading")).to_contain_text("1 session (26 Feb")
    page.get_by_role("link", name="Breakdown", exact=True).click()
    page.wait_for_url("**/breakdown?*")
    page.locator(".project-switcher summary").click()
    page.get_by_role("link", name="billing").click()
    page.wait_for_url("**/breakdown?project=billing*")
    expect(page.locator(".period summary")).to_have_text("26 Feb 2026 to 27 Feb 2026")


def test_first_screen_has_status_rates_and_priorities(
    page, app_context, client, regression_sessions
):
    queued_sessions = [
        factories.build_session(id, HOUR, state="due", signals=None, priority=START_TIME)
        for id in range(2000, 2120)
    ]
    factories.store_sessions(app_context, [*regression_sessions, *queued_sessions])
    with app_context.db.begin_write() as tx:
        error = ProviderConfigurationError("quota", "The quota is used up.")
        judge_status.record_provider_error(tx, error, START_TIME - HOUR)
    factories.update_project_columns(
        app_context, live_from=START_TIME - DAY, read_until=START_TIME, floors={"resolution": 0.9}
    )
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(str(client.base_url))
    expect(page.locator(".status")).to_contain_text("120 sessions waiting")
    expect(page.get_by_text("The quota is used up.")).to_be_in_viewport(ratio=1)
    for selector in (".status", ".tiles", ".priorities"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    assert all(url.startswith(str(client.base_url)) for url in requested_urls)


def test_phone_shows_chart_value_on_first_tap_and_keeps_segment_names(phone_page, populated_client):
    phone_page.goto(str(populated_client.base_url))
    point = phone_page.locator(".chart a").nth(3)
    point.tap()
    expect(phone_page.locator(".tooltip")).to_be_visible()
    expect(phone_page.locator(".tooltip")).to_contain_text("sessions from")

    phone_page.locator(".segments td:last-child").first.scroll_into_view_if_needed()
    expect(phone_page.locator(".segments th[scope=row]").first).to_be_in_viewport(ratio=0.9)
    point.tap()
    phone_page.wait_for_url("**/sessions?*")
