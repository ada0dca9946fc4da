"""The overview's status, its changes from the previous period, and what it says to fix first."""

import re

import pytest

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.drops.tracker import DropTracker
from monitor.incidents import queries as incident_queries
from monitor.incidents.core.model import Incident, Symptom
from tests.support.pipeline import START_TIME
from tests.web.factories import (
    build_session,
    extract_links,
    list_session_ids,
    start_daemon_lease,
    store_sessions,
    update_project_columns,
)
from tests.web.period_simulation import SimulatedPeriod, measure_change_rate


def get_status_level(client, url="/"):
    return re.search(r'data-level="(\w+)"', client.get(url).text)[1]


def build_sessions(first_id, count, resolved_count, age_seconds, **changes):
    return [
        build_session(
            first_id + index,
            age_seconds,
            "confirmed" if index < resolved_count else "unresolved",
            **changes,
        )
        for index in range(count)
    ]


@pytest.mark.parametrize(
    ("previous", "current"),
    [
        (SimulatedPeriod(300), SimulatedPeriod(12)),
        (SimulatedPeriod(2000, sample_rate=0.05), SimulatedPeriod(300)),
        (SimulatedPeriod(2000), SimulatedPeriod(2000, new_judge_share=0.6)),
        (SimulatedPeriod(2000), SimulatedPeriod(2000, waiting_share=0.5)),
    ],
    ids=["12 verdicts", "sampling", "judge change", "failures waiting"],
)
def test_equal_periods_rarely_show_a_change(previous, current):
    assert measure_change_rate(previous, current, 30) <= 0.05


def test_large_change_is_shown():
    periods = SimulatedPeriod(1000), SimulatedPeriod(1000, resolution_rate=0.6)
    assert measure_change_rate(*periods, 10, "resolution") == 1


@pytest.mark.parametrize(
    ("resolved_count", "changes", "expected_text"),
    [
        (27, {}, "No clear change"),
        (5, {}, "\N{MINUS SIGN}62.5 pts"),
        (5, {"judge_version": "other"}, "the judge changed"),
    ],
)
def test_tile_describes_change(app_context, client, resolved_count, changes, expected_text):
    current = build_sessions(41, 40, resolved_count, HOUR, **changes)
    store_sessions(app_context, [*build_sessions(1, 40, 30, 8 * DAY), *current])
    resolution_tile = client.get("/").text.split('class="card tile"')[1]
    assert expected_text in resolution_tile
    assert ("vs last period" in resolution_tile) == expected_text.endswith("pts")


def test_drop_beside_rise_is_explained(app_context, client, regression_sessions):
    store_sessions(app_context, [*regression_sessions, *build_sessions(2000, 60, 15, 13 * DAY)])
    page = client.get("/")
    assert "the average includes the sessions before the drop" in page.text
    compare_url = next(url for url, text in extract_links(page) if text == "vs last period")
    assert client.get(f"/api{compare_url}").json()["metrics"]["resolution"]["verdict"] == "better"


def test_status_is_ok_only_while_a_drop_would_be_detected(app_context, client, regression_sessions):
    project = store_sessions(app_context, [])
    assert get_status_level(client) == "unmonitored"
    start_daemon_lease(app_context)
    assert get_status_level(client) == "no_data"
    store_sessions(app_context, [build_session(5000)])
    assert get_status_level(client) == "learning"

    steady_sessions = [item for item in regression_sessions if item.metadata["release"] == "1.0"]
    store_sessions(app_context, steady_sessions)
    DropTracker(app_context, project).refresh_state()
    assert get_status_level(client) == "ok"

    queued_sessions = build_sessions(2000, 120, 0, MINUTE, state="due", signals=None)
    store_sessions(app_context, [*queued_sessions, build_session(3000, MINUTE, "unresolved")])
    assert get_status_level(client) == "warning"
    html = client.get("/?since=1h").text
    assert "120 waiting for the judge" in html and "Most outcomes of this period are" in html

    update_project_columns(app_context, live_from=START_TIME - DAY, read_until=START_TIME - HOUR)
    assert get_status_level(client) == "no_visibility"


def test_open_drop_is_reported_whatever_the_period(populated_client):
    assert get_status_level(populated_client, "/?since=5d&until=3d") == "failing"
    assert '<span class="pill bad">Drop' not in populated_client.get("/?since=5d&until=3d").text


def test_failure_reasons_replace_missing_topics(app_context, client):
    store_sessions(app_context, [build_session(id, HOUR, "unresolved") for id in (1, 2, 4)])
    priorities = client.get("/").text.partition('class="priorities"')[2].partition("</ol>")[0]
    assert re.findall("<h3>(.*?)</h3>", priorities) == ["Tool failure", "Knowledge gap"]


def test_signal_without_answers_has_a_note_instead_of_a_tile(app_context, client):
    store_sessions(app_context, [build_session(1, signals={"resolution": "no_request"})])
    page = client.get("/")
    link_texts = {text for _, text in extract_links(page)}
    assert "Resolution" in link_texts and "Tone" not in link_texts
    assert re.search("no verdict of this period has them: [a-z ,]*tone", page.text)


def test_chart_omits_sessions_before_the_period(app_context, client):
    ages = [7 * DAY + MINUTE, 7 * DAY - MINUTE]
    store_sessions(
        app_context, [build_session(id, age, "unresolved") for id, age in enumerate(ages, 1)]
    )
    assert [point["sessions"] for point in client.get("/api/overview").json()["series"]] == [1]
    point_url = re.search(r'href="([^"]*)" tabindex="-1"', client.get("/").text)[1]
    assert list_session_ids(client, point_url.replace("&amp;", "&")) == [2]


def test_incident_list_has_total_count_and_pages(app_context, client):
    project = store_sessions(app_context, [])
    with app_context.db.begin_write() as tx:
        for index in range(60):
            start = START_TIME - DAY - index * HOUR
            symptom = Symptom("traffic_low", "warning", start, f"Gap {index}", ended_at=start + 1)
            incident = Incident(
                f"{index:08}", project.id, start, (symptom,), ended_at=start, end_reason="recovered"
            )
            incident_queries.save_incident(tx, incident)
    first_page = client.get("/incidents?since=30d")
    second_page = client.get(next(url for url, text in extract_links(first_page) if text == "Next"))
    assert "1 to 50 of 60 incidents" in first_page.text and second_page.url.params["since"] == "30d"
    titles = re.findall(r"Gap (\d+)", first_page.text + second_page.text)
    assert titles == [str(index) for index in range(60)]
    assert "51 to 60 of 60" in client.get("/incidents?page=9").text
    assert client.get("/incidents?page=0").status_code == 400
