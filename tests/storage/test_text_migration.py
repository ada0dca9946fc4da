"""Migration 0006 indexes the transcripts that release 0.1.0 stored."""

import sqlite3
from contextlib import closing

from monitor.domain.search_text import tokenize_text
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_session_listing
from tests.releases.test_releases import DUMP_PATHS, copy_to_postgresql
from tests.web.factories import open_app_context


def test_stored_sessions_are_found_after_the_upgrade(database_url, sqlite_url):
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection:
        connection.executescript(DUMP_PATHS[0].read_text(encoding="utf-8"))
    if database_url != sqlite_url:
        copy_to_postgresql(sqlite_url, database_url)
    found_states = set()
    with open_app_context(database_url) as app_context:
        for project in app_context.list_projects():
            for record in build_session_listing(app_context, project, SessionFilter()).records:
                if record.messages and (words := tokenize_text(record.messages[-1].text)[:9]):
                    session_filter = SessionFilter(text=f'"{" ".join(words)}"')
                    assert (
                        record
                        in build_session_listing(app_context, project, session_filter).records
                    )
                    found_states.add(record.session.state)
    assert "judged" in found_states
