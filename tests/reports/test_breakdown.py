"""Rates and costs by dimension, in the report, the export and the gauges."""

import math
from copy import replace
from itertools import permutations, product
from random import Random

import pytest

from monitor.cli.render.report import print_reports
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.dimensions import TOPIC_DIMENSION, Dimension
from monitor.domain.durations import DAY, HOUR
from monitor.domain.errors import MonitorError
from monitor.domain.periods import Period
from monitor.prometheus.exporter import StoreExporter
from monitor.reports.breakdown import build_breakdown, build_cell_filter
from monitor.reports.dimensions import list_dimensions
from monitor.reports.overview import build_overview
from monitor.reports.report import build_report
from monitor.reports.responses import serialize_breakdown, serialize_report
from monitor.sessions.listing import build_session_listing
from monitor.sessions.records import iter_project_records, serialize_session
from monitor.storage import rollups, sessions
from tests.calibration.helpers import CalibrationHarness
from tests.reports.helpers import add_topic, store_sessions
from tests.support.commands import find_sample_value

RESOLVED = {"signals": {"resolution": "assumed", "failure_reason": "none"}}
UNRESOLVED = {"signals": {"resolution": "unresolved", "failure_reason": "tool_failure"}}


@pytest.fixture
def harness(sqlite_url):
    harness = CalibrationHarness(sqlite_url, segments="release", handoff_cost_usd=5)
    yield harness
    harness.db.close()


def get_breakdown(harness, names, since=-math.inf):
    return build_breakdown(harness.app_context, harness.project, names, since)


def get_summaries(harness, names):
    return {cell.labels: cell.summary for cell in get_breakdown(harness, names).cells}


def test_rollups_scans_and_filters_agree_after_topics_change(database_url, monkeypatch):
    harness = CalibrationHarness(database_url, segments="release")
    rng = Random(0)
    topic_ids = [None, add_topic(harness, "VPN"), add_topic(harness, "VPN")]
    rows = [
        {
            **rng.choice([RESOLVED, UNRESOLVED, {"state": "unsampled"}, {"state": "excluded"}]),
            "probability": 0.5,
            "handoff": rng.choice(["yes", "no"]),
            "age_seconds": rng.uniform(0, 3 * DAY),
            "metadata": rng.choice([{}, {"release": "1"}, {"release": "2,1"}]),
            "failed_tools": rng.choice([None, [], ['é"%'], ["search", 'é"%']]),
            "agent_cost_usd": rng.choice([None, 0.0, rng.random() / 100, 1e300]),
            "agent_input_tokens": rng.choice([None, 900, 2**63 - 1]),
            "reply_seconds": rng.choice([None, round(rng.random() * 9, 3)]),
        }
        for _ in range(120)
    ]
    stored = store_sessions(harness, rows)
    with harness.app_context as context:
        with context.db.lock_project(harness.project.id) as (tx, project):
            changes = [(row, replace(row, topic_id=rng.choice(topic_ids))) for row in stored]
            sessions.update_sessions(tx, project, changes)
            by_topic = rollups.load_cell_tallies(tx, project, [TOPIC_DIMENSION], -math.inf)
            dimensions = [TOPIC_DIMENSION, Dimension("metadata", "absent")]
            scanned = rollups.load_cell_tallies(tx, project, dimensions, -math.inf)
            for pair, since in product(
                permutations([TOPIC_DIMENSION, Dimension("metadata", "release")]),
                (-math.inf, harness.now - 2 * DAY - 77),
            ):
                expected = rollups.load_cell_tallies(tx, replace(project, segments=()), pair, since)
                with monkeypatch.context() as patch:
                    if since == -math.inf:
                        patch.delattr(rollups, "scan_sessions")
                    assert rollups.load_cell_tallies(tx, project, pair, since) == expected
        assert {values[:1]: tally for values, tally in scanned.items()} == by_topic

        for names in ("topic", "failed_tool,release", "resolution,topic"):
            breakdown = get_breakdown(harness, names, harness.now - 2 * DAY - 77)
            assert len({cell.labels for cell in breakdown.cells}) == len(breakdown.cells) > 2
            for cell in breakdown.cells:
                if session_filter := build_cell_filter(breakdown, cell):
                    listing = build_session_listing(context, project, session_filter, limit=200)
                    assert len(listing.records) == sum(cell.summary.state_counts.values())
                else:
                    assert (names, cell.values[0]) == ("resolution,topic", "(none)")


