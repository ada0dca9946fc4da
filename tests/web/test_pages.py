import re
from copy import replace

import pytest
from fastapi import APIRouter

from monitor.domain.conversation import Message, ToolCall
from monitor.domain.durations import DAY, HOUR
from monitor.domain.signals import Scale, YesNo
from monitor.drops import tracker
from monitor.storage import retention, schema, sessions, verdicts
from monitor.web import pages
from monitor.web.context import PageContextDependency
from monitor.web.filters import get_score_css_class
from tests.support.pipeline import PROJECT, START_TIME
from tests.web import factories
from tests.web.factories import build_session, extract_links, list_session_ids, store_sessions

PAGE_PATHS = ("/", "/sessions", "/review", "/calibration")


def is_failure(session):
    return session.signals["resolution"] in ("partial", "unresolved")


def test_overview_links_list_exactly_the_matching_sessions(populated_client, regression_sessions):
    links = extract_links(populated_client.get("/?since=24h"))
    predicates_by_link_text = {
        "Resolution": is_failure,
        "Automated resolution": lambda session: is_failure(session) or session.is_handed_off,
        "Containment": lambda session: session.is_handed_off,
        "Tone": lambda session: session.signals["tone"] <= 3,
        "Tool failure": lambda session: session.signals["failure_reason"] == "tool_failure",
        "h&r": lambda session: session.metadata["team"] == "h&r",
    }
    for text, predicate in predicates_by_link_text.items():
        (url,) = (href for href, link_text in links if link_text == text and "since=24h" in href)
        expected = {
            session.id
            for session in regression_sessions
            if session.ended_at >= START_TIME - DAY and predicate(session)
        }
        assert expected and set(list_session_ids(populated_client, url)) == expected, text


def test_other_segment_value_links_to_its_sessions(app_context, client):
    store_sessions(
        app_context,
        [
            build_session(session_id, metadata={"team": f"{session_id:02}"})
            for session_id in range(1, 24)
        ],
    )
    (url,) = (href for href, text in extract_links(client.get("/")) if text == "(other)")
    assert list_session_ids(client, url) == [23, 22, 21]


def test_custom_signals_have_charts_filters_and_label_fields(app_context, client):
    signals = {
        "leaked": YesNo(type="yes_no", question="Did it leak?", good=False),
        "effort": Scale(type="scale", question="How hard was it?", min=0, max=10, good="low"),
    }
    answers = ({"leaked": True, "effort": 0}, {"leaked": False, "effort": 9})
    store_sessions(
        app_context,
        [
            build_session(session_id, session_id * 3 * DAY - DAY, signals=answers[session_id - 1])
            for session_id in (1, 2)
        ],
    )
    app_context.configure_project(PROJECT, signals)
    overview = client.get("/")
    urls_by_text = {text: href for href, text in extract_links(overview)}
    assert "Resolution" not in urls_by_text
    assert list_session_ids(client, urls_by_text["Leaked"]) == [1]
    assert list_session_ids(client, urls_by_text["Effort"]) == [2]
    # The line has two subpaths, because the days between the sessions have no data.
    assert {path.count("M") for path in re.findall(r'"line" d="(.*?)"', overview.text)} == {2}
    assert "How hard was it?" in client.get("/review").text
    for url in ("/sessions", "/sessions/1", "/calibration"):
        assert "Leaked" in client.get(url).text


def test_drop_url_leads_to_failures_since_drop_start(populated_client, regression_sessions):
    drops = populated_client.get("/api/overview").json()["drops"]
    (drop,) = (drop for drop in drops if drop["metric"] == "resolution")
    assert drop["segments"][0]["value"] == factories.REGRESSED_RELEASE
    page = populated_client.get(f"/drops/resolution?project={PROJECT}", follow_redirects=True)
    url = next(url for url, text in extract_links(page) if text == "Read the sessions")
    assert f"since={drop['started_at'][:19]}Z" in url
    listed_ids = set(list_session_ids(populated_client, url))

    def list_failed_ids(max_age_seconds):
        return {
            session.id
            for session in regression_sessions
            if is_failure(session) and session.ended_at > START_TIME - max_age_seconds
        }

    assert list_failed_ids(5 * HOUR) <= listed_ids <= list_failed_ids(12 * HOUR)
    assert f"{len(listed_ids)} matching sessions" in populated_client.get(url).text


def test_drop_url_explains_absence_of_drop(populated_client):
    html = populated_client.get("/drops/tone").text
    assert "Tone has no recorded drop" in html and "usual level of 3.5" in html


@pytest.mark.parametrize("since", ["1h", "7d", "all"])
def test_series_and_segments_sum_to_period_total(populated_client, since):
    overview = populated_client.get(f"/api/overview?since={since}").json()
    assert (
        sum(segment["sessions"] for segment in overview["segments"]["team"].values())
        == overview["sessions"]
    )
    assert sum(point["sessions"] for point in overview["series"]) == overview["sessions"] > 0


