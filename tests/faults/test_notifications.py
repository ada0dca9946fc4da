"""A bad release, from its traces to the messages, through three replicas on PostgreSQL.

The conversations are model-written.
"""

import math
import os
import random
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from starlette.responses import Response

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.incidents.queries import list_incidents
from monitor.notifications.queries import count_pending_messages, load_destination_states
from monitor.storage import projects, queue, sessions
from monitor.storage.database import Database
from tests.faults.injector import REPLICA_COUNT, REPOSITORY_ROOT
from tests.support.notifications import (
    ADDRESS_TOKEN,
    WEBHOOK_SECRET,
    FakeSlack,
    FakeWebhookReceiver,
    serve_receiver,
)
from tests.support.pipeline import PROJECT, START_TIME
from tests.support.servers import start_process, wait_until

#: The baseline needs few sessions, whereas dense live traffic needs fewer steps.
HISTORY_INTERVAL_SECONDS = 720
LIVE_INTERVAL_SECONDS = 90
#: Under MAX_SOURCE_LAG_SECONDS, so that a step is not reported as a stalled source.
STEP_SECONDS = 12 * MINUTE
MAX_STEP_COUNT = 60
#: The release is replaced while no replica runs.
DOWNTIME_SECONDS = 5 * HOUR
BAD_RELEASE = "v2 <!channel>"


class ReplicaCluster:
    """Daemon processes whose shared clock the test advances."""

    def __init__(self, stack, database_url, langsmith, variables):
        self._stack = stack
        self._langsmith = langsmith
        self._rng = random.Random(1)
        self._traffic_until = START_TIME - 5 * DAY
        self._offset_path = Path("clock_offset").resolve()
        self.log_path = Path("replicas.log")
        self._log_file = stack.enter_context(self.log_path.open("a"))
        self._env = os.environ | variables
        self._env |= {
            "PYTHONPATH": str(REPOSITORY_ROOT),
            "CLOCK_OFFSET_FILE": str(self._offset_path),
            "MONITOR_DATABASE_URL": database_url,
        }
        self.db = stack.enter_context(closing(Database(database_url)))
        self.now = START_TIME
        self._replicas = []

    def start_replicas(self):
        command = (sys.executable, "-m", "tests.faults.replica", "run")
        self._replicas = [
            self._stack.enter_context(start_process(*command, env=self._env, stderr=self._log_file))
            for _ in range(REPLICA_COUNT)
        ]

    def stop_replicas(self):
        for replica in self._replicas:
            replica.terminate()
        assert [replica.wait(30) for replica in self._replicas] == [0] * REPLICA_COUNT

    def advance_clock(self, seconds, release):
        """Add the traffic of `release` for `seconds`, and advance the replicas' clock."""
        self.now += seconds
        resolution_rate = 0.4 if release == BAD_RELEASE else 0.8
        while self._traffic_until < self.now:
            text = "That worked." if self._rng.random() < resolution_rate else "Still broken."
            started_at = self._traffic_until
            self._langsmith.add_turn(
                PROJECT,
                f"thread-{started_at}",
                started_at,
                text,
                "Okay.",
                metadata={"release": release},
            )
            is_history = started_at < START_TIME
            self._traffic_until += HISTORY_INTERVAL_SECONDS if is_history else LIVE_INTERVAL_SECONDS
        temporary_path = self._offset_path.with_suffix(".tmp")
        temporary_path.write_text(str(time.time() - self.now))
        temporary_path.replace(self._offset_path)

    def advance_until(self, check, release):
        for _ in range(MAX_STEP_COUNT):
            self.advance_clock(STEP_SECONDS, release)
            wait_until(self.is_idle, timeout=120)
            if check():
                return
        pytest.fail(f"The condition is false after {MAX_STEP_COUNT} steps: {self.list_incidents()}")

    def is_idle(self):
        """Return whether all traffic is judged, and no message is being sent."""
        with self.db.begin_read() as tx:
            return any(
                (project.read_until or 0) >= self.now - MINUTE
                and not sessions.list_idle_sessions(tx, project.id, "live", project.read_until, 1)
                and not queue.count_queued_sessions(tx, project.id)
                and not any(state.lease for state in load_destination_states(tx).values())
                for project in projects.list_projects(tx)
            )

    def list_incidents(self):
        with self.db.begin_read() as tx:
            [project] = projects.list_projects(tx)
            return list_incidents(tx, project.id, -math.inf)

    def has_empty_outbox(self):
        with self.db.begin_read() as tx:
            return not count_pending_messages(tx)


