"""A regression, traced from LangSmith via the daemon, Prometheus and Alertmanager to a webhook."""

import json
import math
import re
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest

from monitor.calibration import review
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.storage.sessions import iter_session_batches
from monitor.storage.topics import Topic, insert_topic
from monitor.topics.editing import set_session_topics
from tests.support.commands import fetch_url, find_sample_value, start_daemon_process
from tests.support.pipeline import PROJECT
from tests.support.prometheus import (
    DEPLOY_DIRECTORY,
    start_alertmanager,
    start_prometheus,
    start_webhook_receiver,
)
from tests.support.servers import find_free_port, wait_until

SETTINGS_TOML = """
lookback = "6d"
poll_interval = "1s"
sweep_interval = "1s"
inactivity = "1s"
handoff_cost_usd = 4
segments = ["release"]
handoff_tools = ["transfer_to_human"]
floors = { resolution = 0.3, automated_resolution = 0.3, containment = 0.3, tone = 2 }
"""
AGENT_USAGE = {"input_tokens": 900, "output_tokens": 120, "total_cost": 0.004}
FAILURE_SIGNALS = {"resolution": "unresolved", "satisfaction": 1, "failure_reason": "tool_failure"}
DROPPED_METRICS = {"resolution", "automated_resolution", "satisfaction"}
#: The values that a user would select for the dashboard variables.
DASHBOARD_VARIABLES = {
    "project": PROJECT,
    "window": "24h",
    "signal": "tone",
    "metric": "tone",
    "key": "release",
}


def get_scripted_signals(text):
    return FAILURE_SIGNALS if "crashed again" in text else {}


def add_sessions(langsmith, release, start, end, *, count, failures_per_ten):
    for index in range(count):
        timestamp = start + (end - start) * index / count
        user_text = "It crashed again." if index * 3 % 10 < failures_per_ten else "That worked."
        langsmith.add_turn(
            PROJECT,
            f"t{timestamp}",
            timestamp,
            user_text,
            "OK.",
            metadata={"release": release, "usage_metadata": AGENT_USAGE},
        )


def submit_labels(since):
    """Label 30 sessions from the review queue, so that corrected rates are exported."""
    with AppContext.from_settings(Settings()) as app_context:
        (project,) = app_context.list_projects(PROJECT)
        rng = Random(0)
        for _ in range(30):
            case = review.claim_next_case(app_context, project, since, rng=rng)
            answers = {"resolution": "confirmed", "handed_off": False, "tone": 4}
            answers |= get_scripted_signals(case.messages[0].text)
            review.submit_label(app_context, project, case.session_id, case.revision, answers)


def assign_one_topic():
    with AppContext.from_settings(Settings()) as app_context:
        (project,) = app_context.list_projects(PROJECT)
        with app_context.db.lock_project(project.id) as (tx, project):
            topic_id = insert_topic(tx, Topic(0, project.id, "Crashes", "user"))
            (batch,) = iter_session_batches(tx, project.id, -math.inf)
            set_session_topics(tx, project, [(session, topic_id) for session in batch])


