import json
import sqlite3
from contextlib import closing
from random import Random

import pytest

from monitor.calibration import review
from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.ingestion import file_import
from monitor.privacy import erasure
from monitor.storage import database
from tests.calibration.helpers import build_label_verdict_pairs
from tests.privacy.helpers import dump_database


def import_conversations(harness, path, conversations):
    lines = (
        json.dumps({"id": thread_id, "messages": [{"role": "user", "content": text}]})
        for thread_id, text in conversations.items()
    )
    path.write_text("\n".join(lines))
    file_import.import_conversation_files(
        harness.app_context, harness.project, [path], pytest.fail, lambda _: None
    )


async def test_erasure_deletes_merged_sessions_and_blocks_reingestion(pipeline):
    pipeline.update_settings(reopen_window="1h", segments="team")
    pipeline.openai.answer = lambda request: {"reasoning": request.text}
    for age_seconds in (4 * HOUR, 2 * HOUR):
        pipeline.add_turn(
            "confidential", age_seconds, "My confidential text", metadata={"team": "confidential"}
        )
    pipeline.add_turn("unrelated", 2 * HOUR)
    await pipeline.run_once()
    app_context, project = pipeline.app_context, pipeline.project
    _, second = (
        session for session in pipeline.list_sessions() if session.thread_id == "confidential"
    )
    review.label_session(
        app_context, project, second.id, 1, {"tone": 1}, note="A confidential note"
    )
    pipeline.add_turn("confidential", 3 * HOUR, "More confidential words")
    await pipeline.run_once(advance_seconds=60)
    assert len(pipeline.list_sessions()) == 2
    assert [
        thread_id for thread_id, _, _ in review.iter_labelled_conversations(app_context, project)
    ] == ["confidential"]

    result = erasure.erase_threads(pipeline.app_context, "confidential", "confidential later")
    assert result == erasure.ErasureResult(
        {("support", "confidential"): 2, ("support", "confidential later"): 0}
    )
    pipeline.add_turn("confidential", 0)
    pipeline.add_turn("confidential later", 0)
    await pipeline.run_once(advance_seconds=HOUR)
    await pipeline.run_backfill(DAY)
    assert "confidential" not in dump_database(pipeline.db)
    assert pipeline.build_report().summary.judged_count == 1


async def test_in_flight_verdict_on_an_erased_thread_is_discarded(pipeline):
    def erase_thread_and_answer(request):
        erasure.erase_threads(pipeline.app_context, "confidential")
        return {"reasoning": "The confidential user was helped."}

    pipeline.update_settings(write_feedback=True)
    pipeline.openai.answer = erase_thread_and_answer
    pipeline.add_turn("confidential", HOUR)
    await pipeline.run_once()
    assert pipeline.openai.call_count == 1
    assert "confidential" not in dump_database(pipeline.db)


def test_erasure_purges_the_sqlite_file_and_write_ahead_log(harness, tmp_path):
    def read_database_files():
        return b"".join(path.read_bytes() for path in tmp_path.glob("monitor.db*"))

    rng = Random(1)
    thread_ids = [f"zq{rng.getrandbits(40):x}qz" for _ in range(40)]
    conversations = {
        thread_id: f"{thread_id} and " * rng.choice((1, 20, 400)) for thread_id in thread_ids
    }
    import_conversations(harness, tmp_path / "chats.jsonl", conversations)
    with closing(sqlite3.connect(tmp_path / "monitor.db")) as connection:
        # Simulate the stale copies that rows can leave when they move between pages.
        connection.executescript(
            "PRAGMA secure_delete=OFF; CREATE TABLE old AS SELECT * FROM turns; DROP TABLE old"
        )
    before = read_database_files()
    assert not erasure.erase_threads(harness.app_context, *thread_ids[::4]).purge_error
    import_conversations(harness, tmp_path / "chats.jsonl", conversations)
    after = read_database_files()
    assert (
        all(thread_id.encode() in before for thread_id in thread_ids[::4])
        and thread_ids[1].encode() in after
    )
    assert not [thread_id for thread_id in thread_ids[::4] if thread_id.encode() in after]


