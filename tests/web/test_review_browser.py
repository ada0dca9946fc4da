"""The review queue in Chromium, with one and with two reviewers."""

import re

import pytest
from playwright.sync_api import expect

from monitor.calibration import review
from monitor.context import AppContext
from monitor.domain.durations import HOUR, MINUTE
from monitor.privacy.erasure import erase_threads
from monitor.storage.database import Database
from monitor.web.server import serve_console
from tests.support.pipeline import START_TIME
from tests.web import factories
from tests.web.browser import press_and_navigate


class ReviewConsole:
    """A console over eight sessions, on a clock that the test sets through `now`."""

    def __init__(self, settings):
        self.now = START_TIME
        self.context = AppContext(settings, Database(settings.database_url, clock=lambda: self.now))
        factories.store_sessions(self.context, [factories.build_session(id) for id in range(1, 9)])
        self.url = ""

    def open_queue(self, page):
        page.goto(f"{self.url}review")
        return get_session_id(page)

    def list_answers(self, session_id):
        """Return (is drawn, resolution) for each label of the session."""
        labels = review.list_session_labels(self.context, session_id)
        return [(label.drawn, label.signals.get("resolution")) for label in labels]


@pytest.fixture
def console(app_context):
    console = ReviewConsole(app_context.settings)
    with console.context, serve_console(console.context) as console.url:
        yield console


def get_session_id(page):
    return int(re.search(r"\d+", page.get_attribute("[data-review]", "action"))[0])


def enter_name(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Your name").blur()


def test_fresh_browsers_never_share_a_case_without_a_name_or_with_the_same(
    console, page, second_page
):
    session_ids = {tab: console.open_queue(tab) for tab in (page, second_page)}
    expected_answers = {}
    for name in ("", "👩‍💻 QA"):
        for tab, key, resolution in ((page, "1", "confirmed"), (second_page, "4", "unresolved")):
            expected_answers[session_ids[tab]] = [(True, resolution)]
            enter_name(tab, name)
            press_and_navigate(tab, key, "Enter")
            expect(tab.get_by_role("status")).to_have_text("Saved.")
            session_ids[tab] = get_session_id(tab)
    assert len({*expected_answers, *session_ids.values()}) == 6
    assert {id: console.list_answers(id) for id in expected_answers} == expected_answers
    expect(page.get_by_label("Your name")).to_have_value("👩‍💻 QA")


def test_reviewer_cannot_open_skip_or_replace_the_label_of_another(console, page, second_page):
    session_id = console.open_queue(page)
    stale_form = page.locator("[data-review]").get_attribute("action")
    console.now += HOUR
    assert console.open_queue(second_page) == session_id
    second_page.get_by_label("Note").fill("Private note")
    enter_name(second_page, "A")
    press_and_navigate(second_page, "1", "Enter")

    response = page.request.post(console.url + stale_form[1:], form={"revision": 1, "skip": "true"})
    assert "Not skipped" in response.text() and "data-review" in response.text()
    enter_name(page, "A")
    press_and_navigate(page, "4", "Enter")
    expect(page.get_by_role("status")).to_contain_text("The earlier answer stands")
    assert console.list_answers(session_id) == [(True, "confirmed"), (False, "unresolved")]
    page.goto(f"{console.url}review/{session_id}")
    assert "Private note" not in page.content()
    expect(page.get_by_role("link", name="Go to the next case")).to_be_visible()


def test_label_is_editable_under_a_new_name_until_the_page_says_it_is_too_late(console, page):
    session_id = console.open_queue(page)
    enter_name(page, "QA")
    press_and_navigate(page, "1", "Enter")
    press_and_navigate(page, "b")
    enter_name(page, "QA 2")
    press_and_navigate(page, "3", "Enter")
    assert console.list_answers(session_id) == [(True, "partial")]

    console.now += 11 * MINUTE
    press_and_navigate(page, "b")
    expect(page.get_by_text("It is too late to change it")).to_be_visible()
    press_and_navigate(page, "s", "4", "Enter")
    expect(page.get_by_role("status")).to_contain_text("saved as a separate label")
    assert console.list_answers(session_id) == [(True, "partial"), (False, "unresolved")]


def test_errors_keep_the_form_or_continue_with_the_queue(console, page):
    session_id = console.open_queue(page)
    enter_name(page, "Q\u202eA")
    press_and_navigate(page, "4", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not saved: labeller must be")
    expect(page.locator(":checked")).to_have_value("unresolved")

    erase_threads(console.context, f"thread-{session_id}")
    press_and_navigate(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not saved: the thread")
    session_id = get_session_id(page)

    page.goto(f"{console.url}sessions/{session_id}")
    page.get_by_text("Add your label").click()
    page.get_by_label("Note").fill("Kept")
    press_and_navigate(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("needs an answer")
    page.get_by_label("Partial").check()
    press_and_navigate(page, "Enter")
    [label] = review.list_session_labels(console.context, session_id)
    assert (label.signals, label.note) == ({"resolution": "partial"}, "Kept")


def test_shortcuts_history_and_unsaved_answers(console, page):
    first_id = console.open_queue(page)
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport()
    page.keyboard.type("3j5j1kx")
    page.get_by_label("Note").press_sequentially("1 s")
    press_and_navigate(page, "Enter")
    [label] = review.list_session_labels(console.context, first_id)
    assert (label.signals, label.note) == ({"resolution": "partial", "tone": 5}, "1 s")
    second_id = get_session_id(page)

    page.keyboard.press("2")
    page.go_back()
    expect(page.get_by_role("button", name="Save the change")).to_be_visible()
    assert get_session_id(page) == first_id
    press_and_navigate(page, "Escape")
    assert get_session_id(page) == second_id
    expect(page.locator(":checked")).to_have_value("assumed")

    press_and_navigate(page, "s")
    page.get_by_role("link", name="30d").click()
    expect(page.get_by_role("link", name="Back to it")).to_have_attribute(
        "href", re.compile(f"/review/{second_id}.*since=30d")
    )
    expect(page.locator(":checked")).to_have_count(0)
    assert console.list_answers(second_id) == [(True, None)]
