"""Fitting, assignment and editing, with a model that embeds words."""

import pytest

from monitor.domain.durations import DAY
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.privacy.erasure import erase_threads
from monitor.privacy.retention import apply_retention
from monitor.storage.topics import update_topic
from monitor.topics import editing, queries
from monitor.topics.embedders import create_embedder
from monitor.topics.schedule import find_due_model
from tests.topics.helpers import VOCABULARIES, WordEmbedder


def get_sizes(harness):
    return {subject: topic.session_count for subject, topic in harness.get_figures().items()}


def count_embeddings(harness):
    with harness.db.begin_read() as tx:
        return queries.count_embeddings(tx, harness.project.id, 1000)


async def test_topics_are_found_named_and_ranked(create_harness, database_url):
    harness = create_harness(database_url, handoff_cost_usd=5)
    harness.add_sessions("vpn", 40)
    harness.add_sessions("payslip", 12)
    harness.add_sessions("payslip", 18, "unresolved", handoff="yes", failed_tools=["get_payslip"])
    harness.add_sessions("printer", 6, "unresolved")
    harness.add_sessions("greeting", 2, text="Thanks, bye")
    harness.add_sessions("excluded", 1, text="Excluded request", state="excluded")

    assert await harness.update_topics() == "complete"

    report = harness.build_report()
    payslip, printer, vpn = report.topics
    assert [topic.session_count for topic in report.topics] == [30, 6, 40]
    assert (report.unassigned_count, report.notice) == (2, "")
    assert payslip.unresolved_sessions.value == pytest.approx(18)
    assert payslip.unresolved_sessions.low < 18 < payslip.unresolved_sessions.high
    assert payslip.failure_reason == "tool_failure"
    assert vpn.failure_reason is None
    assert [(tool.name, tool.session_count) for tool in payslip.failed_tools] == [
        ("get_payslip", 18)
    ]
    assert payslip.handoff_cost_usd == pytest.approx(90)
    assert "printer" in printer.name
    assert printer.public_name == f"Topic {printer.id}"
    assert len(harness.embedder.texts) == 76
    assert not find_due_model(harness.context, harness.project)


async def test_report_reports_how_many_more_sessions_are_needed(harness):
    harness.add_sessions("vpn", 38)
    await harness.update_topics()
    report = harness.build_report()
    assert (report.topics, report.needed_count) == ([], 12)
    assert "12 more sessions" in report.notice


async def test_new_topic_is_added_and_flagged_without_moving_sessions(harness):
    harness.add_three_topics(age=3 * DAY)
    await harness.update_topics()
    assignments, names = harness.get_assignments(), [topic.name for topic in harness.list_topics()]
    harness.add_sessions("vpn", 15)
    harness.add_sessions("payslip", 10)
    harness.add_sessions("parking", 20)
    harness.add_sessions("outlier", 1, text="Quantum giraffe origami lessons")
    assert find_due_model(harness.context, harness.project)

    await harness.update_topics()

    assert assignments.items() <= harness.get_assignments().items()
    assert [topic.name for topic in harness.list_topics()][:3] == names
    assert get_sizes(harness) == {"vpn": 45, "payslip": 30, "printer": 10, "parking": 20}
    assert [name for name, topic in harness.get_figures().items() if topic.is_new] == ["parking"]
    assert harness.build_report().unassigned_count == 1
    assert len(harness.embedder.texts) == 106


async def test_ids_and_edits_survive_a_refit_and_another_model(harness):
    harness.add_three_topics()
    harness.add_sessions("parking", 10)
    await harness.update_topics()
    ids = {subject: topic.id for subject, topic in harness.get_figures().items()}
    editing.rename_topic(harness.context, harness.project, ids["vpn"], " Remote  access ")
    editing.merge_topics(harness.context, harness.project, ids["parking"], ids["printer"])
    assignments = harness.get_assignments()
    assert {value for key, value in assignments.items() if "parking" in key} == {ids["printer"]}

    await harness.update_topics(refit=True)
    assert harness.get_assignments() == assignments
    harness.embedder = WordEmbedder("local:other", dimension_count=199)
    await harness.update_topics()
    assert harness.get_assignments() == assignments

    harness.add_sessions("parking", 1)
    await harness.update_topics()
    assert harness.get_assignments()["parking-70"] == ids["printer"]
    assert harness.get_figures()["vpn"].public_name == "Remote access"


async def test_refit_retires_a_topic_without_sessions_unless_it_is_pinned(create_harness):
    harness = create_harness(retention="30d")
    harness.add_sessions("printer", 30, age=90 * DAY)
    harness.add_sessions("parking", 30, age=90 * DAY)
    await harness.update_topics()
    ids = {subject: topic.id for subject, topic in harness.get_figures().items()}
    editing.pin_topic(harness.context, harness.project, ids["parking"])
    assert apply_retention(harness.context, harness.project) == 60
    assert count_embeddings(harness) == 0
    harness.add_sessions("vpn", 30)
    harness.add_sessions("payslip", 30)

    await harness.update_topics(refit=True)

    assert [topic.id for topic in harness.list_topics() if topic.is_retired] == [ids["printer"]]
    assert get_sizes(harness) == dict.fromkeys(VOCABULARIES, 30)


async def test_erasure_deletes_the_embedding_the_summary_and_the_keywords(harness):
    harness.add_three_topics()
    await harness.update_topics()
    session = next(item for item in harness.list_sessions() if item.thread_id == "vpn-0")
    with harness.db.begin_write() as tx:
        update_topic(tx, session.topic_id, summary="Secret", summarized_session_ids=[session.id])

    erase_threads(harness.context, "vpn-0")

    topic = harness.get_figures()["vpn"]
    assert (count_embeddings(harness), topic.summary, topic.name) == (59, "", f"Topic {topic.id}")
    await harness.update_topics()
    assert "vpn" in harness.get_figures()["vpn"].name


async def test_unusable_model_keeps_the_embeddings_and_is_reported(harness):
    harness.add_three_topics()
    await harness.update_topics()
    harness.embedder = create_embedder(harness.context, "local:./missing")

    assert await harness.update_topics() == "failed"

    report = harness.build_report()
    assert "Cannot load the embedding model ./missing" in report.notice
    assert (len(report.topics), count_embeddings(harness)) == (3, 60)
    assert not find_due_model(harness.context, harness.project)
    harness.now += 600
    assert find_due_model(harness.context, harness.project)


async def test_update_waits_for_the_lease_of_another_process(harness):
    harness.add_three_topics()
    with harness.db.begin_write() as tx:
        queries.acquire_lease(tx, harness.project.id, "other", harness.now, harness.now + 60)
    assert await harness.update_topics() == "busy"
    assert not harness.embedder.texts
    harness.now += 61
    assert await harness.update_topics() == "complete"


async def test_invalid_edits_are_rejected(harness):
    harness.add_three_topics()
    await harness.update_topics()
    arguments = harness.context, harness.project
    editing.merge_topics(*arguments, 1, 2)
    with pytest.raises(MonitorError, match="Use topic 2 instead"):
        editing.merge_topics(*arguments, 2, 1)
    with pytest.raises(MonitorError, match="into itself"):
        editing.merge_topics(*arguments, 2, 2)
    with pytest.raises(MonitorError, match="1 to 80 printable"):
        editing.rename_topic(*arguments, 2, " ")
    with pytest.raises(NotFoundError):
        editing.pin_topic(*arguments, 10**30)
    editing.merge_topics(*arguments, 2, 3)
    assert set(harness.get_assignments().values()) == {3}
    assert [topic.merged_into for topic in harness.list_topics()] == [3, 3, None]
