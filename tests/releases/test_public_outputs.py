"""Snapshots of the CLI, the settings, and the outputs for the 0.1.0 fixture, without help text."""

import json
import os
import sys
import urllib.request
from collections import defaultdict
from enum import Enum
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from monitor.cli import app
from monitor.config.settings import Settings
from tests.releases.scenario import (
    FROZEN_TIME,
    HISTORY,
    SETTINGS,
    connect_database,
    freeze_time,
    load_fixture,
    write_json_lines,
)
from tests.releases.snapshot import assert_matches_snapshot
from tests.support.commands import fetch_url, find_sample_value
from tests.support.in_process import invoke_cli
from tests.support.servers import find_free_port, start_process, wait_until

#: `python -m monitor`, with the clock at FROZEN_TIME.
FROZEN_TIME_SCRIPT = (
    f"import runpy, time; time.time = lambda: {FROZEN_TIME}; "
    "runpy.run_module('monitor', run_name='__main__')"
)
#: Labels whose values are a fixed vocabulary, on which alerts and dashboards select.
ENUMERATED_LABELS = {"task", "outcome", "direction", "unit", "state", "window", "metric", "le"}


@pytest.fixture
def released_database(isolated_environment, monkeypatch):
    load_fixture("0.1.0")
    freeze_time(monkeypatch)


def describe_parameter(parameter):
    description = {
        "kind": parameter.param_type_name,
        "required": parameter.required,
        "default": parameter.default,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "flag": getattr(parameter, "is_flag", False),
    }
    if parameter.param_type_name == "option":
        description["names"] = [*parameter.opts, *parameter.secondary_opts]
    else:
        description["names"] = [parameter.metavar or parameter.name]
    for constraint in ("min", "max"):
        if (value := getattr(parameter, constraint, None)) is not None:
            description[constraint] = value
    if isinstance(parameter.default, Enum):
        description["choices"] = [choice.value for choice in type(parameter.default)]
    return description


def describe_commands(command, path):
    commands = {path: [describe_parameter(parameter) for parameter in command.params]}
    for name, subcommand in getattr(command, "commands", {}).items():
        commands |= describe_commands(subcommand, f"{path} {name}")
    return commands


