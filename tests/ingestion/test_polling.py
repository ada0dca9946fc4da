"""From runs in LangSmith to sessions, through the real SDK, on each database."""

import json
from pathlib import Path
from uuid import uuid4

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.timestamps import format_iso_timestamp
from tests.support.pipeline import list_message_texts


async def test_session_closes_only_after_the_inactivity_timeout(pipeline):
    pipeline.add_turn("t", 10 * MINUTE)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["open"]
    assert pipeline.build_report().summary.session_count == pipeline.openai.call_count == 0
    await pipeline.run_once(advance_seconds=6 * MINUTE)
    await pipeline.run_once(advance_seconds=MINUTE)
    assert pipeline.list_session_states() == ["judged"]
    assert pipeline.openai.call_count == 1


async def test_no_session_is_lost_with_long_inactivity_timeout_and_long_outage(pipeline):
    pipeline.update_settings(inactivity="3h", lookback="1h")
    pipeline.add_turn("before", 30 * MINUTE)
    await pipeline.run_once()
    pipeline.now += 5 * DAY
    for day in range(1, 5):
        pipeline.add_turn(f"during-{day}", day * DAY)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["judged"] * 5


async def test_session_stays_open_while_polls_fail(pipeline):
    pipeline.add_turn("t", MINUTE)
    await pipeline.run_once()
    pipeline.langsmith.fault = lambda request: 503 if "query" in request.path else None
    assert not await pipeline.run_once(advance_seconds=HOUR)
    assert pipeline.list_session_states() == ["open"]


async def test_running_turn_before_the_watermark_is_fetched_again(pipeline):
    run_id = pipeline.add_turn("t", 30 * MINUTE, "Refund me.", "Refunded.", running=True)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["open"]
    pipeline.langsmith.finish_run(run_id, end_time=pipeline.now)
    await pipeline.run_once(advance_seconds=20 * MINUTE)
    assert [list_message_texts(record) for record in pipeline.list_records()] == [
        ["Refund me.", "Refunded."]
    ]
    assert pipeline.list_session_states() == ["judged"]


async def test_unfinished_turn_delays_closing_by_at_most_max_turn(pipeline):
    pipeline.add_turn("t", 2 * HOUR, running=True)
    await pipeline.run_once()
    assert pipeline.list_session_states() == ["judged"]


async def test_reopened_session_replaces_its_verdict_and_counts_once(pipeline):
    pipeline.openai.answer = lambda call: (
        {"resolution": "unresolved"} if "again!" in call.text else {}
    )
    pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    assert pipeline.build_report().summary.metrics["resolution"].value == 1
    pipeline.now += 5 * HOUR
    pipeline.add_turn("t", MINUTE, "Broken again!", "Sorry.")
    await pipeline.run_once()
    assert pipeline.build_report().summary.session_count == 0
    await pipeline.run_once(advance_seconds=HOUR)
    (record,) = pipeline.list_records()
    summary = pipeline.build_report().summary
    assert (summary.session_count, summary.metrics["resolution"].value) == (1, 0)
    assert [stored.revision for stored in record.verdicts] == [1, 2]
    assert (record.session.returns, len(record.messages)) == (1, 4)


async def test_turn_after_the_reopen_window_starts_a_session_without_old_turns(pipeline):
    pipeline.update_settings(lookback="3d")
    first_turn = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Uno"}]
    pipeline.add_turn("t", 2 * DAY, "One", "Uno", tools=["transfer_to_human"])
    run_id = pipeline.add_turn("t", HOUR, "Two", "Dos")
    pipeline.langsmith.override_run_fields(
        run_id, inputs={"messages": [*first_turn, {"role": "user", "content": "Two"}]}
    )
    await pipeline.run_once()
    earlier, later = pipeline.list_records()
    assert list_message_texts(later) == ["Two", "Dos"]
    assert (earlier.session.is_handed_off, later.session.is_handed_off) == (True, False)