def test_erasure_reports_a_purge_blocked_by_a_read_transaction(harness, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CHECKPOINT_TIMEOUT_MILLISECONDS", 1)
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    with closing(sqlite3.connect(tmp_path / "monitor.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM sessions")
        assert erasure.erase_threads(harness.app_context, "t1").purge_error
    assert not erasure.erase_threads(harness.app_context, "t1").purge_error


def test_erasure_rejects_an_unknown_project(harness):
    with pytest.raises(MonitorError, match="Known projects: support"):
        erasure.erase_threads(harness.app_context, "t1", project_name="suport")


def add_keyed_turn(pipeline, thread_id, age_seconds, text, chat_id, **options):
    pipeline.add_turn(thread_id, age_seconds, text, metadata={"chat": chat_id}, **options)


async def test_erased_thread_stays_out_after_a_change_of_thread_key(pipeline):
    add_keyed_turn(pipeline, "old", 2 * HOUR, "My confidential text", "new")
    await pipeline.run_once()
    erasure.erase_threads(pipeline.app_context, "old")
    pipeline.update_settings(thread_key="chat")
    add_keyed_turn(pipeline, "old", 0, "More confidential text", "new")
    await pipeline.run_once(advance_seconds=HOUR)
    assert "confidential" not in dump_database(pipeline.db)


@pytest.mark.parametrize("erased_id", ["old", "new"])
async def test_erasure_by_either_id_deletes_text_stored_under_both(pipeline, erased_id):
    add_keyed_turn(pipeline, "old", 2 * HOUR, "My confidential text", "new")
    add_keyed_turn(pipeline, "other", 2 * HOUR, "Unrelated text", "other chat")
    await pipeline.run_once()
    pipeline.update_settings(thread_key="chat")
    await pipeline.run_once(advance_seconds=HOUR)
    erasure.erase_threads(pipeline.app_context, erased_id)
    assert "confidential" not in dump_database(pipeline.db)
    pipeline.update_settings(thread_key="")
    await pipeline.run_once(advance_seconds=HOUR)
    assert "confidential" not in dump_database(pipeline.db)
    assert [session.thread_id for session in pipeline.list_sessions()] == ["other"]


async def test_other_turns_of_a_combined_thread_are_retained(pipeline):
    add_keyed_turn(pipeline, "first", 2 * HOUR, "My confidential text", "customer")
    add_keyed_turn(pipeline, "second", 2 * HOUR - 60, "Unrelated text", "customer")
    await pipeline.run_once()
    pipeline.update_settings(thread_key="chat")
    await pipeline.run_once(advance_seconds=HOUR)
    erasure.erase_threads(pipeline.app_context, "first")
    await pipeline.run_once(advance_seconds=HOUR)
    assert "confidential" not in dump_database(pipeline.db)
    [record] = pipeline.list_records()
    assert (record.session.state, record.messages[0].text) == ("judged", "Unrelated text")


def rename_project(pipeline, name):
    pipeline.langsmith.projects[name] = pipeline.langsmith.projects.pop("support")
    pipeline.langsmith.projects[name].name = name
    pipeline.update_settings(projects=name)


@pytest.mark.parametrize("project_name", [None, "support"])
async def test_erased_thread_stays_out_after_a_project_is_renamed(pipeline, project_name):
    pipeline.add_turn("erased", 2 * HOUR, "My confidential text")
    pipeline.add_turn("other", 2 * HOUR)
    await pipeline.run_once()
    erasure.erase_threads(pipeline.app_context, "erased", project_name=project_name)
    rename_project(pipeline, "help")
    pipeline.add_turn("erased", 0, "More confidential text", project="help")
    await pipeline.run_once(advance_seconds=HOUR)
    assert "confidential" not in dump_database(pipeline.db)
    assert len(pipeline.list_sessions("help")) == 1


async def test_erasure_deletes_the_same_runs_under_the_old_project_name(pipeline):
    pipeline.add_turn("erased", 2 * HOUR, "My confidential text")
    await pipeline.run_once()
    rename_project(pipeline, "help")
    await pipeline.run_once(advance_seconds=HOUR)
    result = erasure.erase_threads(pipeline.app_context, "erased", project_name="help")
    assert result.session_counts == {("help", "erased"): 1, ("support", "erased"): 1}
    assert "confidential" not in dump_database(pipeline.db)


async def test_erasure_from_one_project_keeps_the_same_id_in_another(pipeline):
    pipeline.add_turn("1", 2 * HOUR)
    await pipeline.run_once()
    erasure.erase_threads(pipeline.app_context, "1", project_name="support")
    pipeline.update_settings(projects="support,sales")
    pipeline.add_turn("1", 2 * HOUR, project="sales")
    await pipeline.run_once()
    assert len(pipeline.list_sessions("sales")) == 1
