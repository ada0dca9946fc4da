"""Builders that write sessions directly to the database, and a client for the console."""

import html
import re
from contextlib import contextmanager
from copy import replace
from random import Random

import httpx
from msgspec.structs import asdict

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Message, ToolCall
from monitor.domain.durations import DAY, HOUR
from monitor.domain.judge import Judge
from monitor.domain.session import Session
from monitor.domain.verdict import Verdict
from monitor.judges.loader import load_judge_files
from monitor.storage import rollups, schema, verdicts
from monitor.storage.database import Database
from monitor.web.server import serve_console
from tests.support.pipeline import PROJECT, START_TIME

JUDGE = Judge.from_files(load_judge_files(None), "fake-model")
REASONING = "Only the judge says this."
REGRESSED_RELEASE = "2.0"


@contextmanager
def open_app_context(database_url, **settings):
    """Yield an AppContext whose clock is frozen at START_TIME."""
    defaults = {"database_url": database_url, "web_port": 0, "segments": ("release", "team")}
    database = Database(database_url, clock=lambda: START_TIME)
    with AppContext(Settings.model_construct(**defaults | settings), database) as app_context:
        yield app_context


@contextmanager
def open_console_client(app_context):
    with (
        serve_console(app_context) as url,
        httpx.Client(base_url=url, verify=False, trust_env=False) as client,
    ):
        yield client


def build_session(id, age_seconds=HOUR, resolution="confirmed", **changes):
    """Return a judged session that ended `age_seconds` ago. `changes` override its fields."""
    ended_at = START_TIME - age_seconds
    is_failure = resolution in ("partial", "unresolved")
    signals = {
        "resolution": resolution,
        "tone": 2 + id % 4,
        "satisfaction": 2 if is_failure else 4,
        "handed_off": is_failure and id % 3 == 0,
        "failure_reason": ("tool_failure", "knowledge_gap")[id % 2] if is_failure else "none",
    }
    session = Session(
        id=id,
        project_id=0,
        thread_id=f"thread-{id}",
        origin="live",
        started_at=ended_at - 60,
        last_turn_at=ended_at - 1,
        ended_at=ended_at,
        closes_at=ended_at + 900,
        returns=0,
        state="judged",
        revision=1,
        draw=0.0,
        probability=1.0,
        judge_version=JUDGE.version,
        signals=signals,
    )
    return replace(session, **changes)


def build_messages(opening="My printer is broken."):
    return [
        Message("user", opening),
        Message("assistant", tool_calls=(ToolCall("restart", '{"device": 7}'),)),
        Message("tool", "Restarted.", name="restart"),
        Message("assistant", "Try it now."),
    ]


def store_sessions(
    app_context, sessions, messages_by_session_id=None, project_name=PROJECT, project_url=""
):
    """Store `sessions` with their transcripts and verdicts, and return their project."""
    project = app_context.configure_project(project_name, JUDGE.signals, project_url)
    sessions = [replace(session, project_id=project.id) for session in sessions]
    messages_by_session_id = messages_by_session_id or {}
    transcripts = [
        (session, messages_by_session_id.get(session.id, build_messages())) for session in sessions
    ]
    verdict = Verdict(judge_version=JUDGE.version, signals={}, reasoning=REASONING, evidence=(3,))
    session_verdicts = [
        (session, replace(verdict, signals=session.signals))
        for session in sessions
        if session.signals
    ]
    with app_context.db.begin_write() as tx:
        if sessions:
            tx.execute(schema.sessions.insert(), [asdict(session) for session in sessions])
        rollups.update_rollups(tx, project, [], sessions)
        verdicts.save_transcripts(tx, transcripts)
        verdicts.save_verdicts(tx, session_verdicts, 0)
        verdicts.register_judge(tx, JUDGE, 0)
    return app_context.list_projects(project_name)[0]


def update_project_columns(app_context, project_name=PROJECT, **values):
    statement = schema.projects.update().where(schema.projects.c.name == project_name)
    with app_context.db.begin_write() as tx:
        tx.execute(statement.values(**values))


def start_daemon_lease(app_context):
    """Make the project look monitored, so that pages use its cached state."""
    update_project_columns(app_context, poller_until=START_TIME + 30)


def generate_regression_sessions():
    """Yield six days of sessions. Resolution is 80%, but 20% in the last six hours' release."""
    rng = Random(0)
    ages = [rng.uniform(0, 6 * DAY) for _ in range(900)] + [index * 240 + 1 for index in range(90)]
    for id, age_seconds in enumerate(ages, 1):
        is_regressed = age_seconds < 6 * HOUR and rng.random() < 0.8
        is_resolved = rng.random() < (0.2 if is_regressed else 0.8)
        outcome = rng.choice(("confirmed", "assumed") if is_resolved else ("partial", "unresolved"))
        yield build_session(
            id,
            age_seconds,
            outcome,
            metadata={
                "release": REGRESSED_RELEASE if is_regressed else "1.0",
                "team": rng.choice(("it", "h&r")),
            },
            ratings={"thumbs": float(is_resolved)},
        )


def extract_links(page):
    """Return the (URL, text) of each link in the response `page`."""
    links = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page.text, re.DOTALL)
    return [
        (html.unescape(href), html.unescape(re.sub("<.*?>", "", markup)).strip())
        for href, markup in links
    ]


def list_session_ids(client, url):
    """Return the ids of the sessions that the console URL `url` lists, over all API pages."""
    session_ids = []
    url = f"/api{url}&limit=200"
    while url:
        body = client.get(url).raise_for_status().json()
        session_ids += [session["id"] for session in body["sessions"]]
        url = body["next"]
    return session_ids
