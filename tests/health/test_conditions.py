"""Each condition opens and closes in the real daemon, and normal traffic opens none."""

import pytest

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.verdict import PermanentJudgeError, ProviderConfigurationError
from monitor.health.core.conditions import SEVERITY_BY_KIND
from monitor.health.tracker import CLOCK_JUMP_GRACE_SECONDS
from monitor.ingestion.writer import TraceWriter
from monitor.prometheus.exporter import StoreExporter
from monitor.web.filters import format_condition_kind
from tests.health.simulation import DaemonSimulation, create_conversation_factory, get_office_load
from tests.support.commands import find_sample_value
from tests.support.migrated import sqlite_url as sqlite_url
from tests.web.factories import open_console_client

UNTHREADED = create_conversation_factory(has_thread_id=False)
UNRESOLVED = create_conversation_factory(0)


@pytest.fixture
def simulation(sqlite_url):
    simulation = DaemonSimulation(sqlite_url)
    yield simulation
    simulation.db.close()


async def start_without_judge(simulation, **setting_values):
    """Run the first step on one day of 500 sessions, none of which is sampled."""
    simulation.update_settings(sample_rate=0, **setting_values)
    simulation.add_traffic(-DAY, 0, 500)
    await simulation.run_step()
    assert simulation.list_conditions() == []


async def test_silence_opens_on_the_second_day_and_closes_with_new_traffic(database_url):
    simulation = DaemonSimulation(database_url)
    with simulation.context:
        await start_without_judge(simulation)
        stopped_at = simulation.now
        await simulation.run_step(4 * HOUR)
        await simulation.run_step(CLOCK_JUMP_GRACE_SECONDS)
        (condition,) = simulation.list_conditions()
        assert (condition.kind, condition.severity) == ("traffic_stopped", "critical")
        assert condition.started_at == pytest.approx(stopped_at, abs=15 * MINUTE)

        await simulation.run_step(50 * DAY)
        assert simulation.list_condition_kinds() == ["traffic_stopped"]
        simulation.add_traffic(0, HOUR, 500)
        await simulation.run_step(HOUR)
        assert simulation.list_conditions() == []


async def test_traffic_that_resumes_after_a_silence_is_no_collapse(simulation):
    await start_without_judge(simulation)
    await simulation.run_step(8 * HOUR)
    simulation.add_traffic(0, 20 * MINUTE, 500)
    await simulation.run_step(20 * MINUTE)
    assert simulation.list_conditions() == []


async def test_sessions_that_are_read_but_not_closed_after_downtime_count(simulation):
    await start_without_judge(simulation)
    simulation.add_traffic(0, 10 * HOUR, 500)
    simulation.now += 10 * HOUR
    writer = TraceWriter(simulation.context, simulation.project)
    await writer.write_traces(list(simulation.source.traces.values()), "live", simulation.now)
    assert simulation.list_conditions() == []


async def test_first_night_and_weekend_of_an_office_project_open_nothing(simulation):
    simulation.update_settings(sample_rate=0)
    simulation.now += 2 * DAY
    simulation.add_traffic(-DAY, 4 * DAY, 300, get_load=get_office_load)
    for hours in (0, 11, 12, 6, 24, 16, 3, 3):
        await simulation.run_step(hours * HOUR)
        assert simulation.list_conditions() == []


@pytest.mark.parametrize("jump_hours", [3, 72])
async def test_clock_that_jumps_ahead_and_back_opens_nothing(simulation, jump_hours):
    await start_without_judge(simulation)
    simulation.add_traffic(0, HOUR, 500)
    for offset_hours in (jump_hours, jump_hours, 0, 0):
        simulation.clock_offset = offset_hours * HOUR
        await simulation.run_step(5 * MINUTE)
        assert simulation.list_conditions() == []


async def test_silence_between_two_processes_is_reported_at_once(simulation):
    await start_without_judge(simulation)
    simulation.update_settings()
    await simulation.run_step(4 * HOUR)
    assert simulation.list_condition_kinds() == ["traffic_stopped"]


