"""CPU and memory of receiving OTLP: `python -m benchmarks.otlp [--phoenix PROGRAM]`.

It sends copies of a captured conversation, with new ids, as protobuf requests of up to 512 spans.
It runs in a network namespace that has only loopback.
"""

import argparse
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.harness import ReplicaProcess, open_benchmark_harness
from tests.receiver.helpers import PROTOBUF_TYPE, build_id, encode_protobuf
from tests.support.commands import fetch_url
from tests.support.servers import find_free_port, start_process, wait_until

CAPTURE_PATH = (
    Path(__file__).parents[1] / "tests/fixtures/otlp/openai_agents_openinference-a.otlp.jsonl.gz"
)
MAX_BATCH_SPANS = 512
NAMESPACE_VARIABLE = "BENCHMARK_IN_NAMESPACE"
ID_PATTERN = re.compile(r'("(?:traceId|spanId|parentSpanId)": ?")([0-9a-f]+)')


def read_capture():
    return gzip.decompress(CAPTURE_PATH.read_bytes()).decode()


def copy_resource_spans(text, index):
    """Return the `resourceSpans` of a copy of the capture `text`."""
    text = text.replace("-thread", f"-thread-{index}")
    text = ID_PATTERN.sub(
        lambda match: match[1] + build_id(f"{match[2]}{index}", len(match[2]) // 2), text
    )
    return [group for line in text.splitlines() for group in json.loads(line)["resourceSpans"]]


def send_copies(port, options):
    """Send the copies of the capture, and return the number of spans."""
    if options.sender:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(read_capture().encode())
            command = [sys.executable, options.sender, str(port), file.name, str(options.count)]
            return int(subprocess.check_output(command))
    text, batches, span_counts = read_capture(), [[]], [0]
    for index in range(options.count):
        for group in copy_resource_spans(text, index):
            span_count = sum(len(scope["spans"]) for scope in group["scopeSpans"])
            if span_counts[-1] + span_count > MAX_BATCH_SPANS:
                batches.append([])
                span_counts.append(0)
            batches[-1].append(group)
            span_counts[-1] += span_count
    for batch in batches:
        post_until_accepted(port, encode_protobuf({"resourceSpans": batch}))
    return sum(span_counts)


def post_until_accepted(port, body):
    url, headers = f"http://127.0.0.1:{port}/v1/traces", {"Content-Type": PROTOBUF_TYPE}
    while True:
        try:
            return urllib.request.urlopen(urllib.request.Request(url, body, headers)).close()
        except urllib.error.HTTPError as error:
            if error.code not in (429, 503):
                raise
            time.sleep(1)


def wait_for_rows(database_path, table, expected_count):
    """Wait by reading the file, which costs the measured process nothing."""

    def has_all_rows():
        time.sleep(0.5)
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database_path)) as db:
            return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] >= expected_count

    wait_until(has_all_rows, timeout=1800)


def measure_process(name, server, options, port, wait_for_completion):
    """Print and return the CPU milliseconds for each conversation, without start-up."""
    time.sleep(3)
    initial_cpu_seconds = server.get_cpu_seconds()
    span_count = send_copies(port, options)
    wait_for_completion(span_count)
    milliseconds = (server.get_cpu_seconds() - initial_cpu_seconds) * 1000 / options.count
    print(
        f"{name}: {options.count:,} conversations, {span_count:,} spans, {milliseconds:.1f} ms of "
        f"CPU each, peak {server.get_peak_memory_megabytes():.0f} MB"
    )
    return milliseconds


def measure_monitor(options):
    resource = copy_resource_spans(read_capture(), 0)[0]["resource"]
    attributes = {item["key"]: item["value"] for item in resource["attributes"]}
    project_name, port = attributes["service.name"]["stringValue"], find_free_port()
    with (
        open_benchmark_harness() as harness,
        harness.start_daemon(source="otlp", projects=project_name, otlp_port=port) as daemon,
    ):
        path = harness.working_directory / "monitor.db"
        return measure_process(
            "monitor, from receipt to stored verdict",
            daemon,
            options,
            port,
            lambda _span_count: wait_for_rows(path, "verdicts", options.count),
        )


def measure_phoenix(options):
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": directory,
            "DO_NOT_TRACK": "1",
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_WORKING_DIR": directory,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
        }
        with start_process(
            options.phoenix, "serve", env=variables, cwd=directory, stdout=subprocess.DEVNULL
        ) as process:
            server = ReplicaProcess(process, f"http://127.0.0.1:{port}")
            wait_until(lambda: fetch_url(f"{server.url}/healthz")[0] == 200, timeout=600)
            path = Path(directory) / "phoenix.db"
            return measure_process(
                "Phoenix, only to store the spans",
                server,
                options,
                port,
                lambda span_count: wait_for_rows(path, "spans", span_count),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="the number of conversations")
    parser.add_argument("--phoenix", help="the `phoenix` program, in its own environment")
    parser.add_argument("--sender", help="another sender: a script that takes PORT CAPTURE COUNT")
    options = parser.parse_args()
    if NAMESPACE_VARIABLE not in os.environ:
        os.environ[NAMESPACE_VARIABLE] = "1"
        os.execvp("unshare", ["unshare", "-rn", sys.executable, *sys.orig_argv[1:]])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    monitor_milliseconds = measure_monitor(options)
    if options.phoenix:
        print(f"Phoenix takes {measure_phoenix(options) / monitor_milliseconds:.0f} times the CPU")


if __name__ == "__main__":
    main()