def test_costs_count_every_session_and_divide_by_resolutions(harness, capsys):
    usage = {"agent_cost_usd": 0.02, "agent_input_tokens": 900, "agent_output_tokens": 100}
    store_sessions(
        harness,
        [RESOLVED | usage | {"reply_seconds": 1.0}] * 4
        + [UNRESOLVED | usage | {"reply_seconds": 4.0, "handoff": "yes"}] * 2
        + [{"signals": {"resolution": "no_request"}} | usage] * 2
        + [{"state": "excluded", "agent_cost_usd": 9.0}],
    )
    report = build_report(harness.app_context, harness.project, -math.inf)
    costs = serialize_report(report)["outcome_costs"]
    assert (costs["agent_cost_usd"], costs["agent_cost_per_session_usd"]) == (0.16, 0.02)
    per_resolution = costs["agent_cost_per_resolution_usd"]
    assert per_resolution["low"] < per_resolution["value"] == 0.04 < per_resolution["high"]
    assert (costs["reply_seconds"], costs["input_tokens_per_session"]) == (2, 900)
    assert (costs["handoffs"]["value"], costs["handoff_cost_usd"]["value"]) == (2, 10)

    print_reports(harness.app_context, [harness.project], Period(), "failure_reason", as_json=False)
    output = capsys.readouterr().out
    assert "$0.0400 (" in output and "$10.00 for 2" in output
    exposition = StoreExporter(harness.app_context).render_exposition()
    assert find_sample_value(exposition, "monitor_handoff_cost_usd", window="1h") == 10


def test_handoff_cost_setting_applies_without_reading_sessions_again(harness):
    for cost_usd, expected in ((None, 5), (0, 0), (8, 8)):
        context = AppContext(Settings(handoff_cost_usd=cost_usd), harness.db)
        assert context.list_projects()[0].handoff_cost_usd == expected


def test_unreported_cost_and_no_resolution_are_not_zero(harness):
    store_sessions(harness, [UNRESOLVED])
    (summary,) = get_summaries(harness, "resolution").values()
    assert summary.costs.agent_cost_usd is summary.costs.reply_seconds is None
    store_sessions(harness, [UNRESOLVED | {"agent_cost_usd": 0.5}])
    (summary,) = get_summaries(harness, "resolution").values()
    per_resolution = summary.costs.agent_cost_per_resolution_usd
    assert per_resolution.value is per_resolution.high is None and per_resolution.low > 0.5


@pytest.mark.parametrize("is_topic_sampled", [True, False])
def test_topic_is_unbiased_when_handoffs_are_always_judged(harness, is_topic_sampled):
    topic = {"topic_id": add_topic(harness, "VPN")}
    cheap = {"probability": 0.1, "agent_cost_usd": 0.01}
    store_sessions(
        harness,
        [UNRESOLVED | topic | {"handoff": "yes", "agent_cost_usd": 0.06}] * 20
        + [RESOLVED | topic | cheap] * 8
        + [{"state": "unsampled"} | cheap | ({} if is_topic_sampled else topic)] * 72,
    )
    for names in ("topic", "topic,release"):
        summaries = get_summaries(harness, names)
        (summary,) = [summary for labels, summary in summaries.items() if labels[0] == "VPN"]
        assert summary.metrics["resolution"].value == pytest.approx(0.8)
        assert summary.metrics["containment"].value == pytest.approx(0.8)
        assert summary.metrics["containment"].is_exact is not is_topic_sampled
        assert summary.costs.agent_cost_per_session_usd == pytest.approx(0.02)
        assert summary.costs.handoff_cost_usd.value == pytest.approx(100)
        total_count = sum(summary.estimated_session_count for summary in summaries.values())
        assert total_count == pytest.approx(100)
    assert get_summaries(harness, "resolution")["assumed",].estimated_session_count == 80


