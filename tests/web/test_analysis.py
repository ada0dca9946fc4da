"""The topics, breakdown and compare pages, and their API routes."""

import re
from urllib.parse import urlsplit

import pytest
import yaml

from monitor.domain.conversation import Message
from monitor.domain.durations import DAY, HOUR
from monitor.evals.suite_files import load_cases
from monitor.storage import sessions as session_queries
from monitor.storage.topics import Topic, insert_topic, update_topic
from monitor.topics.editing import set_session_topics
from tests.web import factories
from tests.web.factories import build_session, extract_links, list_session_ids, store_sessions

MARKUP = '"><b id=untrusted>'
VPN_ID, PRINTER_ID, TINY_ID = 1, 2, 3
#: Sessions 1 to 60 are about the VPN, 61 to 120 about printers, 121 is tiny and 122 has no topic.
#: Even ids have release 2, in which every VPN session fails.
FAILED_VPN_IDS = list(range(2, 61, 2))


def build_topic_session(session_id):
    is_failure = session_id in (*FAILED_VPN_IDS, 61, 62, 121)
    return build_session(
        session_id,
        HOUR + session_id * 60,
        "unresolved" if is_failure else "confirmed",
        metadata={"release": str(2 - session_id % 2)},
        failed_tools=["reset_vpn"] if session_id in FAILED_VPN_IDS else [],
        agent_input_tokens=900,
        agent_output_tokens=100,
        agent_cost_usd=0.02,
    )