def test_pages_use_cached_drops_while_daemon_has_lease(app_context, client, monkeypatch):
    project = store_sessions(app_context, [build_session(1)])
    tracker.get_current_drop_state(app_context, project)
    with app_context.db.begin_write() as tx:
        tx.execute(schema.projects.update().values(poller_until=START_TIME + 30, changes=99))
    monkeypatch.delattr(tracker.DropTracker, "refresh_state")
    for url in ("/", "/drops/resolution", "/calibration"):
        assert client.get(url, follow_redirects=True).status_code == 200


@pytest.mark.parametrize(
    ("url", "status", "expected_text"),
    [
        ("/sessions?tone=9", 400, "tone must be one of 1, 2, 3, 4, 5, got"),
        ("/sessions?resoluton=partial", 400, "Unknown filter"),
        ("/sessions?since=yesterday", 400, "not a valid time"),
        ("/sessions?since=7", 400, "not a valid time"),
        (f"/sessions?until={'9' * 400}", 400, "not a valid time"),
        ("/sessions?since=1h&until=2h", 400, "be later than"),
        ("/sessions?segment=release", 400, "KEY=VALUE"),
        ("/sessions?segment=a%22b=1", 400, "KEY=VALUE"),
        ("/sessions?state=merged", 400, "state must be one of"),
        ("/sessions?handed_off=true,false", 400, "not both"),
        ("/sessions?q=%00", 400, "no NUL"),
        ("/sessions?before=nan_1", 400, "previous page"),
        ("/sessions?project=nope", 404, f"Projects: {PROJECT}"),
        ("/sessions/abc", 400, "valid integer"),
        ("/sessions/123456", 404, "no session 123456"),
        (f"/sessions/{10**30}", 404, "no session"),
        ("/calibration?since=2099-01-01", 400, "in the past"),
        ("/calibration?version=nope", 404, "has scored no labelled session"),
        ("/nowhere", 404, "Page not found"),
    ],
)
def test_invalid_url_returns_error_page_or_json_error(populated_client, url, status, expected_text):
    page = populated_client.get(url)
    api_response = populated_client.get(f"/api{url}")
    assert (page.status_code, api_response.status_code) == (status, status)
    assert expected_text in page.text and "<html" in page.text
    assert expected_text in api_response.json()["error"]


def test_unknown_metric_revision_or_label_returns_404(populated_client):
    for url in ("/drops/speed", "/sessions/1?revision=2", "/review/1"):
        assert populated_client.get(url).status_code == 404


def test_database_outage_returns_503_with_setting_name(database_url):
    with (
        factories.open_app_context(database_url) as app_context,
        factories.open_console_client(app_context) as client,
    ):
        store_sessions(app_context, [build_session(1)])
        assert [client.get(url).status_code for url in PAGE_PATHS] == [200] * len(PAGE_PATHS)
        with app_context.db.begin_write() as tx:
            tx.exec_driver_sql("ALTER TABLE projects RENAME TO renamed_projects")
        page = client.get("/")
        api_response = client.get("/api/sessions")
    assert (page.status_code, api_response.status_code) == (503, 503)
    assert (
        "MONITOR_DATABASE_URL" in page.text
        and "MONITOR_DATABASE_URL" in api_response.json()["error"]
    )


def test_empty_pages_show_next_steps(app_context, client):
    assert all("monitor backfill" in client.get(url).text for url in PAGE_PATHS)
    assert client.get("/api/overview").status_code == 404
    store_sessions(app_context, [])
    expected_texts = ("monitor doctor", "monitor doctor", "longer period", "Start reviewing")
    for url, expected_text in zip(PAGE_PATHS, expected_texts, strict=True):
        assert expected_text in client.get(url).text
    store_sessions(
        app_context, [build_session(1, 40 * DAY, state="unsampled", signals=None, handoff="no")]
    )
    assert "Show 1 older session" in client.get("/").text
    assert "No verdicts yet" in client.get("/?since=all").text


def test_untrusted_text_is_escaped(app_context, client):
    markup = '"><b id=untrusted>'
    tool_call_message = Message("assistant", tool_calls=(ToolCall(markup, markup),), note=markup)
    messages = {
        1: [Message("user", markup), tool_call_message, Message("tool", markup, name=markup)]
    }
    session = build_session(1, thread_id=markup, metadata={"team": markup}, ratings={markup: 1})
    store_sessions(app_context, [session], messages, project_name=markup)
    label = {"revision": 1, "answer.tone": 1, "labeller": markup, "note": markup}
    assert client.post("/sessions/1/labels", data=label).status_code == 303
    for url in (*PAGE_PATHS, "/sessions/1", f"/sessions?q={markup}", f"/sessions?tone={markup}"):
        text = client.get(url).text
        assert "<b id=untrusted" not in text and "&lt;b id=untrusted" in text, url