@pytest.mark.parametrize(
    ("monday_per_day", "expected_kinds"), [(500, []), (0, ["traffic_stopped"])]
)
async def test_first_weekend_without_traffic_is_a_warning_until_monday(
    simulation, monday_per_day, expected_kinds
):
    simulation.now += 2 * DAY + 14 * HOUR  # Saturday 00:00.
    await start_without_judge(simulation)
    simulation.add_traffic(2 * DAY, 3 * DAY, monday_per_day)
    kinds = []
    for hours in (6, 18, 23, 1.25, 13):
        await simulation.run_step(hours * HOUR)
        await simulation.run_step(CLOCK_JUMP_GRACE_SECONDS)
        kinds.append(simulation.list_condition_kinds())
    assert kinds[2] == ["traffic_low"]
    assert all(set(step_kinds) <= {"traffic_low"} for step_kinds in kinds[:-1])
    assert kinds[-1] == expected_kinds


async def test_collapse_stays_open_until_traffic_recovers(simulation):
    await start_without_judge(simulation)
    simulation.add_traffic(0, 12 * HOUR, 50)
    simulation.add_traffic(12 * HOUR, 16 * HOUR, 500)
    kinds = []
    for _ in range(4):
        await simulation.run_step(4 * HOUR)
        kinds.append(simulation.list_condition_kinds())
    assert kinds[1:] == [["traffic_collapsed"], ["traffic_collapsed"], []]


@pytest.mark.parametrize("step_hours", [[3, 27], [30]])
async def test_lost_thread_ids_replace_the_silence(simulation, step_hours):
    await start_without_judge(simulation)
    simulation.add_traffic(0, 30 * HOUR, 500, UNTHREADED)
    for hours in step_hours:
        await simulation.run_step(hours * HOUR)
        assert simulation.list_condition_kinds() == ["thread_ids_lost"]
    simulation.add_traffic(0, 3 * HOUR, 500)
    await simulation.run_step(3 * HOUR)
    assert "thread_ids_lost" not in simulation.list_condition_kinds()


async def test_project_that_never_had_a_thread_id_is_reported(simulation):
    simulation.add_traffic(-DAY, 0, 30, UNTHREADED)
    await simulation.run_step()
    assert simulation.list_condition_kinds() == ["thread_ids_lost"]


async def test_steady_background_runs_without_thread_ids_open_nothing(simulation):
    simulation.update_settings(sample_rate=0)
    simulation.add_traffic(-DAY, DAY, 100, get_load=get_office_load)
    simulation.add_traffic(-DAY, DAY, 500, UNTHREADED)
    for _ in range(4):
        await simulation.run_step(6 * HOUR)
        assert simulation.list_conditions() == []


@pytest.mark.parametrize("history_seconds", [0, DAY])
async def test_total_exclusion_opens_and_closes(simulation, history_seconds):
    simulation.update_settings(sample_rate=0, exclude="metadata:env=test")
    simulation.add_traffic(-history_seconds, 0, 300)
    simulation.add_traffic(0, 6 * HOUR, 300, create_conversation_factory(metadata={"env": "test"}))
    simulation.add_traffic(6 * HOUR, 7 * HOUR, 300)
    await simulation.run_step()
    await simulation.run_step(6 * HOUR)
    assert simulation.list_condition_kinds() == ["all_excluded"]
    await simulation.run_step(HOUR)
    assert simulation.list_conditions() == []


async def test_excluded_probes_at_night_open_nothing(simulation):
    simulation.update_settings(sample_rate=0, exclude="metadata:env=test")
    simulation.add_traffic(-DAY, DAY, 200, get_load=get_office_load)
    simulation.add_traffic(-DAY, DAY, 200, create_conversation_factory(metadata={"env": "test"}))
    await simulation.run_step()
    await simulation.run_step(21 * HOUR)
    assert simulation.list_conditions() == []


@pytest.mark.parametrize(
    ("factory", "sample_rate"),
    [(UNRESOLVED, 1), (create_conversation_factory(outputs={"error": "upstream failed"}), 0)],
)
async def test_total_failure_opens_without_a_baseline(simulation, factory, sample_rate):
    simulation.update_settings(sample_rate=sample_rate)
    simulation.add_traffic(-HOUR, 0, 2000)
    simulation.add_traffic(0, 40 * MINUTE, 2000, factory)
    simulation.add_traffic(40 * MINUTE, 80 * MINUTE, 2000)
    await simulation.run_step(40 * MINUTE)
    assert simulation.list_condition_kinds() == ["agent_failing"]
    await simulation.run_step(40 * MINUTE)
    assert simulation.list_conditions() == []


