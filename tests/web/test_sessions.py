"""Thread ids in the search box, and paging in the API."""

from monitor.domain.durations import HOUR
from tests.support.pipeline import START_TIME
from tests.web.factories import build_messages, build_session, extract_links, store_sessions

THREAD_ID = "9f3c1b7e-52aa-4d10-8c33-0123456789ab"


def test_search_opens_or_suggests_a_thread(app_context, client):
    sessions = [build_session(1, thread_id=THREAD_ID), build_session(2, thread_id="printer")]
    store_sessions(app_context, sessions)
    store_sessions(app_context, [build_session(3, thread_id="invoice-77")], project_name="billing")

    def get_page(text):
        return client.get("/sessions", params={"project": "support", "q": text})

    assert get_page(f" {THREAD_ID} ").headers["location"] == "/sessions/1"
    for text in (THREAD_ID.upper(), "9f3c1", "9f3c1b7e-5", "0123456789ab"):
        assert ("/sessions/1", THREAD_ID) in extract_links(get_page(text)), text
    assert "in the project <b>billing</b>" in get_page("invoice-77").text
    page = get_page("printer")
    assert ("/sessions/2", "printer") in extract_links(page) and "2 matching sessions" in page.text
    assert "redacted before they are stored" in get_page("pat@example.com").text


def test_matched_words_are_escaped(app_context, client):
    store_sessions(app_context, [build_session(1)], {1: build_messages("<i>Zeppelin</i>")})
    assert "&lt;i&gt;<mark>Zeppelin</mark>&lt;/i&gt;" in client.get("/sessions?q=zeppelin").text


def test_api_pages_keep_the_period_of_the_first_page(app_context, client, monkeypatch):
    ages = (-HOUR, 60, HOUR - 1)
    store_sessions(app_context, [build_session(id, age) for id, age in enumerate(ages, 1)])
    body = client.get("/api/sessions?since=1h&limit=2").json()
    monkeypatch.setattr(app_context.db, "_clock", lambda: START_TIME + 2 * HOUR)
    store_sessions(app_context, [build_session(4, -1.5 * HOUR)])
    next_body = client.get(body["next"]).json()
    assert [session["id"] for session in body["sessions"] + next_body["sessions"]] == [1, 2, 3]
    assert (body["total"], next_body["total"], next_body["next"]) == (3, 3, None)
    assert client.get("/api/sessions?before=1_2~x").status_code == 400


def test_api_errors_are_json_with_a_fix(populated_client):
    assert len(populated_client.get("/api/sessions?limit=").json()["sessions"]) == 50
    url = "/api/sessions/1/labels"
    response = populated_client.post(url, content=b'{"revision": 1, "signals": {"tone": 1}}')
    assert "Content-Type" in response.json()["error"]
    response = populated_client.post(url, json={"note": "x" * 70_000})
    assert response.status_code == 413 and response.json()["error"]
