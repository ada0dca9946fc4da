"""The session list and the page of one session, in Chromium."""

from playwright.sync_api import expect

from monitor.domain.conversation import Message
from monitor.sessions.queries import search
from tests.web.browser import press_and_navigate
from tests.web.factories import build_session, list_session_ids, store_sessions


def test_list_with_two_filters_has_true_count_and_pages(page, populated_client, monkeypatch):
    monkeypatch.setattr(search, "MAX_FAST_SCAN_SIZE", 0)
    url = "/sessions?since=30d&tone=2,3&resolution=confirmed"
    total_count = len(list_session_ids(populated_client, url))
    page.goto(str(populated_client.base_url.join(url)))
    expect(page.get_by_text(f"{total_count} matching sessions")).to_be_visible()
    first_rows = page.locator("tbody tr").all_inner_texts()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text(f"51 to 100 of {total_count} sessions")).to_be_visible()
    page.get_by_role("link", name="Previous").click()
    expect(page.get_by_text(f"1 to 50 of {total_count} sessions")).to_be_visible()
    assert page.locator("tbody tr").all_inner_texts() == first_rows


def test_phone_shows_matched_words_and_then_the_verdict(phone_page, app_context, client):
    messages = [Message("user", "Hi"), Message("user", "My printer is on fire")]
    messages += [Message("assistant", "Please wait. " * 20)] * 30
    messages.append(Message("user", "It is still burning, " * 9 + "like a Zeppelin"))
    store_sessions(app_context, [build_session(1), build_session(2, state="open")], {1: messages})
    phone_page.goto(f"{client.base_url}sessions")
    phone_page.get_by_role("searchbox").fill("zeppelin printer")
    press_and_navigate(phone_page, "Enter")
    expect(phone_page.locator("mark", has_text="Zeppelin")).to_be_in_viewport(ratio=1)
    phone_page.get_by_role("link", name="My printer is on fire").click()
    expect(phone_page.get_by_role("heading", name="Verdict")).to_be_in_viewport()
    phone_page.go_back()
    phone_page.get_by_role("searchbox").fill("thread-1")
    press_and_navigate(phone_page, "Enter")
    assert phone_page.url.endswith("/sessions/1")
