"""Traces that are read again: those that were rated late, and those that failed to arrive."""

import pytest

from monitor.daemon.scheduler import Daemon
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.telemetry import Telemetry


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


async def test_rating_after_several_days_is_stored_without_reading_unknown_traces(pipeline):
    unknown_run_id = pipeline.add_turn("before the lookback", 5 * DAY)
    run_id = pipeline.add_turn("t", HOUR)
    await pipeline.run_once()
    await pipeline.run_once(advance_seconds=3 * DAY)
    await pipeline.run_once(advance_seconds=HOUR)
    for rated_run_id in (run_id, unknown_run_id):
        pipeline.langsmith.add_feedback(rated_run_id, "thumbs", 0, created_at=pipeline.now)
    assert await pipeline.run_once(advance_seconds=MINUTE)
    (session,) = pipeline.list_sessions()
    assert (session.state, session.ratings) == ("judged", {"thumbs": 0})
    assert pipeline.openai.call_count == 1


async def test_runs_that_fail_to_arrive_back_off_and_delay_no_other_run(pipeline):
    def fail_payload_requests(request):
        nonlocal failure_count
        if b'"INPUTS"' in request.body and (
            b'"ids"' not in request.body
            or any(run_id.encode() in request.body for run_id in failing_ids)
        ):
            failure_count += 1
            return 500
        return None

    failure_count = 0
    failing_ids = [pipeline.add_turn(f"failing-{index}", HOUR + 3 * index) for index in range(3)]
    for index in range(10):
        pipeline.add_turn(f"healthy-{index}", HOUR + index)
    pipeline.langsmith.fault = fail_payload_requests
    async with pipeline.open_connections() as (judges, _, projects):
        daemon = Daemon(pipeline.app_context, judges, projects, Telemetry())
        assert await daemon.run_once()
        assert sorted(pipeline.list_session_states()) == ["judged"] * 10 + ["unreadable"] * 3

        initial_failure_count = failure_count
        pipeline.now += 10
        assert await daemon.run_once()
        assert failure_count == initial_failure_count

        pipeline.langsmith.fault = None
        pipeline.now += MINUTE
        assert await daemon.run_once()
        assert pipeline.list_session_states() == ["judged"] * 13
