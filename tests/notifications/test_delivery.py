"""Order, retries and exactly-once delivery from the outbox."""

import asyncio
import random
from copy import replace

import pytest
import structlog
from starlette.responses import Response

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.errors import StoreError
from monitor.notifications import delivery, queries, transport
from monitor.notifications.core.retry_policy import MAX_BACKOFF_SECONDS, MAX_WEBHOOK_REFUSALS
from monitor.notifications.manual import send_test_messages
from monitor.notifications.status import diagnose_notifications
from tests.support.notifications import ADDRESS_TOKEN
from tests.support.servers import find_free_port

OPENED, WORSENED, ENDED = "incident.opened", "incident.worsened", "incident.ended"


async def test_only_opening_worsening_and_end_are_sent_without_notes_or_authors(harness):
    await harness.run_jobs()
    incident = replace(harness.open_incident(), acknowledged_by="private-author")
    for kind in ("updated", "acknowledged", "noted", "worsened"):
        harness.record_event(incident, kind, author="private-author", note="private-note")
    harness.end_incident(incident)
    await harness.run_jobs()
    harness.restart_notifier()
    await harness.run_jobs(MINUTE)
    assert harness.webhook.list_types() == [OPENED, WORSENED, ENDED]
    assert harness.slack.list_titles() == [
        f"[{label}] support: Resolution fell from 75.0% to 54.2%"
        for label in ("Critical", "Worse", "Ended")
    ]
    data = harness.webhook.messages[0]["data"]
    assert data["url"] == f"http://127.0.0.1:8464/incidents/{incident.id}"
    assert data["incident"]["id"] == incident.id
    assert "private" not in str(harness.webhook.messages + harness.slack.messages)


async def test_new_destination_gets_one_message_for_an_open_incident_and_no_history(harness):
    harness.end_incident(harness.open_incident("Old"))
    incident = harness.record_event(harness.open_incident("Current"), "worsened")
    await harness.run_jobs(MINUTE)
    assert harness.slack.list_titles() == ["[Critical] support: Current"]
    harness.end_incident(incident)
    await harness.run_jobs()
    assert harness.webhook.list_types() == [OPENED, ENDED]


async def test_restored_destination_gets_announced_and_open_incidents_only(harness):
    harness.restart_notifier(digest_schedule="none")
    announced = harness.open_incident("Announced")
    await harness.run_jobs()
    harness.end_incident(announced)
    harness.end_incident(harness.open_incident("Missed"))
    harness.open_incident("Current")
    await harness.run_jobs(30 * DAY)
    assert harness.slack.list_titles() == [
        "[Critical] support: Announced",
        "[Ended] support: Announced",
        "[Critical] support: Current",
    ]


async def test_failing_destination_keeps_order_and_id_and_does_not_delay_the_other(harness):
    await harness.run_jobs()
    harness.webhook.fault = 503
    harness.end_incident(harness.open_incident())
    with structlog.testing.capture_logs() as logs:
        await harness.run_jobs()
        await harness.run_jobs(1)
        assert (len(harness.webhook.request_headers), len(harness.slack.messages)) == (1, 2)
        assert harness.list_failures() == []
        for _ in range(2):
            await harness.run_jobs(MINUTE)
    [failure] = harness.list_failures()
    assert "MONITOR_WEBHOOK_URL" in failure
    assert "HTTP 503. Waiting: 2 messages" in failure
    assert ("failed", failure) in diagnose_notifications(harness.context)
    assert "HTTP 503" in str(logs)
    assert ADDRESS_TOKEN not in f"{logs} {failure}"

    harness.webhook.fault = None
    await harness.run_jobs(MINUTE)
    assert harness.webhook.list_types() == [OPENED, ENDED]
    *opening_ids, ending_id = (headers["webhook-id"] for headers in harness.webhook.request_headers)
    assert len(set(opening_ids)) == 1
    assert ending_id not in opening_ids
    assert harness.list_failures() == []


async def test_retry_after_is_respected_across_a_restart(harness):
    harness.slack.faults.append(Response("rate_limited", 429, {"retry-after": "120"}))
    harness.open_incident()
    await harness.run_jobs()
    harness.restart_notifier()
    await harness.run_jobs(119)
    assert harness.slack.messages == []
    await harness.run_jobs(1)
    assert len(harness.slack.messages) == 1


async def test_rejected_address_is_reported_at_once_and_resumes_after_test_or_restart(harness):
    harness.slack.fault = Response("channel_is_archived", 410)
    harness.webhook.fault = 410
    harness.open_incident()
    for advance_seconds in (0, 30 * MINUTE, 30 * MINUTE):
        await harness.run_jobs(advance_seconds)
    assert (len(harness.slack.request_headers), len(harness.webhook.request_headers)) == (2, 1)
    slack_failure, _ = harness.list_failures()
    assert "HTTP 410 channel_is_archived" in slack_failure

    harness.slack.fault = None
    await send_test_messages(harness.context, None)
    harness.webhook.fault = None
    await harness.run_jobs()
    assert (len(harness.slack.messages), harness.webhook.messages) == (2, [])
    harness.restart_notifier()
    await harness.run_jobs()
    assert (harness.webhook.list_types(), harness.list_failures()) == ([OPENED], [])


