"""One bad release in the console, its API and the CLI."""

import json
from copy import replace

import pytest
from typer.testing import CliRunner

from monitor.cli import app
from monitor.domain.durations import HOUR
from monitor.incidents import service
from monitor.storage.topics import Topic, insert_topic
from tests.support.migrated import sqlite_url as sqlite_url
from tests.support.pipeline import PROJECT, START_TIME
from tests.web import factories

SESSIONS = list(factories.generate_regression_sessions())
KEYWORD_NAME = "<b>alice printer</b>"


@pytest.fixture
def context(sqlite_url):
    with factories.open_app_context(sqlite_url) as context:
        project = factories.store_sessions(context, [])
        with context.db.begin_write() as tx:
            other_id, new_id = (
                insert_topic(tx, Topic(0, project.id, name, "keywords"))
                for name in ("vpn", KEYWORD_NAME)
            )
        factories.store_sessions(
            context,
            [
                replace(session, topic_id=new_id if is_regressed(session) else other_id)
                for session in SESSIONS
            ],
        )
        yield context


def is_regressed(session):
    return session.metadata["release"] == factories.REGRESSED_RELEASE


def is_unresolved(session):
    return session.signals["resolution"] in ("partial", "unresolved")


def test_page_explains_the_incident_and_links_to_its_sessions(context):
    with factories.open_console_client(context) as client:
        (incident,) = client.get("/api/incidents?state=open").json()["incidents"]
        assert len(incident["symptoms"]) >= 3
        impact = incident["impact"]
        regressed = list(filter(is_regressed, SESSIONS))
        true_count = sum(map(is_unresolved, regressed)) - 0.2 * len(regressed)
        assert impact["extra_unresolved_count"] == pytest.approx(true_count, rel=0.2)
        assert impact["segments"][0]["value"] == factories.REGRESSED_RELEASE
        assert "alice" not in impact["topic"]["name"]

        for url in ("/drops/resolution", "/incidents/current?kind=drop&metric=resolution"):
            assert client.get(url).headers["location"] == incident["path"]
        secondary_page = client.get("/drops/satisfaction", follow_redirects=True)
        assert secondary_page.url.path == incident["path"]
        assert "<h1>Satisfaction fell" in secondary_page.text
        assert client.get(f"{incident['path']}?metric=tone").status_code == 404
        assert client.get("/incidents/current?kind=floor").headers["location"].endswith(PROJECT)
        for url in ("/", "/incidents"):
            assert incident["path"] in dict(factories.extract_links(client.get(url)))

        page = client.get(incident["path"])
        assert KEYWORD_NAME not in page.text
        urls = {text: url for url, text in factories.extract_links(page)}
        expected_ids = {session.id for session in regressed if is_unresolved(session)}
        for text in ("release 2.0", KEYWORD_NAME):
            listed_ids = set(factories.list_session_ids(client, urls[text]))
            assert listed_ids <= expected_ids
            assert len(listed_ids) >= 0.9 * len(expected_ids)
        recent_ids = {
            session.id
            for session in SESSIONS
            if is_unresolved(session) and session.ended_at > START_TIME - 5 * HOUR
        }
        assert recent_ids <= set(factories.list_session_ids(client, urls["Read the sessions"]))


def test_acknowledge_note_and_accept(context):
    with factories.open_console_client(context) as client:
        path = client.get("/drops/resolution").headers["location"]
        form = {"action": "acknowledge", "author": "Ana", "note": "<script>x</script>"}
        assert client.post(path, data=form).status_code == 303
        assert "&lt;script&gt;x" in client.get(path).text
        assert client.post(f"/api{path}/acknowledge").json()["state"] == "acknowledged"
        for body in ({}, {"note": "x" * 2001}, {"text": "x"}):
            assert client.post(f"/api{path}/note", json=body).status_code == 400
        for unknown_id in ("________", "%00%00%00%00%00%00%00%00", "1"):
            assert client.get(f"/api/incidents/{unknown_id}").status_code == 404

        accepted = client.post(f"/api{path}/accept", json={"author": "Ben"}).json()
        assert (accepted["state"], accepted["end_reason"]) == ("ended", "accepted")
        kinds = [event["kind"] for event in accepted["timeline"]]
        assert kinds == ["recorded", "acknowledged", "accepted", "ended"]
        assert all(drop["ended_at"] for drop in client.get("/api/overview").json()["drops"])
        assert client.get("/api/incidents?state=open").json() == {"incidents": []}
        assert client.post(f"/api{path}/accept").status_code == 400


def test_commands(context, monkeypatch):
    for module in ("incidents", "drops"):
        monkeypatch.setattr(f"monitor.cli.{module}.open_context", lambda: context)

    def run_command(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    assert "release=2.0 explains" in run_command("incidents")
    (incident,) = service.list_current_incidents(context, context.list_projects()[0])
    run_command("incidents", "note", incident.id[-8:], "Rolled back\x1b[2J")
    output = run_command("incidents", "show", incident.id)
    assert "Rolled back" in output
    assert "\x1b" not in output
    run_command("accept")
    (listed,) = json.loads(run_command("incidents", "--json").splitlines()[-1])["incidents"]
    assert (listed["id"], listed["end_reason"]) == (incident.id, "accepted")
    assert "No incidents" in run_command("incidents", "--until", "3d")
