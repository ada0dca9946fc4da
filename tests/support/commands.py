"""Helpers that run `monitor` in a subprocess, configured by environment variables."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import start_process

MONITOR_COMMAND = (sys.executable, "-m", "monitor")


def run_monitor(*arguments, expected_exit_code=0, input="", **variables):
    """Run a command and return its CompletedProcess.

    `variables` are environment variables. `expected_exit_code=None` accepts any exit code.
    """
    result = subprocess.run(
        [*MONITOR_COMMAND, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        input=input,
        capture_output=True,
        encoding="utf-8",
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert expected_exit_code in (None, result.returncode), result.stdout + result.stderr
    return result


def export_sessions(**variables):
    """Return the parsed output of `monitor export`."""
    lines = run_monitor("export", **variables).stdout.split("\n")[:-1]
    return [json.loads(line) for line in lines]


def get_project_report(project, *arguments, **variables):
    """Return the entry of `project` in the output of `monitor report --json`."""
    result = run_monitor("report", "--json", *arguments, **variables)
    return json.loads(result.stdout)["projects"][project]


@contextmanager
def start_daemon_process(*arguments, log_file=None, **variables):
    """Start `monitor` with `arguments`, by default `run`. It writes to the open `log_file`."""
    ports = {"MONITOR_METRICS_PORT": "0", "MONITOR_WEB_PORT": "0"}
    env = ports | os.environ | {name: str(value) for name, value in variables.items()}
    with start_process(
        *MONITOR_COMMAND, *(arguments or ["run"]), env=env, stdout=log_file, stderr=log_file
    ) as process:
        yield process


def fetch_url(url):
    """Send a GET request, and return the status code and the body."""
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def find_sample_value(exposition, name, **labels):
    """Return the value of the first sample of metric `name` that has `labels`, or None."""
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            if sample.name == name and labels.items() <= sample.labels.items():
                return sample.value
    return None