@pytest.mark.long
@pytest.mark.timeout(400)
def test_bad_release_gives_one_opening_and_one_closing_message_per_destination(
    postgres, fake_servers
):
    langsmith, openai = fake_servers
    openai.answer = lambda request: (
        {"handed_off": False, "agent_error": False}
        | (
            {
                "resolution": "confirmed",
                "failure_reason": "none",
            }
            if "That worked" in request.text
            else {
                "resolution": "unresolved",
                "failure_reason": "tool_failure",
            }
        )
    )
    with ExitStack() as stack:
        slack = stack.enter_context(serve_receiver(FakeSlack()))
        webhook = stack.enter_context(serve_receiver(FakeWebhookReceiver()))
        slack.faults += [500, Response("rate_limited", 429, {"retry-after": "1"})]
        webhook.fault = 503
        variables = {
            "MONITOR_PROJECTS": PROJECT,
            "MONITOR_SEGMENTS": "release",
            "MONITOR_LOOKBACK": "5d",
            "MONITOR_POLL_INTERVAL": "0.5s",
            "MONITOR_METRICS_PORT": "0",
            "MONITOR_WEB_PORT": "0",
            "MONITOR_DIGEST_SCHEDULE": "none",
            "MONITOR_SLACK_WEBHOOK_URL": slack.url,
            "MONITOR_WEBHOOK_URL": webhook.url,
            "MONITOR_WEBHOOK_SECRET": WEBHOOK_SECRET,
        }
        cluster = ReplicaCluster(stack, postgres.create_database(), langsmith, variables)
        cluster.advance_clock(0, "v1")
        cluster.start_replicas()
        wait_until(cluster.is_idle, timeout=120)
        assert slack.request_headers == webhook.request_headers == []

        cluster.advance_until(lambda: slack.messages, BAD_RELEASE)
        # Slack has the opening message, and the webhook's is still in the outbox.
        cluster.stop_replicas()
        assert webhook.request_headers
        webhook.fault = None
        cluster.advance_clock(DOWNTIME_SECONDS, "v3")
        cluster.start_replicas()
        wait_until(cluster.is_idle, timeout=120)
        cluster.advance_until(lambda: cluster.list_incidents()[0].ended_at, "v3")
        wait_until(lambda: len(slack.messages) >= 2 and cluster.has_empty_outbox())
        cluster.advance_until(cluster.has_empty_outbox, "v3")
        cluster.stop_replicas()
        [incident] = cluster.list_incidents()

    # The fakes accept only valid blocks and valid signatures.
    assert webhook.list_types() == ["incident.opened", "incident.ended"]
    assert [title.split()[0] for title in slack.list_titles()] == ["[Critical]", "[Ended]"]
    assert {message["data"]["incident"]["id"] for message in webhook.messages} == {incident.id}
    assert len({headers["webhook-id"] for headers in webhook.request_headers}) == 2
    assert "release=v2 &lt;!channel&gt;" in str(slack.messages[0])
    assert "<!channel>" not in str(slack.messages)
    for private_text in ("thread-", "That worked", "Still broken"):
        assert private_text not in str(slack.messages + webhook.messages)
    log_text = cluster.log_path.read_text()
    assert "notification_failed" in log_text
    for secret in (ADDRESS_TOKEN, slack.url.split("/")[2], WEBHOOK_SECRET):
        assert secret not in log_text
    assert "job_crashed" not in log_text
