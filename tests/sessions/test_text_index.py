"""The text index follows every change of a session's text."""

from pathlib import Path

from sqlalchemy import func, select

from monitor.domain.durations import DAY, HOUR
from monitor.privacy.erasure import erase_threads
from monitor.privacy.redaction import redact_stored_text
from monitor.privacy.retention import apply_retention
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_session_listing, load_session_detail
from monitor.storage.text_index import documents

#: FTS5 omits the prefix that a token shares with the previous one, so tests look for the suffix.
WORD, WORD_SUFFIX = "quokkazymurgy", b"kazymurgy"


def search_states(pipeline, text):
    listing = build_session_listing(
        pipeline.app_context, pipeline.project, SessionFilter(text=text)
    )
    return [record.session.state for record in listing.records]


def count_documents(pipeline):
    with pipeline.db.begin_read() as tx:
        return tx.scalar(select(func.count()).select_from(documents))


def is_word_in_files(pipeline):
    """Return whether SQLite's files contain WORD. PostgreSQL keeps deleted rows until a vacuum."""
    if not pipeline.db.is_sqlite:
        return False
    path = Path(pipeline.db.engine.url.database)
    return any(WORD_SUFFIX in file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


async def test_open_and_reopened_sessions_are_found_by_old_and_new_words(pipeline):
    pipeline.add_turn("thread", 30, "My platypus is on fire", metadata={"release": "1"})
    await pipeline.run_once()
    assert search_states(pipeline, "platypus") == ["open"]
    pipeline.add_turn("thread", 0, "The wombat too", metadata={"release": "1"})
    await pipeline.run_once(advance_seconds=30)
    assert search_states(pipeline, "platypus wombat") == ["open"]
    await pipeline.run_once(advance_seconds=3 * HOUR)
    assert search_states(pipeline, "platypus wombat") == ["judged"]
    (first,) = pipeline.list_sessions()

    pipeline.add_turn("thread", 0, "Now the koala", metadata={"release": "2"})
    await pipeline.run_once(advance_seconds=30)
    assert search_states(pipeline, "platypus koala") == ["open"]
    assert load_session_detail(pipeline.app_context, first.id).facts.metadata["release"] == "2"
    await pipeline.run_once(advance_seconds=HOUR)
    assert search_states(pipeline, "platypus koala") == ["judged"]
    assert count_documents(pipeline) == 1
    facts = load_session_detail(pipeline.app_context, first.id, revision=1).facts
    assert (facts.metadata, facts.ended_at) == (first.metadata, first.ended_at)


async def test_merged_and_split_sessions_are_found_by_their_own_words(pipeline):
    pipeline.update_settings(reopen_window="1m", inactivity="15m")
    pipeline.add_turn("thread", 2 * HOUR, "platypus")
    pipeline.add_turn("thread", 2 * HOUR - 1500, "koala")
    await pipeline.run_once()
    assert [search_states(pipeline, text) for text in ("koala", "koala platypus")] == [
        ["judged"],
        [],
    ]
    pipeline.add_turn("thread", 2 * HOUR - 750, "wombat")
    await pipeline.run_once(advance_seconds=HOUR)
    assert search_states(pipeline, "koala wombat platypus") == ["judged"]
    assert count_documents(pipeline) == 1

    pipeline.update_settings(reopen_window="1m", inactivity="1m", ignore_runs="titles")
    await pipeline.run_once(advance_seconds=HOUR)
    assert [search_states(pipeline, text) for text in ("koala", "koala wombat")] == [["judged"], []]
    assert count_documents(pipeline) == 3


async def store_open_and_closed_sessions(pipeline):
    pipeline.add_turn("closed", 2 * HOUR, f"I am {WORD}, at pat@example.com")
    pipeline.add_turn("open", 10, f"I am {WORD}")
    pipeline.add_turn("other", 2 * HOUR, "I am someone else")
    await pipeline.run_once()
    assert search_states(pipeline, WORD) == ["open", "judged"]
    assert search_states(pipeline, "pat@example.com") == []
    assert is_word_in_files(pipeline) == pipeline.db.is_sqlite


async def test_erasure_removes_words_from_index_and_files(pipeline):
    await store_open_and_closed_sessions(pipeline)
    erase_threads(pipeline.app_context, "closed", "open")
    assert (count_documents(pipeline), is_word_in_files(pipeline)) == (1, False)
    assert search_states(pipeline, "someone") == ["judged"]


async def test_redaction_removes_words_from_index_and_files(pipeline):
    await store_open_and_closed_sessions(pipeline)
    pipeline.update_settings(redact_patterns="quokka[a-z]+")
    redact_stored_text(pipeline.app_context)
    assert (search_states(pipeline, WORD), is_word_in_files(pipeline)) == ([], False)
    assert search_states(pipeline, '"I am"') == ["open", "judged", "judged"]


async def test_retention_removes_words_from_index_and_files(pipeline):
    await store_open_and_closed_sessions(pipeline)
    await pipeline.run_once(advance_seconds=4 * DAY)
    pipeline.add_turn("recent", 0)  # It confirms that the clock has not jumped.
    await pipeline.run_once(advance_seconds=30)
    pipeline.update_settings(retention="1d")
    assert apply_retention(pipeline.app_context, pipeline.project) == 3
    assert count_documents(pipeline) == 0
    if pipeline.db.is_sqlite:
        with pipeline.db.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert not is_word_in_files(pipeline)


async def test_excluded_session_names_its_rule(pipeline):
    pipeline.update_settings(exclude="tag:test,metadata:env=staging")
    pipeline.add_turn("thread", HOUR, metadata={"env": "staging"})
    await pipeline.run_once()
    detail = load_session_detail(pipeline.app_context, pipeline.list_sessions()[0].id)
    assert detail.exclusion_reason == "It matches the `exclude` rule `metadata:env=staging`."