@pytest.mark.long
def test_regression_pages_once_populates_dashboards_and_resolves(
    fake_servers, tool_runner, tmp_path
):
    def scrape_metrics():
        return fetch_url(f"http://127.0.0.1:{port}/metrics")[1]

    def is_history_judged():
        return (
            find_sample_value(scrape_metrics(), "monitor_sessions", window="7d", state="judged")
            == 370
        )

    langsmith, openai = fake_servers
    openai.answer = lambda request: get_scripted_signals(request.text)
    now = time.time()
    port = find_free_port()
    regression_start = now - 6 * HOUR
    regression_end = now - 3 * HOUR
    add_sessions(langsmith, "1.0", now - 5 * DAY, regression_end, count=320, failures_per_ten=2)
    add_sessions(langsmith, "2.0", regression_start, regression_end, count=50, failures_per_ten=9)
    Path("monitor.toml").write_text(SETTINGS_TOML)
    with ExitStack() as stack:
        stack.enter_context(
            start_daemon_process(MONITOR_PROJECTS=PROJECT, MONITOR_METRICS_PORT=port)
        )
        # Alertmanager's `group_wait` is 1s here instead of 1m, so judge the history first.
        wait_until(is_history_judged)
        assign_one_topic()
        webhook = stack.enter_context(start_webhook_receiver())
        alertmanager_address = stack.enter_context(start_alertmanager(tmp_path, webhook.url))
        prometheus = stack.enter_context(start_prometheus(tmp_path, port, alertmanager_address))
        submit_labels(since=now - DAY)

        (first_notification,) = wait_until(webhook.received.copy)
        assert (first_notification["receiver"], first_notification["status"]) == ("page", "firing")
        assert {
            alert["labels"]["metric"] for alert in first_notification["alerts"]
        } == DROPPED_METRICS
        for alert in first_notification["alerts"]:
            annotations = alert["annotations"]
            metric = alert["labels"]["metric"]
            assert "release=2.0" in annotations["description"]
            assert "tool_failure" in annotations["description"]
            assert annotations["link"] == f"http://localhost:8464/drops/{metric}?project={PROJECT}"

        # Add traffic, so that rate() over the counters has data.
        add_sessions(
            langsmith, "2.0", regression_end, regression_end + MINUTE, count=2, failures_per_ten=10
        )
        assert_dashboard_queries_return_data(prometheus)
        tool_runner("promtool", "check", "metrics", input=scrape_metrics())
        assert_metrics_are_documented(scrape_metrics(), prometheus)
        assert len(webhook.received) == 1

        add_sessions(langsmith, "2.1", now - 2 * HOUR, now - HOUR, count=100, failures_per_ten=1)
        wait_until(lambda: webhook.received[-1]["status"] == "resolved")
        assert {notification["groupKey"] for notification in webhook.received} == {
            first_notification["groupKey"]
        }
        assert not prometheus.run_query('ALERTS{alertstate="firing"}')


def assert_dashboard_queries_return_data(prometheus):
    def substitute_variables(promql):
        promql = promql.replace("$__rate_interval", "2m")
        return re.sub(r"\$(\w+)", lambda match: DASHBOARD_VARIABLES[match[1]], promql)

    def has_data(promql):
        return any(not math.isnan(value) for _, value in prometheus.run_query(promql))

    paths = list(DEPLOY_DIRECTORY.glob("grafana/dashboards/*.json"))
    assert len(paths) == 2
    for dashboard in (json.loads(path.read_text()) for path in paths):
        targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
        assert targets
        for target in targets + dashboard["annotations"].get("list", []):
            promql = substitute_variables(target["expr"])
            wait_until(lambda promql=promql: has_data(promql), timeout=30)
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(
                    r"label_values\((.*), (\w+)\)", variable["query"]
                ).groups()
                label_values = prometheus.call_api(
                    f"label/{label}/values", **{"match[]": substitute_variables(series)}
                )
                assert DASHBOARD_VARIABLES[variable["name"]] in label_values


def assert_metrics_are_documented(exposition, prometheus):
    scraped_names = set(re.findall(r"^# TYPE (monitor_\w+)", exposition, re.MULTILINE))
    rules = [rule for group in prometheus.call_api("rules")["groups"] for rule in group["rules"]]
    assert [rule["lastError"] for rule in rules if rule["health"] == "err"] == []
    recorded_names = {rule["name"] for rule in rules if rule["type"] == "recording"}
    documented_names = set()
    metrics_doc = (DEPLOY_DIRECTORY.parent / "docs/reference/metrics.md").read_text()
    for name, suffixes in re.findall(r"^\| `(monitor[_:]\w+)`([^|]*)", metrics_doc, re.MULTILINE):
        documented_names |= {name + suffix for suffix in ("", *re.findall(r"`(_\w+)`", suffixes))}
    # This daemon has no OTLP receiver, no destination, and no open condition.
    scraped_names |= {
        "monitor_condition_start_timestamp_seconds",
        "monitor_notification_failing",
        "monitor_notifications_pending",
    }
    documented_names = {name for name in documented_names if "_otlp_" not in name}
    assert documented_names == scraped_names | recorded_names
    referenced_names = re.findall(r"\bmonitor[_:]\w+", " ".join(rule["query"] for rule in rules))
    assert set(referenced_names) <= documented_names