def test_session_page_shows_evidence_revisions_and_thread_link(app_context, client):
    project = store_sessions(app_context, [build_session(1)], project_url="https://smith.example/p")
    with app_context.db.begin_write() as tx:
        before = sessions.get_sessions_by_id(tx, [1])[1]
        after = replace(before, revision=2, state="due", signals=None)
        sessions.update_sessions(tx, project, [(before, after)])
        verdicts.save_transcripts(tx, [(after, factories.build_messages("It broke again."))])
    latest = client.get("/sessions/1")
    first = client.get("/sessions/1?revision=1")
    assert "It broke again." in latest.text and "waiting for the judge" in latest.text
    assert factories.REASONING not in latest.text
    assert re.findall(r'id="m(\d)" class="\w+ cited"', first.text) == ["3"]
    assert "My printer is broken.</h1>" in first.text and "Chance of sampling" not in first.text
    (draft_url,) = (href for href, text in extract_links(first) if text == "Make a test case")
    draft = client.get(draft_url).text
    assert "\n    input: My printer is broken." in draft and "It broke again." not in draft
    assert first.text.index(factories.REASONING) < first.text.index('id="m1"')
    assert factories.REASONING in first.text and "no longer counts" in first.text
    assert any(
        re.match(r"https://smith.example/p\?.*thread-1", href) for href, _ in extract_links(latest)
    )
    assert [
        verdict["revision"] for verdict in client.get("/api/sessions/1").json()["verdicts"]
    ] == [1]


def test_metadata_links_list_sessions_with_same_value(app_context, client):
    metadata = {"long": "x" * 2000, "blank": "", "a=b": "c", 'a"b': "c", "team": "a,b=c"}
    store_sessions(
        app_context,
        [build_session(1, metadata=metadata), build_session(2, metadata={"blank": "no"})],
    )
    urls = [href for href, _ in extract_links(client.get("/sessions/1")) if "segment" in href]
    assert [list_session_ids(client, href) for href in urls] == [[1]] * 3


def test_waiting_sessions_widen_chart_points_and_rate_alike(app_context, client):
    queued_sessions = [
        build_session(session_id, 4 * HOUR, state="due", signals=None)
        for session_id in range(3, 11)
    ]
    store_sessions(
        app_context, [build_session(1), build_session(2, 4 * HOUR, "unresolved"), *queued_sessions]
    )
    overview = client.get("/api/overview").json()
    (point,) = overview["series"]
    assert point["resolution"] == overview["resolution"]
    assert point["resolution"]["low"] < 0.1 and point["resolution"]["high"] > 0.9
    assert "8 waiting for the judge" in client.get("/").text
    assert "1 matching session" in client.get("/sessions?resolution=unresolved").text


def test_session_is_listed_after_transcript_is_deleted(app_context, client):
    store_sessions(app_context, [build_session(1)])
    with app_context.db.begin_write() as tx:
        retention.delete_session_text(tx, list(sessions.get_sessions_by_id(tx, [1]).values()))
    assert "no longer kept" in client.get("/sessions/1").text
    assert ("/sessions/1", "thread-1") in extract_links(client.get("/sessions"))
    assert list_session_ids(client, "/sessions?q=printer") == []


def test_api_documents_every_route_and_parameter(populated_client):
    page = populated_client.get("/api/docs").text
    assert "<code>searched_back_to</code>" in page
    for path, operations in populated_client.get("/api/openapi.json").json()["paths"].items():
        assert path.startswith("/api/") and path in page
        for operation in operations.values():
            assert operation["description"]
            assert all(parameter["description"] for parameter in operation.get("parameters", []))


def test_openapi_schema_names_are_stable(populated_client):
    schemas = populated_client.get("/api/openapi.json").json()["components"]["schemas"]
    assert set(schemas) >= {"GivenLabel", "HTTPValidationError", "ValidationError"}
    assert schemas["GivenLabel"]["title"] == "GivenLabel"


def test_entry_in_page_list_adds_route_and_navigation_link(app_context, monkeypatch):
    router = APIRouter()

    @router.get("/teams")
    def show_teams(page: PageContextDependency):
        return page.render_template("base.html", page.get_project())

    new_page = pages.ConsolePage("Teams", "/teams", router)
    monkeypatch.setattr(pages, "CONSOLE_PAGES", (*pages.CONSOLE_PAGES, new_page))
    store_sessions(app_context, [])
    with factories.open_console_client(app_context) as client:
        assert (f"/teams?project={PROJECT}", "Teams") in extract_links(client.get("/"))
        assert 'aria-current="page">Teams' in client.get("/teams").text


@pytest.mark.parametrize(
    ("signal_name", "value", "expected"),
    [
        ("tone", 2, "bad"),
        ("tone", 3, "mixed"),
        ("tone", 4, "good"),
        ("tone", 9, ""),
        ("resolution", "partial", "mixed"),
        ("resolution", "unresolved", "bad"),
        ("resolution", "no_request", ""),
        ("removed_signal", True, ""),
    ],
)
def test_score_css_class_is_mixed_for_neutral_and_partial(signal_name, value, expected):
    assert get_score_css_class(value, signal_name, factories.JUDGE.signals) == expected