async def test_invalid_message_does_not_block_later_ones(harness):
    await harness.run_jobs()
    harness.slack.faults.append(Response("invalid_payload", 400))
    harness.webhook.faults += [500] * 3 + [422] * MAX_WEBHOOK_REFUSALS
    incident = harness.open_incident()
    await harness.run_jobs()
    assert "a message was discarded" in harness.list_failures()[0]
    harness.end_incident(incident)
    for _ in range(MAX_WEBHOOK_REFUSALS + 2):
        assert harness.webhook.messages == []
        await harness.run_jobs(MAX_BACKOFF_SECONDS)
    assert harness.webhook.list_types() == [ENDED]
    assert len(harness.slack.messages) == 1


async def test_redirect_timeout_and_refused_connection_fail_without_the_address(
    harness, monkeypatch
):
    harness.webhook.faults.append(Response(None, 307, {"location": harness.slack.url}))
    harness.restart_notifier(
        slack_webhook_url=f"http://127.0.0.1:{find_free_port()}/{ADDRESS_TOKEN}"
    )
    results = await send_test_messages(harness.context, None)
    assert [result.failure.description for result in results] == [
        "the connection failed",
        "HTTP 307, and redirects are not followed",
    ]
    assert harness.slack.request_headers == []
    monkeypatch.setattr(transport, "REQUEST_TIMEOUT_SECONDS", 0.05)
    harness.webhook.latency_seconds = 0.5
    _, result = await send_test_messages(harness.context, None)
    assert result.failure.description == "no response in 0.05 s"


async def test_shutdown_during_a_request_records_the_delivery(harness):
    harness.webhook.latency_seconds = 0.2
    harness.open_incident()
    task = asyncio.ensure_future(harness.run_jobs())
    while not harness.webhook.messages:
        await asyncio.sleep(0.005)
    while not task.done():
        task.cancel()
        await asyncio.sleep(0.02)
    assert task.cancelled()
    harness.restart_notifier()
    await harness.run_jobs(HOUR)
    assert harness.webhook.list_types() == [OPENED]


@pytest.mark.parametrize("has_crashed", [False, True])
async def test_unrecorded_delivery_is_repeated_only_after_a_crash(
    harness, monkeypatch, has_crashed
):
    def raise_store_error(*_):
        raise StoreError("The database failed.")

    harness.open_incident()
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(queries, "record_delivery", raise_store_error)
        await harness.run_jobs()
    if has_crashed:
        harness.restart_notifier()
        await harness.run_jobs(delivery.LEASE_SECONDS - 1)
        assert len(harness.webhook.messages) == 1
    await harness.run_jobs(delivery.LEASE_SECONDS)
    assert harness.webhook.list_types() == [OPENED] * (1 + has_crashed)
    assert len({headers["webhook-id"] for headers in harness.webhook.request_headers}) == 1


async def test_backoff_stored_while_the_clock_was_ahead_does_not_block(harness):
    harness.restart_notifier(digest_schedule="none")
    harness.webhook.faults.append(500)
    harness.open_incident()
    await harness.run_jobs(365 * DAY)
    await harness.run_jobs(-365 * DAY)
    assert harness.webhook.list_types() == [OPENED]


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
async def test_concurrent_notifiers_send_each_message_once_in_order_under_faults(harness):
    rng = random.Random(7)
    await harness.run_jobs()
    for receiver in (harness.slack, harness.webhook):
        receiver.faults += rng.choices([None, None, 500, 429], k=10)
    for index in range(12):
        if index < 8:
            harness.open_incident(f"Incident {index}")
        harness.now += MAX_BACKOFF_SECONDS
        notifiers = [harness.create_notifier() for _ in range(3)]
        await asyncio.gather(
            *(replica.send_notifications(harness.project) for replica in notifiers)
        )
    expected = [f"[Critical] support: Incident {index}" for index in range(8)]
    assert harness.slack.list_titles() == expected
    assert [message["data"]["title"] for message in harness.webhook.messages] == expected


async def test_query_of_the_address_is_sent_unchanged(harness):
    query = "sp=%2Ftriggers%2Frun&sig=a%2Bb%3D"
    harness.restart_notifier(webhook_url=f"{harness.webhook.url}?{query}")
    await send_test_messages(harness.context, None)
    assert harness.webhook.last_query == query


async def test_failure_is_not_reported_after_its_destination_or_project_is_removed(harness):
    harness.slack.fault = harness.webhook.fault = 410
    harness.open_incident()
    await harness.run_jobs()
    harness.restart_notifier(webhook_url="none")
    assert len(harness.list_failures()) == 1
    harness.restart_notifier(projects="billing")
    assert harness.list_failures() == []
