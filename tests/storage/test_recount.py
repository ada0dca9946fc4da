"""Hand-off rules are checked against the judge, and a corrected rule recounts stored sessions."""

import math

import pytest

from monitor.cli.render.report import print_reports
from monitor.domain.durations import DAY, HOUR
from monitor.domain.periods import Period
from monitor.privacy.retention import apply_retention
from monitor.sessions.handoff_check import diagnose_handoff_rules
from monitor.storage import recount, rollups, schema, sessions
from tests.support.pipeline import PROJECT


async def run_traffic(pipeline, tool, **settings):
    """Judge 10 sessions, of which 4 call `tool`, have the tag `escalated` and are handed off."""
    pipeline.update_settings(**{"handoff_tools": "transfer_to_human", **settings})
    pipeline.openai.answer = lambda request: {"handed_off": tool in request.text}
    for index in range(10):
        tools, tags = (["search", tool], ["escalated"]) if index < 4 else (["search"], [])
        pipeline.add_turn(f"t{index}", HOUR, tools=tools, tags=tags)
    assert await pipeline.run_once()


def restart_with_settings(pipeline, **settings):
    pipeline.update_settings(**settings)
    pipeline.app_context.configure_project(PROJECT, pipeline.project.signals, "", "daemon")


def get_containment(pipeline):
    estimate = pipeline.build_report().summary.metrics["containment"]
    return pytest.approx(estimate.value), estimate.is_exact


def assert_rollups_match_sessions(pipeline):
    project = pipeline.project
    with pipeline.db.begin_write() as tx:
        stored_tally = rollups.load_total_tally(tx, project, -math.inf)
        sessions.rebuild_rollups(tx, project)
        assert rollups.load_total_tally(tx, project, -math.inf) == stored_tally


async def test_builtin_pattern_counts_beside_rules_unless_it_is_exempt(pipeline):
    await run_traffic(pipeline, "escalate_to_human")
    assert get_containment(pipeline) == (0.6, True)
    (message,) = diagnose_handoff_rules(pipeline.app_context, PROJECT)
    assert "escalate_to_human" in message

    restart_with_settings(pipeline, non_handoff_tools="escalate_*")
    assert get_containment(pipeline) == (1.0, True)
    assert diagnose_handoff_rules(pipeline.app_context, PROJECT) == []


async def test_missed_tool_is_named_until_the_rule_is_corrected(pipeline, capsys, monkeypatch):
    await run_traffic(pipeline, "page_the_desk")
    assert get_containment(pipeline) == (0.6, False)
    assert "page_the_desk" in diagnose_handoff_rules(pipeline.app_context, PROJECT)[0]
    print_reports(pipeline.app_context, [pipeline.project], Period(), as_json=False)
    assert "page_the_desk" in capsys.readouterr().out

    monkeypatch.setattr(recount, "RECOUNT_BATCH_SIZE", 3)
    pipeline.update_settings(handoff_tools="page_*")
    assert await pipeline.run_once()
    assert get_containment(pipeline) == (0.6, True)
    assert pipeline.build_report().missed_handoffs is None
    assert pipeline.openai.call_count == 10
    assert {session.revision for session in pipeline.list_sessions()} == {1}
    assert_rollups_match_sessions(pipeline)


async def test_recount_uses_stored_tools_and_tags_after_retention(pipeline):
    await run_traffic(pipeline, "page_the_desk", retention="1d")
    pipeline.now += 4 * DAY
    # Retention waits until a trace confirms the clock. This one's session stays open.
    pipeline.add_turn("recent", 60)
    await pipeline.run_once()
    apply_retention(pipeline.app_context, pipeline.project)
    assert sum(not record.messages for record in pipeline.list_records()) == 10

    restart_with_settings(pipeline, handoff_tools="page_the_desk")
    assert get_containment(pipeline) == (0.6, True)
    restart_with_settings(pipeline, handoff_tools="", handoff_when="tag:escalated,metadata:human")
    assert get_containment(pipeline) == (0.6, True)
    assert_rollups_match_sessions(pipeline)


async def test_sessions_of_an_earlier_release_get_tools_and_new_rollups(pipeline):
    await run_traffic(pipeline, "escalate_to_human")
    with pipeline.db.begin_write() as tx:
        tx.execute(schema.sessions.update().values(tools=None, handoff="no"))
        tx.execute(schema.projects.update().values(rollup_version=0, handoff_config_hash=""))
    recount.upgrade_rollups(pipeline.db)
    assert get_containment(pipeline) == (0.6, False)

    restart_with_settings(pipeline)
    assert get_containment(pipeline) == (0.6, True)
    for session in pipeline.list_sessions():
        assert "search" in session.tools and session.reply_seconds == 1