def collect_key_paths(value, path="$"):
    if isinstance(value, dict) and value:
        return {leaf for key in value for leaf in collect_key_paths(value[key], f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {leaf for item in value for leaf in collect_key_paths(item, f"{path}[]")}
    return {path}


def describe_metrics(exposition):
    metrics = {}
    for family in text_string_to_metric_families(exposition):
        if family.name.startswith("process_"):  # These depend on the operating system.
            continue
        labels = defaultdict(set)
        for metric_sample in family.samples:
            for name, value in metric_sample.labels.items():
                labels[name].add(value if name in ENUMERATED_LABELS else "*")
        metrics[family.name] = {
            "type": family.type,
            "labels": {name: sorted(values) for name, values in labels.items()},
        }
    return metrics


def describe_operations(openapi):
    def describe_api_parameter(parameter):
        schema = {
            key: value
            for key, value in parameter["schema"].items()
            if key not in ("description", "title")
        }
        return {key: parameter.get(key) for key in ("name", "in", "required")} | schema

    return {
        f"{method.upper()} {path}": {
            "operationId": operation["operationId"],
            "parameters": list(map(describe_api_parameter, operation.get("parameters", []))),
            "has_request_body": "requestBody" in operation,
        }
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def request_json(url, body=None):
    """Send a GET request, or a POST request if `body` is given."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def collect_api_responses(base_url):
    with connect_database() as connection:
        session_ids = dict(map(tuple, connection.execute("SELECT thread_id, id FROM sessions")))
        (drawn_id,) = connection.execute("SELECT session_id FROM labels WHERE waiting").fetchone()
    label = {"signals": {"resolution": "partial"}, "labeller": "pending", "note": "Scripted."}
    requests = [
        ("/api/projects", None),
        ("/api/overview?project=support&since=1h", None),
        ("/api/sessions?project=support&limit=2", None),
        ("/api/sessions?project=support&q=password&segment=release%3D1.0&state=judged", None),
        (f"/api/sessions/{session_ids['returns']}", None),
        (f"/api/sessions/{session_ids['history']}", None),
        ("/api/calibration?project=support&since=1h", None),
        ("/api/review?project=support&labeller=pending&since=1h", {}),
        (f"/api/review/{drawn_id}", label | {"revision": 1}),
        (f"/api/sessions/{session_ids['returns']}/labels", label | {"revision": 2}),
    ]
    return {
        f"{'GET' if body is None else 'POST'} {path}": request_json(base_url + path, body)
        for path, body in requests
    }


def test_commands_and_options_match_snapshot():
    assert_matches_snapshot("commands", describe_commands(get_command(app), "monitor"))


def test_setting_names_and_defaults_match_snapshot():
    prefix = Settings.model_config["env_prefix"]
    settings = {
        name: {
            "default": field.default,
            "variables": getattr(field.validation_alias, "choices", [f"{prefix}{name}".upper()]),
        }
        for name, field in Settings.model_fields.items()
    }
    assert_matches_snapshot("settings", settings)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("report", "report --json --project support --by release"),
        ("calibration", "calibration --json --project support"),
    ],
)
def test_json_output_matches_snapshot(released_database, name, command):
    assert_matches_snapshot(name, json.loads(invoke_cli(*command.split())))


@pytest.mark.parametrize("command", ["export", "labels export", "eval export"])
def test_export_matches_snapshot(released_database, command):
    outputs = {"jsonl": [json.loads(line) for line in invoke_cli(*command.split()).splitlines()]}
    if command != "eval export":
        outputs["csv"] = invoke_cli(*command.split(), "--format", "csv").splitlines()
    assert_matches_snapshot(command.replace(" ", "_"), outputs)


def test_judges_test_keys_match_snapshot(fake_servers):
    _, openai = fake_servers
    openai.fault = lambda request: "refusal" if "refuses" in request.text else None
    labels = {"resolution": "partial", "handed_off": False, "tone": 4, "undefined_signal": 1}
    refused_messages = [{"role": "user", "content": "The judge refuses this."}, HISTORY[-1]]
    write_json_lines(
        "cases.jsonl",
        {"id": "order", "messages": HISTORY, "labels": labels},
        {"id": "refused", "messages": refused_messages, "labels": labels},
    )
    Path("previous.yaml").write_text(
        "name: support\nsignals:\n  handed_off: {type: yes_no, question: Was it transferred}\n"
    )
    arguments = ["judges", "test", "cases.jsonl", "--json"]
    key_paths = collect_key_paths(json.loads(invoke_cli(*arguments, expected_exit_code=1)))
    comparison = json.loads(
        invoke_cli(*arguments, "--against", "previous.yaml", expected_exit_code=1)
    )
    assert_matches_snapshot("judges_test", sorted(key_paths | collect_key_paths(comparison)))


def test_http_outputs_match_snapshots(fake_servers):
    """Another replica holds the lease on `support`, so the daemon polls only project `polled`."""
    langsmith, _ = fake_servers
    langsmith.add_turn("polled", "open", FROZEN_TIME - 30, "Hello.", "Hello.")
    load_fixture("0.1.0")
    Path("monitor.toml").write_text(SETTINGS)
    web_port, metrics_port = find_free_port(), find_free_port()
    environment = os.environ | {
        "MONITOR_PROJECTS": "support,polled",
        "MONITOR_WEB_PORT": str(web_port),
        "MONITOR_METRICS_PORT": str(metrics_port),
    }
    web_url, metrics_url = f"http://127.0.0.1:{web_port}", f"http://127.0.0.1:{metrics_port}"

    def scrape_after_first_poll():
        _, exposition = fetch_url(f"{metrics_url}/metrics")
        return (
            find_sample_value(exposition, "monitor_turns_read_total", project="polled")
            and exposition
        )

    with start_process(sys.executable, "-c", FROZEN_TIME_SCRIPT, "run", env=environment):
        exposition = wait_until(scrape_after_first_poll, timeout=30)
        assert fetch_url(f"{metrics_url}/healthz") == (200, "ok\n")
        assert fetch_url(f"{metrics_url}/readyz")[0] in (200, 503)
        openapi = request_json(f"{web_url}/api/openapi.json")
        responses = collect_api_responses(web_url)

    # The other projects repeat the shipped signals, and `polled` depends on the poll's timing.
    projects = responses["GET /api/projects"]["projects"]
    projects[:] = [project for project in projects if project["name"] == "support"]
    assert_matches_snapshot("metrics", describe_metrics(exposition))
    assert_matches_snapshot("openapi", describe_operations(openapi))
    assert_matches_snapshot("api", responses)