async def test_history_is_stored_only_for_the_first_trace_in_a_thread(pipeline):
    tool_call = {"id": "c", "type": "function", "function": {"name": "escalate", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "One"},
        {"role": "assistant", "content": "Uno", "tool_calls": [tool_call]},
        {"role": "tool", "content": "Done", "tool_call_id": "c"},
        {"role": "user", "content": "Two"},
        {"role": "assistant", "content": "Dos"},
        {"role": "user", "content": "Three"},
    ]
    pipeline.add_turn("long known", 40 * DAY)
    for age_seconds, thread_id in ((2 * HOUR, "logged/whole"), (HOUR, "long known")):
        pipeline.langsmith.override_run_fields(
            pipeline.add_turn(thread_id, age_seconds, agent="Tres"), inputs={"messages": history}
        )
    await pipeline.run_once()
    first_in_thread, with_earlier_run = pipeline.list_records()
    assert list_message_texts(first_in_thread) == [
        "One",
        "Uno",
        "Done",
        "Two",
        "Dos",
        "Three",
        "Tres",
    ]
    assert list_message_texts(with_earlier_run) == ["Three", "Tres"]
    assert first_in_thread.session.is_handed_off is True
    assert with_earlier_run.session.is_handed_off is False


async def test_interrupt_question_is_in_the_transcript(pipeline):
    run_id = pipeline.add_turn("t", HOUR, "Unlock it.")
    pipeline.langsmith.override_run_fields(
        run_id, outputs={"messages": [{"type": "human", "content": "Unlock it."}]}
    )
    node = {"id": str(uuid4()), "trace_id": run_id, "parent_run_id": run_id, "run_type": "chain"}
    node |= dict.fromkeys(
        ("start_time", "end_time"), format_iso_timestamp(pipeline.now - HOUR + 0.5)
    )
    node |= {"name": "ask", "error": "GraphInterrupt((Interrupt(value='Which one?', id='1'),))"}
    pipeline.langsmith.add_runs("support", [node])
    await pipeline.run_once()
    assert list_message_texts(pipeline.list_records()[0]) == ["Unlock it.", "Which one?"]


async def test_each_capture_produces_its_expected_transcript(pipeline):
    capture_paths = sorted((Path(__file__).parents[1] / "fixtures" / "traces").glob("*.runs.json"))
    for path in capture_paths:
        pipeline.langsmith.add_runs(
            path.name[:3], json.loads(path.read_text()), start_time=pipeline.now - 3 * HOUR
        )
    pipeline.update_settings(projects=[path.name[:3] for path in capture_paths], sample_rate=0)
    await pipeline.run_once()
    assert len(capture_paths) == 13
    for path in capture_paths:
        expected = json.loads(path.with_name(path.name.replace("runs", "expected")).read_text())
        (record,) = pipeline.list_records(path.name[:3])
        assert [
            (message.role, message.text, [call.name for call in message.tool_calls])
            for message in record.messages
        ] == [(item["role"], item["text"], item.get("tool_calls", [])) for item in expected]


async def test_sweep_inserts_a_late_run_in_time_order(pipeline):
    pipeline.add_turn("t", 50 * MINUTE, "A", "a")
    pipeline.add_turn("t", 40 * MINUTE, "C", "c")
    await pipeline.run_once()
    await pipeline.run_once(advance_seconds=22 * HOUR)
    pipeline.add_turn("t", 22 * HOUR + 45 * MINUTE, "B", "b")
    await pipeline.run_once(advance_seconds=MINUTE)
    (record,) = pipeline.list_records()
    assert (list_message_texts(record), record.session.revision) == (
        ["A", "a", "B", "b", "C", "c"],
        2,
    )


async def test_late_turn_merges_two_sessions(pipeline):
    pipeline.update_settings(reopen_window=0)
    pipeline.add_turn("t", 60 * MINUTE)
    pipeline.add_turn("t", 40 * MINUTE)
    await pipeline.run_once()
    assert pipeline.build_report().summary.session_count == 2
    pipeline.add_turn("t", 50 * MINUTE)
    await pipeline.run_once(advance_seconds=1)
    assert (
        pipeline.build_report().summary.session_count
        == pipeline.build_report().summary.judged_count
        == 1
    )
    assert [len(record.messages) for record in pipeline.list_records()] == [6]


async def test_late_rating_is_stored_without_another_judge_call(pipeline):
    run_id = pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    pipeline.langsmith.add_feedback(run_id, "thumbs", 0)
    await pipeline.run_once(advance_seconds=HOUR)
    (session,) = pipeline.list_sessions()
    assert (session.state, session.revision, session.ratings) == ("judged", 1, {"thumbs": 0})
    assert pipeline.openai.call_count == 1


