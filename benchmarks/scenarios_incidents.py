"""The incidents and quiet controls of `benchmarks.scenarios`. Each incident starts at time 0."""

import shutil
import tempfile
from collections.abc import Awaitable, Callable
from copy import replace
from pathlib import Path

from msgspec import Struct

from benchmarks.scenarios_alerts import ScrapeRecorder
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.periods import Period
from monitor.domain.verdict import PermanentJudgeError, ProviderConfigurationError, ProviderError
from monitor.ingestion.backfill import backfill_project
from monitor.reports.report import build_report
from monitor.sources.base import SourceError
from tests.health.simulation import (
    CALL_USAGE,
    Conversation,
    ConversationFactory,
    DaemonSimulation,
    create_conversation_factory,
    get_office_load,
)

SESSIONS_PER_DAY = 2000
SHIPPED_JUDGE_PATH = Path(__file__).parent.parent / "prompts/support.yaml"
EXTRA_JUDGE = "name: extra\nsignals:\n  apologised: {type: yes_no, question: 'Did it apologise?'}\n"
ERROR_PAYLOAD = {"error": "The upstream service failed."}

type ScenarioFunction = Callable[[DaemonSimulation, ScrapeRecorder], Awaitable[str | None]]


def create_topic_factory(refund_fraction=0.2, rate_change=0.0, **fields) -> ConversationFactory:
    """Return a factory of two topics, which resolve at 80% and 40%: by default 72% together."""

    def create_conversation(rng, _time):
        topic, rate = ("refund", 0.4) if rng.random() < refund_fraction else ("order", 0.8)
        is_resolved = rng.random() < rate + rate_change
        return Conversation(is_resolved=is_resolved, metadata={"topic": topic}, **fields)

    return create_conversation


NORMAL = create_topic_factory()
REGRESSED = create_conversation_factory(0.25, metadata={"topic": "order"})


class Scenario(Struct, frozen=True):
    #: Returns a note on the figures, or None.
    run: ScenarioFunction
    #: The alerts that must fire. No other may page, and if there are none, no other may fire.
    expected: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    history_days: int = 9
    step_seconds: int = 5 * MINUTE
    history_factory: ConversationFactory = NORMAL


def create_traffic_change(factory, seconds, fraction=1.0, **setting_values) -> ScenarioFunction:
    """Return a scenario in which `fraction` of the usual traffic arrives, all from `factory`."""

    async def run_scenario(simulation, recorder):
        simulation.update_settings(**setting_values)
        simulation.add_traffic(0, seconds, fraction * SESSIONS_PER_DAY, factory)
        await recorder.run_daemon(seconds)

    return run_scenario


def describe_resolution(simulation, since, conversations) -> str:
    """Return the reported interval, and assert that it holds the rate of `conversations`."""
    estimate = build_report(simulation.context, simulation.project, since).summary.metrics[
        "resolution"
    ]
    true_rate = sum(item.is_resolved for item in conversations) / len(conversations)
    assert estimate.low <= true_rate <= estimate.high, (estimate, true_rate)
    return f"resolution {estimate.low:.2f} to {estimate.high:.2f}, true {true_rate:.2f}"


def count_sessions(simulation, since) -> dict[str, int]:
    return build_report(simulation.context, simulation.project, since).summary.state_counts


async def run_refusals(simulation, recorder):
    refusal = PermanentJudgeError("content_filter", "The provider filtered the transcript.")
    simulation.backend.fault = lambda text: refusal if "forbidden" in text else None
    start, refused = simulation.now, create_conversation_factory(0, marker="forbidden")
    conversations = simulation.add_traffic(0, 16 * HOUR, 0.85 * SESSIONS_PER_DAY, NORMAL)
    conversations += simulation.add_traffic(0, 16 * HOUR, 0.15 * SESSIONS_PER_DAY, refused)
    await recorder.run_daemon(16 * HOUR)
    return describe_resolution(simulation, start, conversations)


async def run_outage_at_installation(simulation, recorder):
    simulation.add_traffic(
        0, HOUR, SESSIONS_PER_DAY, create_conversation_factory(0, outputs=ERROR_PAYLOAD)
    )
    await recorder.run_daemon(HOUR)


async def run_renamed_handoff_tool(simulation, recorder):
    handoffs = create_conversation_factory(0, handoff_tool="page_staff")
    simulation.add_traffic(0, HOUR, 0.9 * SESSIONS_PER_DAY, NORMAL)
    simulation.add_traffic(0, HOUR, 0.1 * SESSIONS_PER_DAY, handoffs)
    await recorder.run_daemon(HOUR)
    (condition,) = simulation.list_conditions()
    return f"names {', '.join(condition.subjects)}"