def store_topic_sessions(app_context):
    messages = {
        session_id: [Message("user", "Hi"), Message("user", f"VPN error {session_id // 4}")]
        for session_id in range(1, 61)
    }
    project = store_sessions(app_context, map(build_topic_session, range(1, 123)), messages)
    with app_context.db.lock_project(project.id) as (tx, project):
        for name in ("VPN", MARKUP, "Tiny"):
            insert_topic(tx, Topic(0, project.id, name, "user"))
        update_topic(tx, VPN_ID, summary=f"Fails in #2, not #20. {MARKUP}", cited_session_ids=[2])
        stored = session_queries.get_sessions_by_id(tx, range(1, 122)).values()
        set_session_topics(tx, project, [(session, (session.id + 59) // 60) for session in stored])


@pytest.fixture(scope="module")
def topic_client(tmp_path_factory):
    """A client that all tests share, so they must not edit topics."""
    database_url = f"sqlite:///{tmp_path_factory.mktemp('topics') / 'monitor.db'}"
    with factories.open_app_context(database_url, handoff_cost_usd=5.0) as app_context:
        store_topic_sessions(app_context)
        with factories.open_console_client(app_context) as client:
            yield client


def find_link(response, text):
    links = extract_links(response.raise_for_status())
    return next(href for href, link_text in links if link_text == text)


def test_topics_are_in_fix_order_and_link_to_their_sessions(topic_client):
    page = topic_client.get("/topics")
    assert re.findall(r'id="topic-(\d)"', page.text) == ["1", "2", "3"]
    assert "$50.00 in this period" in page.text
    for text in ("Read the unresolved sessions", "reset_vpn", "Tool failure"):
        assert list_session_ids(topic_client, find_link(page, text)) == FAILED_VPN_IDS
    assert [link for link in extract_links(page) if link[1][:1] == "#"] == [("/sessions/2", "#2")]
    assert list_session_ids(topic_client, extract_links(page)[-2][0]) == [122]


def test_overview_shows_first_topic_and_costs(topic_client):
    page = topic_client.get("/")
    assert find_link(page, "VPN").endswith("#topic-1")
    assert "$0.0200" in page.text
    assert f"${0.02 * 122 / 89:.4f}" in page.text


def test_overview_applies_until(topic_client):
    query = "?since=2h&until=90m"
    assert topic_client.get(f"/api/overview{query}").json()["sessions"] == 30
    url = find_link(topic_client.get(f"/{query}"), "30 sessions")
    assert list_session_ids(topic_client, url) == list(range(31, 61))


def test_topics_are_paged_and_an_id_selects_its_page(topic_client, monkeypatch):
    def list_topic_ids(page):
        return re.findall(r'id="topic-(\d)"', page.text)

    monkeypatch.setattr("monitor.web.routes.topics.PAGE_SIZE", 2)
    page = topic_client.get("/topics?topic=3")
    assert list_topic_ids(page) == ["3"] and "3 to 3 of 3 topics" in page.text
    assert list_topic_ids(topic_client.get(find_link(page, "Previous"))) == ["1", "2"]
    page = topic_client.get(find_link(page, "Merge…"))
    assert 'action="/topics/3/merge' in page.text and '<option value="1">' in page.text


def test_topic_is_drafted_as_distinct_valid_cases(topic_client, tmp_path):
    draft = topic_client.get(find_link(topic_client.get("/topics"), "Make test cases"))
    case_file = tmp_path / "cases.yaml"
    case_file.write_text(topic_client.get(draft.url.copy_add_param("download", "true")).text)
    load_cases(case_file)
    cases = yaml.safe_load(case_file.read_text())
    assert [case["turns"][1] for case in cases] == [f"VPN error {index}" for index in range(10)]


def test_session_is_titled_by_request_instead_of_greeting(topic_client):
    assert ">VPN error 2</h1>" in topic_client.get("/sessions/8").text
    assert ("/sessions/8", "VPN error 2") in extract_links(topic_client.get("/sessions"))


def test_forms_and_api_rename_pin_and_merge_topics(app_context, client):
    def list_topics():
        topics = client.get("/api/topics").json()["topics"]
        return [(topic["name"], topic["is_pinned"], topic["sessions"]) for topic in topics]

    store_topic_sessions(app_context)
    response = client.post("/topics/2/rename?since=30d", data={"name": "Printers"})
    assert response.headers["location"] == "/topics?project=support&topic=2&since=30d#topic-2"
    client.post("/topics/2/pin", data={"pinned": "true"})
    assert 'action="/topics/1/merge' in client.get(find_link(client.get("/topics"), "Merge…")).text
    client.post("/topics/3/merge", data={"into": 2})
    assert list_topics() == [("VPN", False, 60), ("Printers", True, 61)]
    for body in ({"name": "Network"}, {"pinned": True}):
        assert client.post("/api/topics/1", json=body).status_code == 204
    client.post("/api/topics/2", json={"merge_into": 1})
    assert list_topics() == [("Network", True, 121)]
    for body in ({}, {"name": " "}, {"name": "A", "pinned": False}, {"merge_into": 1}):
        assert client.post("/api/topics/1", json=body).status_code == 400
    assert client.post(f"/api/topics/{10**30}", json={"name": "A"}).status_code == 404


def test_breakdown_rows_link_to_as_many_sessions_as_they_count(topic_client):
    for query in ("by=topic&by=release", "by=failed_tool&by=failure_reason"):
        page = topic_client.get(f"/breakdown?{query}")
        urls = [href for href, _ in extract_links(page) if "state=counted" in href]
        counts = re.findall(r'"number">(\d+)<small>\d+ judged', page.text)
        assert [len(list_session_ids(topic_client, url)) for url in urls] == list(map(int, counts))
        assert sum(map(int, counts)) == 122
        assert topic_client.get(f"/api/breakdown?{query}").status_code == 200


def test_suggested_comparison_finds_worse_release_and_its_topic(topic_client):
    url = find_link(topic_client.get("/compare"), "release 2 against 1")
    page = topic_client.get(url)
    assert "release=2 is worse in resolution" in page.text
    assert list_session_ids(topic_client, find_link(page, "VPN")) == FAILED_VPN_IDS
    assert "is better in resolution" in topic_client.get(find_link(page, "Swap the sides")).text
    body = topic_client.get(f"/api/compare?{urlsplit(url).query}").json()
    assert body["metrics"]["resolution"]["verdict"] == "worse"


def test_undecided_comparison_gives_required_sessions(populated_client):
    page = populated_client.get("/compare?baseline=team=it&candidate=team=h%26r&until=1d")
    assert "Undecided: no metric" in page.text and "more sessions" in page.text


@pytest.mark.parametrize(
    ("url", "status", "expected_text"),
    [
        ("/compare?baseline=release=1", 400, "both required"),
        ("/compare?baseline=old&candidate=new", 400, "KEY=VALUE"),
        ("/compare?baseline=release=1&candidate=release=9", 404, "release=9"),
        ("/compare?baseline=release=1&candidate=release=2&since=30m", 404, "release=1"),
        ("/breakdown?by=a&by=b&by=c", 400, "at most 2"),
        ("/topics?since=1d&until=2d", 400, "must be later"),
        ("/sessions?topic=VPN", 400, "The Topics page lists the ids"),
    ],
)
def test_invalid_query_gets_an_error(topic_client, url, status, expected_text):
    for response in (topic_client.get(url), topic_client.get(f"/api{url}")):
        assert (response.status_code, expected_text in response.text) == (status, True)


def test_topic_names_and_summaries_are_escaped(topic_client):
    for url in ("/", "/topics", "/breakdown", "/sessions", "/sessions/61", "/topics/2/cases"):
        text = topic_client.get(url).text
        assert "<b id=untrusted" not in text and "&lt;b id=untrusted" in text, url


def test_pages_without_topics_produce_the_reason(app_context, client):
    store_sessions(app_context, [build_session(1, DAY)])
    notice = client.get("/api/topics").json()["notice"]
    assert notice[:10] and all(notice[:10] in client.get(url).text for url in ("/", "/topics"))
    assert client.get("/topics/1/cases").status_code == 404
    assert "No closed sessions" in client.get("/breakdown?since=1h").text
