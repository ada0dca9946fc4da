"""The alert rules and their routing, checked with promtool and amtool."""

import json
import re

import pytest
import yaml

from monitor.health.core.conditions import SEVERITY_BY_KIND
from tests.support.prometheus import DEPLOY_DIRECTORY, start_alertmanager, start_webhook_receiver
from tests.support.servers import wait_until

DOCS_DIRECTORY = DEPLOY_DIRECTORY.parent / "docs"
RULE_TESTS_PATH = DEPLOY_DIRECTORY / "prometheus/tests.yml"
ROUTING_PATH = DEPLOY_DIRECTORY / "alertmanager/alertmanager.yml"
ALERT_RULES_PATH = DEPLOY_DIRECTORY / "prometheus/rules/alerts.yml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERT_RULES_PATH.read_text())["groups"]
    for rule in group["rules"]
}


def test_rules_pass_promtool_tests(tool_runner):
    tool_runner("promtool", "check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yml")
    tool_runner("promtool", "test", "rules", RULE_TESTS_PATH)


def test_every_alert_has_firing_and_non_firing_test_cases():
    tests = yaml.safe_load(RULE_TESTS_PATH.read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", ())]
    tested_outcomes = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tested_outcomes == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_is_documented_and_links_to_runbook():
    entries = re.findall(
        r"^## (Monitor\w+)$", (DOCS_DIRECTORY / "runbook.md").read_text(), re.MULTILINE
    )
    documented_severities = re.findall(
        r"^\| `(Monitor\w+)` \| (\w+)", (DOCS_DIRECTORY / "reference/alerts.md").read_text(), re.M
    )
    assert sorted(entries) == sorted(ALERTS)
    assert dict(documented_severities) == {
        name: rule["labels"]["severity"] for name, rule in ALERTS.items()
    }
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


@pytest.mark.parametrize(("kind", "severity"), SEVERITY_BY_KIND.items())
def test_every_condition_has_one_alert_of_its_severity_and_a_panel(kind, severity):
    (rule,) = [rule for rule in ALERTS.values() if f'kind="{kind}"' in rule["expr"]]
    assert rule["labels"]["severity"] == severity
    assert kind in (DEPLOY_DIRECTORY / "grafana/dashboards/operations.json").read_text()


def test_routing_references_only_defined_alerts():
    assert set(re.findall(r"Monitor[A-Z]\w+", ROUTING_PATH.read_text())) <= ALERTS.keys()


@pytest.mark.parametrize("name", ALERTS)
def test_only_critical_alerts_page(tool_runner, name):
    severity = ALERTS[name]["labels"]["severity"]
    labels = f"alertname={name}", f"severity={severity}"
    receiver = {"critical": "page", "warning": "ticket", "info": "nowhere"}[severity]
    options = f"--config.file={ROUTING_PATH}", f"--verify.receivers={receiver}"
    tool_runner("amtool", "config", "routes", "test", *options, *labels)


def test_root_cause_alerts_inhibit_only_dependent_alerts(tool_runner, tmp_path):
    active_alerts = {
        ("MonitorBudgetSpent", ""),
        ("MonitorSourceStalled", "a"),
        ("MonitorJobFailing", "b"),
        ("MonitorScoreDrop", "a"),
        ("MonitorVerdictsStopped", "b"),
        ("MonitorLowCoverage", "a"),
    }
    inhibited_alerts = {
        ("MonitorBacklogGrowing", "a"),
        ("MonitorLowCoverage", "b"),
        ("MonitorJobFailing", "a"),
    }
    with start_webhook_receiver() as webhook, start_alertmanager(tmp_path, webhook.url) as address:

        def run_amtool(*arguments):
            return tool_runner(
                "amtool", "alert", *arguments, f"--alertmanager.url=http://{address}"
            )

        def list_active_alerts():
            label_sets = (
                alert["labels"] for alert in json.loads(run_amtool("query", "--output=json"))
            )
            return {(labels["alertname"], labels.get("project", "")) for labels in label_sets}

        for name, project in active_alerts | inhibited_alerts:
            run_amtool("add", f"alertname={name}", f'project="{project}"')
        wait_until(lambda: list_active_alerts() == active_alerts, timeout=10)


def test_commented_out_receivers_are_valid(tool_runner, tmp_path):
    config_path = tmp_path / "alertmanager.yml"
    config_path.write_text(
        re.sub(r"(?m)^    # (?=\w+_configs:|  )", "    ", ROUTING_PATH.read_text())
    )
    page_receiver, ticket_receiver, _ = yaml.safe_load(config_path.read_text())["receivers"]
    assert "webhook_configs" in page_receiver and "slack_configs" in ticket_receiver
    tool_runner("amtool", "check-config", config_path)


def test_slack_template_escapes_segment_value(tool_runner, tmp_path):
    annotations = {
        "summary": "tone has dropped",
        "description": "It is in team=<R&D>.",
        "link": "here",
    }
    data_path = tmp_path / "data.json"
    data_path.write_text(json.dumps({"alerts": [{"status": "firing", "annotations": annotations}]}))
    text = tool_runner(
        *("amtool", "template", "render", f"--template.data={data_path}"),
        f"--template.glob={DEPLOY_DIRECTORY / 'alertmanager/slack.tmpl'}",
        '--template.text={{ template "monitor.slack" . }}',
    )
    assert text.strip() == "[firing] tone has dropped. It is in team=&lt;R&amp;D&gt;.\nhere"