async def test_agent_that_only_routes_to_people_is_not_failing(simulation):
    factory = create_conversation_factory(0, handoff_tool="transfer_to_human")
    simulation.add_traffic(-2 * HOUR, 0, 2000, factory)
    await simulation.run_step()
    assert simulation.list_conditions() == []


@pytest.mark.parametrize(
    ("refused_per_day", "expected_kinds"),
    [(20, []), (300, ["unknown_share"]), (40_000, ["verdicts_stopped", "unknown_share"])],
)
async def test_refused_sessions_by_share(simulation, refused_per_day, expected_kinds):
    refusal = PermanentJudgeError("content_filter", "The provider filtered the transcript.")
    simulation.backend.fault = lambda text: refusal if "forbidden" in text else None
    seconds = 5 * MINUTE if refused_per_day > 1000 else 3 * HOUR
    factory = create_conversation_factory(marker="forbidden")
    simulation.add_traffic(-seconds, 0, 1000)
    simulation.add_traffic(-seconds, 0, refused_per_day, factory)
    await simulation.run_step()
    await simulation.run_step(16 * MINUTE)
    assert simulation.list_condition_kinds() == expected_kinds


async def test_missed_handoff_tool_is_named_in_the_gauge(simulation):
    simulation.update_settings(handoff_tools="transfer_to_human")
    simulation.add_traffic(-3 * HOUR, 0, 300)
    simulation.add_traffic(-3 * HOUR, 0, 200, create_conversation_factory(handoff_tool='page"<b>'))
    await simulation.run_step()
    exposition = StoreExporter(simulation.context).render_exposition()
    assert find_sample_value(exposition, "monitor_condition", kind="handoffs_missed") == 1
    assert find_sample_value(
        exposition, "monitor_condition_start_timestamp_seconds", subjects='page"<b>'
    )
    with open_console_client(simulation.context) as client:
        assert "page&#34;&lt;b&gt;" in client.get("/").text


async def test_exhausted_quota_is_a_notice_on_each_page_and_then_pages(simulation):
    simulation.add_traffic(-HOUR, 2 * HOUR, 2000)
    await simulation.run_step()
    error = ProviderConfigurationError("quota", "The provider's quota is exhausted.")
    simulation.backend.fault = lambda _text: error
    await simulation.run_step(20 * MINUTE)
    assert simulation.list_condition_kinds() == ["judge_failing"]
    with open_console_client(simulation.context) as client:
        for path in ("/", "/sessions", "/calibration"):
            assert "quota is exhausted" in client.get(path).text
        assert "None found" not in client.get("/").text

    await simulation.run_step(20 * MINUTE)
    assert simulation.list_condition_kinds() == ["verdicts_stopped"]
    simulation.backend.fault = lambda _text: None
    simulation.update_settings()
    await simulation.run_step(MINUTE)
    assert simulation.list_conditions() == []


async def test_spent_budget_with_waiting_sessions(simulation):
    simulation.add_traffic(-HOUR, 0, 2000)
    await simulation.run_step()
    simulation.update_settings(daily_budget_usd=0.001, always_judge="metadata:urgent=yes")
    factory = create_conversation_factory(metadata={"urgent": "yes"})
    simulation.add_traffic(0, HOUR, 500, factory)
    await simulation.run_step(HOUR)
    assert simulation.list_condition_kinds() == ["budget_spent"]


@pytest.mark.parametrize(("offset", "kind"), [(HOUR, "source_stalled"), (-HOUR, "clock_ahead")])
async def test_watermark_is_checked_without_a_daemon(simulation, offset, kind):
    await simulation.run_step()
    simulation.clock_offset = offset
    assert simulation.list_condition_kinds() == [kind]
    exposition = StoreExporter(simulation.context).render_exposition()
    assert find_sample_value(exposition, "monitor_condition", kind=kind) == 1


def test_every_kind_has_a_separate_console_label():
    assert len({format_condition_kind(kind) for kind in SEVERITY_BY_KIND}) == len(SEVERITY_BY_KIND)
