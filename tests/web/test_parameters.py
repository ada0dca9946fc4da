"""A query parameter is applied or refused, and links keep the period."""

import pytest

from monitor.web.parameters import NAVIGATION_COOKIE_NAME
from tests.support.pipeline import PROJECT
from tests.web.factories import JUDGE, build_session, extract_links, store_sessions

PERIOD_PATHS = (
    *("/", "/projects", "/incidents", "/topics", "/breakdown"),
    *("/compare", "/sessions", "/review", "/calibration"),
)


def get_urls_by_text(response):
    return {text: href for href, text in reversed(extract_links(response.raise_for_status()))}


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("/?segment=team=it", "segment"),
        ("/review?resolution=partial", "resolution"),
        ("/sessions/1?since=1h", "since"),
        ("/api/overview?snce=1h", "snce"),
    ],
)
def test_unsupported_parameter_is_refused(populated_client, url, name):
    response = populated_client.get(url)
    assert response.status_code == 400
    assert "does not support the parameter" in response.text and name in response.text


def test_empty_parameters_are_accepted(populated_client):
    assert populated_client.get("/api/calibration?segment==&until=").status_code == 200
    assert len(populated_client.get("/api/sessions?limit=").json()["sessions"]) == 50


def test_body_without_json_content_type_gets_the_fix(populated_client):
    response = populated_client.post("/api/sessions/1/labels", content='{"revision": 1}')
    assert "Content-Type: application/json" in response.json()["error"]


def test_navigation_and_project_links_keep_period(app_context, client):
    store_sessions(app_context, [build_session(1)])
    store_sessions(app_context, [], project_name="billing")
    urls = get_urls_by_text(client.get(f"/sessions?project={PROJECT}&since=30d&until=1m"))
    assert urls["billing"] == "/sessions?project=billing&since=30d&until=1m"
    assert urls["Review"] == f"/review?project={PROJECT}&since=30d&until=1m"
    for url in urls.values():
        assert not url.startswith("/") or client.get(url).status_code == 200, url


def test_session_page_links_back_to_its_search(populated_client):
    search_url = "/sessions?since=30d&tone=2"
    referrer = str(populated_client.base_url.join(search_url))
    links = extract_links(populated_client.get("/sessions/1", headers={"Referer": referrer}))
    assert (search_url, "Sessions") in links
    assert (f"/?project={PROJECT}&since=30d", "Overview") in links


def test_calibration_tabs_keep_signal(populated_client):
    assert "signal=tone" in get_urls_by_text(populated_client.get("/calibration?signal=tone"))["1h"]


def test_search_for_equals_sign_is_a_filter(populated_client):
    assert "No sessions yet" not in populated_client.get("/sessions?q==").text


@pytest.mark.parametrize("path", PERIOD_PATHS)
def test_page_refuses_invalid_period_and_offers_dates(populated_client, path):
    for query in ("since=soon", "until=soon", "since=1h&until=2h", "since=1h&since=2h"):
        assert populated_client.get(f"{path}?{query}").status_code == 400, query
    html = populated_client.get(f"{path}?since=2026-02-25&until=2026-02-28").text
    assert "25 Feb 2026 to 27 Feb 2026" in html and 'name="last_day" value="2026-02-27"' in html


@pytest.mark.parametrize(
    ("query", "expected_url"),
    [
        ("first_day=2026-02-25&last_day=2026-02-28", "/?since=2026-02-25&until=2026-03-01"),
        ("first_day=&last_day=2026-02-28&next=//example.com", "/?since=all&until=2026-03-01"),
        ("first_day=2026-02-25&next=/topics%3Fpage=2%26by=a", "/topics?by=a&since=2026-02-25"),
    ],
)
def test_picked_days_become_inclusive_period(populated_client, query, expected_url):
    assert populated_client.get(f"/period?{query}").headers["location"] == expected_url


@pytest.mark.parametrize("query", ["first_day=2026-02-25&last_day=2026-02-24", "last_day=31/2"])
def test_invalid_days_are_refused(populated_client, query):
    assert populated_client.get(f"/period?{query}").status_code == 400


def test_until_now_equals_default(populated_client):
    default, explicit = (
        populated_client.get(f"/api/overview{query}") for query in ("", "?until=now")
    )
    assert explicit.json()["sessions"] == default.json()["sessions"]


def test_until_without_since_selects_the_preceding_week(populated_client):
    body = populated_client.get("/api/overview?until=2026-02-20").json()
    assert (body["since"][:10], body["until"][:10]) == ("2026-02-13", "2026-02-20")


def test_project_link_keeps_the_filters_that_the_other_project_has(app_context, client):
    store_sessions(app_context, [build_session(1)])
    app_context.configure_project("billing", {"tone": JUDGE.signals["tone"]})
    for url, expected_query in {
        "/sessions?tone=2&resolution=partial&topic=3&q=a&segment=a=1&segment=b=2": (
            "tone=2&q=a&segment=a=1&segment=b=2"
        ),
        "/breakdown?since=30d&by=team&by=release": "since=30d&by=team&by=release",
        "/calibration?since=1h&signal=resolution": "since=1h",
    }.items():
        link = get_urls_by_text(client.get(f"{url}&project={PROJECT}"))["billing"]
        assert link == f"{url.partition('?')[0]}?project=billing&{expected_query}"
        assert client.get(link).status_code == 200


def test_period_survives_several_pages_without_one(app_context, client):
    store_sessions(app_context, [build_session(1)])
    client.get("/?since=30d&until=1h")
    client.get("/sessions/1")
    overview_url = get_urls_by_text(client.get("/api/docs"))["Overview"]
    assert overview_url == f"/?project={PROJECT}&since=30d&until=1h"
    client.cookies = {NAVIGATION_COOKIE_NAME: "project=deleted"}
    assert get_urls_by_text(client.get("/api/docs"))["Overview"] == "/"


def test_oversized_body_gets_json_error(populated_client):
    response = populated_client.post("/api/sessions/1/labels", json={"note": "x" * 70_000})
    assert (response.status_code, "64 KiB" in response.json()["error"]) == (413, True)