def test_session_with_several_rare_failed_tools_counts_once_under_other(harness):
    frequent_tools = [f"tool{index}" for index in range(rollups.MAX_SEGMENT_VALUES)]
    store_sessions(harness, [UNRESOLVED | {"failed_tools": frequent_tools}] * 2)
    store_sessions(harness, [UNRESOLVED | {"failed_tools": ["rare1", "rare2"]}])
    summaries = get_summaries(harness, "failed_tool")
    assert (summaries["tool7",].session_count, summaries["(other)",].session_count) == (2, 1)


def test_custom_key_named_topic_keeps_its_meaning(harness):
    topic_id = add_topic(harness, "VPN")
    store_sessions(harness, [RESOLVED | {"topic_id": topic_id, "metadata": {"topic": "mine"}}])
    body = serialize_breakdown(get_breakdown(harness, "topic,@topic"))
    assert body["topic,@topic"]["mine"]["VPN"]["topic_id"] == topic_id
    dimensions = list_dimensions(harness.app_context, harness.project)
    assert (dimensions["topic"].kind, dimensions["@topic"].kind) == ("metadata", "topic")
    (record,) = iter_project_records(harness.app_context, harness.project, -math.inf)
    assert serialize_session(record)["topic"] == {"id": topic_id, "name": "VPN"}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a,b,c", "at most 2"),
        ("topic,@topic", "same dimension"),
        ("@signal.absent", "not a dimension"),
        ("topics", "Did you mean 'topic'"),
        ("topic", "Run `monitor topics`"),
    ],
)
def test_unusable_dimension_is_an_error(harness, names, message):
    store_sessions(harness, [RESOLVED])
    with pytest.raises(MonitorError, match=message):
        print_reports(harness.app_context, [harness.project], Period(), names, as_json=True)


def test_overview_omits_sessions_from_the_end_of_the_period_on(harness):
    store_sessions(harness, [RESOLVED | {"age_seconds": age} for age in (DAY, 101, 100, 99)])
    overview = build_overview(harness.app_context, harness.project, -math.inf, harness.now - 100)
    assert overview.report.summary.session_count == 2
    assert sum(point.session_count for point in overview.points.values()) == 2
    assert overview.segments["release"]["(none)"].session_count == 2


def test_gauges_have_the_largest_topics_without_keyword_names(harness):
    topic_ids = [add_topic(harness, f"secret{index}", "keywords") for index in range(21)]
    topic_ids[0] = add_topic(harness, "Refunds", "model")
    rows = [RESOLVED | {"topic_id": topic_id} for topic_id in [*topic_ids[:20], None]]
    store_sessions(harness, rows * 6 + [RESOLVED | {"topic_id": topic_ids[20]}] * 5)
    exposition = StoreExporter(harness.app_context).render_exposition()
    assert exposition.count("monitor_topic_sessions{") == 20 and "secret" not in exposition
    assert find_sample_value(exposition, "monitor_topic_sessions", topic="Refunds") == 6
    assert f'topic_id="{topic_ids[20]}"' not in exposition


@pytest.mark.parametrize("is_one_topic_broken", [True, False])
def test_drop_names_a_topic_only_if_it_fell_alone(harness, is_one_topic_broken):
    topic_ids = [add_topic(harness, name) for name in ("VPN", "Billing", "Email")]
    rows = []
    for index in range(1500):
        age_seconds, topic_id = index * 300 + 1, topic_ids[index % 3]
        is_broken = age_seconds < 12 * HOUR and (
            topic_id == topic_ids[0] or not is_one_topic_broken
        )
        outcome = UNRESOLVED if is_broken or index % 10 == 0 else RESOLVED
        rows.append(outcome | {"topic_id": topic_id, "age_seconds": age_seconds})
    store_sessions(harness, rows)
    body = serialize_report(build_report(harness.app_context, harness.project, -math.inf))
    (drop,) = [drop for drop in body["drops"] if drop["metric"] == "resolution"]
    exposition = StoreExporter(harness.app_context).render_exposition()
    assert (
        bool(find_sample_value(exposition, "monitor_drop_info", metric="resolution", topic="VPN"))
        is is_one_topic_broken
    )
    assert (drop["topic"] and drop["topic"]["name"]) == ("VPN" if is_one_topic_broken else None)