async def test_session_that_started_before_the_lookback_is_read_completely(pipeline):
    for hours in (50, 30, 10):
        pipeline.add_turn("returning", hours * HOUR, f"At {hours}")
    pipeline.add_turn("returning", 6 * DAY, "Another visit")
    pipeline.add_turn("old", 30 * HOUR)
    await pipeline.run_once()
    assert [list_message_texts(record)[::2] for record in pipeline.list_records()] == [
        ["At 50", "At 30", "At 10"]
    ]


async def test_thread_ids_match_exactly_and_are_scoped_by_project(pipeline):
    thread_ids = [
        "a",
        "A",
        "a ",
        "1",
        "01",
        'it\'s "a/b"?%_',
        "é",
        "e\u0301",
        "x" * 3000,
        "x" * 3001,
    ]
    for thread_id in thread_ids:
        pipeline.add_turn(thread_id, HOUR)
    pipeline.add_turn("a", HOUR, project="other")
    pipeline.update_settings(projects="support,other")
    await pipeline.run_once()
    stored_ids = {session.thread_id for session in pipeline.list_sessions()}
    assert len(stored_ids) == len(thread_ids)
    assert stored_ids > set(thread_ids[:-2])
    assert [len(record.messages) for record in pipeline.list_records("other")] == [2]


async def test_unthreaded_runs_are_counted_until_a_setting_assigns_a_thread(pipeline):
    pipeline.add_turn(None, HOUR, metadata={"chat": "c1"})
    pipeline.add_turn(None, HOUR + 5, metadata={"chat": "c1"})
    await pipeline.run_once()
    await pipeline.run_once(advance_seconds=1)
    assert (pipeline.project.unthreaded, pipeline.list_sessions()) == (2, [])
    pipeline.update_settings(unthreaded="one_turn")
    await pipeline.run_once(advance_seconds=1)
    assert (pipeline.project.unthreaded, pipeline.build_report().summary.session_count) == (0, 2)
    pipeline.update_settings(thread_key="chat")
    await pipeline.run_once(advance_seconds=1)
    assert [session.thread_id for session in pipeline.list_sessions()] == ["c1"]
    assert pipeline.build_report().summary.session_count == 1


async def test_unreadable_payload_has_a_reason_and_is_parsed_once_paths_are_set(pipeline):
    run_id = pipeline.add_turn("t", HOUR)
    inputs = {"zz": {"a": "Hi", "b": "x"}, "yy": 1}
    outputs = {"ww": {"c": "Hello", "d": "y"}, "vv": 2}
    pipeline.langsmith.override_run_fields(run_id, inputs=inputs, outputs=outputs)
    await pipeline.run_once()
    (session,) = pipeline.list_sessions()
    assert (session.state, pipeline.openai.call_count) == ("unreadable", 0)
    assert "zz" in session.reason
    pipeline.update_settings(input_path="zz.a", output_path="ww.c")
    await pipeline.run_once(advance_seconds=1)
    assert [list_message_texts(record) for record in pipeline.list_records()] == [["Hi", "Hello"]]
    assert pipeline.list_session_states() == ["judged"]


async def test_personal_data_is_redacted_before_storage_and_judging(pipeline):
    pipeline.add_turn("t", HOUR, "I am pat@example.com, card 4111 1111 1111 1111, order 884213.")
    await pipeline.run_once()
    for text in (
        pipeline.openai.requests[0].text,
        list_message_texts(pipeline.list_records()[0])[0],
    ):
        assert "884213" in text and "pat@" not in text and "4111 1111" not in text


async def test_incomplete_trace_does_not_replace_a_stored_turn(pipeline):
    def fail_payload_requests(request):
        return 500 if b'"INPUTS"' in request.body else None

    run_id = pipeline.add_turn("stored", 3600)
    await pipeline.run_once()
    pipeline.langsmith.add_feedback(run_id, "thumbs", 0)
    pipeline.add_turn("new", 1800)
    pipeline.langsmith.fault = fail_payload_requests
    await pipeline.run_once(advance_seconds=1)
    assert [(session.state, session.revision) for session in pipeline.list_sessions()] == [
        ("judged", 1),
        ("unreadable", 1),
    ]

    pipeline.langsmith.fault = None
    await pipeline.run_once(advance_seconds=1)
    assert [(session.state, session.ratings) for session in pipeline.list_sessions()] == [
        ("judged", {"thumbs": 0}),
        ("judged", {}),
    ]
    assert pipeline.openai.call_count == 2