def create_judge_change(edit_judges, delay_seconds) -> ScenarioFunction:
    """Return a scenario that calls `edit_judges(directory)` `delay_seconds` into a regression."""

    async def run_scenario(simulation, recorder):
        simulation.add_traffic(0, delay_seconds + 2 * HOUR, SESSIONS_PER_DAY, REGRESSED)
        await recorder.run_daemon(delay_seconds)
        with tempfile.TemporaryDirectory() as directory:
            shutil.copy(SHIPPED_JUDGE_PATH, directory)
            edit_judges(Path(directory))
            simulation.update_settings(judges_dir=directory)
            await recorder.run_daemon(2 * HOUR)
        findings = build_report(simulation.context, simulation.project, 0).findings
        assert any(item.should_page for item in findings if item.drop.metric == "resolution")

    return run_scenario


def add_signal(directory: Path) -> None:
    (directory / "extra.yaml").write_text(EXTRA_JUDGE)


def edit_rubric(directory: Path) -> None:
    path = directory / SHIPPED_JUDGE_PATH.name
    path.write_text(path.read_text().replace("You audit", "You review"))


async def run_drop_before_installation(simulation, recorder):
    simulation.add_traffic(-12 * DAY, -2 * DAY, 500, NORMAL)
    simulation.add_traffic(-2 * DAY, HOUR, 500, REGRESSED)
    judges, monitored = await simulation.connect_project()
    await backfill_project(
        simulation.context,
        judges,
        monitored.project,
        monitored.source,
        Period(simulation.now - 14 * DAY),
        confirm_cost=bool,
    )
    await recorder.run_daemon(30 * MINUTE)


async def run_spent_budget(simulation, recorder):
    start = simulation.now
    conversations = simulation.add_traffic(0, HOUR, SESSIONS_PER_DAY, NORMAL)
    await recorder.run_daemon(HOUR)
    simulation.update_settings(daily_budget_usd=CALL_USAGE.usd)
    conversations += simulation.add_traffic(
        0, 2 * HOUR, SESSIONS_PER_DAY, create_conversation_factory(0)
    )
    await recorder.run_daemon(2 * HOUR)
    return describe_resolution(simulation, start, conversations)


async def run_failing_sessions(simulation, recorder):
    error = ProviderError("server_error", "The provider returned HTTP 500.")
    simulation.backend.fault = lambda text: error if "poison" in text else None
    start = simulation.now
    simulation.is_clock_running = True
    poison = create_conversation_factory(marker="poison")
    simulation.add_traffic(0, 5 * MINUTE, 30 * DAY / (5 * MINUTE), poison)
    healthy_count = len(simulation.add_traffic(0, 40 * MINUTE, SESSIONS_PER_DAY, NORMAL))
    simulation.add_traffic(40 * MINUTE, HOUR, SESSIONS_PER_DAY, NORMAL)
    await recorder.run_daemon(HOUR)
    judged_count = count_sessions(simulation, start)["judged"]
    assert judged_count >= healthy_count
    return f"all {judged_count} healthy sessions that closed are judged"


async def run_source_outage(simulation, recorder):
    async def fail_scan(_start, _end):
        raise SourceError("The source returned HTTP 503.")
        yield

    await recorder.run_daemon(0)
    simulation.source.scan_traces = fail_scan
    simulation.allows_job_failures = True
    await recorder.run_daemon(45 * MINUTE)


async def run_clock_jump(simulation, recorder):
    start = simulation.now
    expected_count = len(simulation.add_traffic(0, 40 * MINUTE, SESSIONS_PER_DAY, NORMAL))
    simulation.add_traffic(40 * MINUTE, HOUR, SESSIONS_PER_DAY, NORMAL)
    await recorder.run_daemon(5 * MINUTE)
    simulation.clock_offset = 72 * HOUR
    await recorder.run_daemon(5 * MINUTE)
    simulation.clock_offset = 0
    await recorder.run_daemon(50 * MINUTE)
    judged_count = count_sessions(simulation, start)["judged"]
    assert judged_count >= expected_count
    return f"all {judged_count} sessions that closed are judged"


async def run_slow_decline(simulation, recorder):
    start = simulation.now

    def create_conversation(rng, time):
        week_count = max(time - start, 0) / (7 * DAY)
        return Conversation(is_resolved=rng.random() < 0.75 - 0.02 * week_count)

    simulation.update_settings(lookback="21d")
    simulation.add_traffic(-21 * DAY, 56 * DAY, 300, create_conversation)
    await recorder.run_daemon(56 * DAY)


async def run_mix_shift(simulation, recorder):
    simulation.add_traffic(0, 4 * HOUR, SESSIONS_PER_DAY, create_topic_factory(refund_fraction=0.8))
    await recorder.run_daemon(4 * HOUR)
    findings = build_report(simulation.context, simulation.project, 0).findings
    (attribution,) = (item.attribution for item in findings if item.drop.metric == "resolution")
    assert attribution.mix and not attribution.segments, attribution
    return f"reported as a shift to {attribution.mix.value}, with no segment blamed"


async def run_exhausted_quota(simulation, recorder):
    simulation.add_traffic(0, HOUR, SESSIONS_PER_DAY, REGRESSED)
    error = ProviderConfigurationError("quota", "The provider's quota is exhausted.")
    simulation.backend.fault = lambda _text: error
    await recorder.run_daemon(HOUR)


def create_quiet_control(sessions_per_day, get_load) -> ScenarioFunction:
    """Return a scenario of nine normal days from installation, which include a weekend."""

    async def run_scenario(simulation, recorder):
        simulation.add_traffic(-DAY, 9 * DAY, sessions_per_day, NORMAL, get_load, noise=0.3)
        await recorder.run_daemon(9 * DAY)

    return run_scenario


DROP, FAILING = "MonitorScoreDrop", "MonitorAgentFailing"
_error_payloads = Scenario(
    create_traffic_change(create_conversation_factory(0, outputs=ERROR_PAYLOAD), HOUR),
    (FAILING, DROP),
)
_silence = Scenario(create_traffic_change(NORMAL, HOUR, fraction=0), ("MonitorTrafficStopped",))

SCENARIOS = {
    "refusals": Scenario(run_refusals, (DROP, "MonitorLowCoverage"), step_seconds=30 * MINUTE),
    "error_payloads": _error_payloads,
    "error_payloads_after_one_day": replace(
        _error_payloads, expected=(FAILING,), allowed=(DROP,), history_days=1
    ),
    "error_payloads_at_installation": Scenario(
        run_outage_at_installation, (FAILING,), history_days=0
    ),
    "silence": _silence,
    "silence_after_one_day": replace(_silence, history_days=1),
    "collapse": Scenario(
        create_traffic_change(NORMAL, 90 * MINUTE, fraction=0.1),
        ("MonitorTrafficCollapsed",),
        ("MonitorTrafficStopped",),
    ),
    "lost_thread_ids": Scenario(
        create_traffic_change(create_topic_factory(has_thread_id=False), HOUR),
        ("MonitorThreadIdsLost",),
    ),
    "all_excluded": Scenario(
        create_traffic_change(NORMAL, HOUR, exclude="metadata:topic"), ("MonitorAllExcluded",)
    ),
    "renamed_handoff_tool": Scenario(run_renamed_handoff_tool, ("MonitorHandoffsMissed",)),
    "signal_added_during_drop": Scenario(
        create_judge_change(add_signal, 90 * MINUTE), (DROP,), step_seconds=10 * MINUTE
    ),
    "regression_with_new_rubric": Scenario(
        create_judge_change(edit_rubric, 0), (DROP,), step_seconds=10 * MINUTE
    ),
    "drop_before_installation": Scenario(run_drop_before_installation, (DROP,), history_days=0),
    "spent_budget": Scenario(run_spent_budget, ("MonitorBudgetSpent",), step_seconds=10 * MINUTE),
    "failing_sessions": Scenario(run_failing_sessions, allowed=("MonitorJudgeErrors", DROP)),
    "source_outage": Scenario(run_source_outage, ("MonitorSourceStalled",)),
    "clock_jump": Scenario(run_clock_jump, allowed=("MonitorTrafficStopped",)),
    "slow_decline": Scenario(
        run_slow_decline, ("MonitorSlowDecline",), (DROP,), history_days=0, step_seconds=DAY
    ),
    "mix_shift": Scenario(run_mix_shift, (DROP,), step_seconds=10 * MINUTE),
    "exhausted_quota": Scenario(
        run_exhausted_quota, ("MonitorJudgeFailing", "MonitorVerdictsStopped")
    ),
    "drop_of_20_points": Scenario(
        create_traffic_change(create_topic_factory(rate_change=-0.2), 4 * HOUR),
        (DROP,),
        step_seconds=10 * MINUTE,
    ),
    "quiet_office_hours": Scenario(
        create_quiet_control(1000, get_office_load), history_days=0, step_seconds=HOUR
    ),
    "quiet_nights": Scenario(
        create_quiet_control(300, lambda time: 0.1 + get_office_load(time)),
        history_days=0,
        step_seconds=HOUR,
    ),
}
