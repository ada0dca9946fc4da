"""Failing sessions and runs, and a provider outage: `python -m benchmarks.isolation [NAME]...`

The real daemon runs with its default timeouts and delays, so this takes about half an hour.
"""

import sys
import time

from benchmarks.harness import PROJECT, open_benchmark_harness
from tests.support.servers import wait_until

HEALTHY_SESSION_COUNT = 250


def add_sessions(harness, text, count):
    """Add idle sessions that the next poll lists, and return their run ids."""
    return [
        harness.langsmith.add_turn(PROJECT, f"{text}-{index}", time.time() - 120, text, "Done.")
        for index in range(count)
    ]


def wait_for_state(daemon, state, count):
    """Return the number of seconds until `count` sessions are in `state`."""

    def has_reached_count():
        time.sleep(1)
        return daemon.get_metric("monitor_sessions", window="24h", state=state) >= count

    start_time = time.perf_counter()
    wait_until(has_reached_count, timeout=3600)
    return time.perf_counter() - start_time


def measure_failing_sessions(fault, count):
    with open_benchmark_harness(latency_seconds=1) as harness:
        harness.openai.fault = lambda request: fault if "failing" in request.text else None
        add_sessions(harness, "failing", count)
        with harness.start_daemon(inactivity="1m") as daemon:
            wait_until(lambda: harness.openai.call_count >= count)
            add_sessions(harness, "healthy", HEALTHY_SESSION_COUNT)
            judged_seconds = wait_for_state(daemon, "judged", HEALTHY_SESSION_COUNT)
            print(f"{count} sessions always get {fault!r}:", end=" ")
            print(
                f"{HEALTHY_SESSION_COUNT} later ones judged in {judged_seconds:.0f} s", flush=True
            )
            failed_seconds = judged_seconds + wait_for_state(daemon, "failed", count)
            session_call_count = sum(
                daemon.get_metric("monitor_judge_calls_total", outcome=outcome)
                for outcome in ("ok", "timeout", "server_error")
            )
        print(f"  set aside after {failed_seconds:.0f} s;", end=" ")
        print(f"{harness.openai.call_count - session_call_count:.0f} control calls", flush=True)


def measure_outage(duration_seconds=600):
    with open_benchmark_harness(latency_seconds=1) as harness:
        add_sessions(harness, "healthy", HEALTHY_SESSION_COUNT)
        with harness.start_daemon(inactivity="1m") as daemon:
            wait_until(lambda: harness.openai.call_count >= 100)
            harness.openai.fault = lambda _: "server_error"
            initial_call_count = harness.openai.call_count
            time.sleep(duration_seconds)
            call_count = harness.openai.call_count - initial_call_count
            failed_count = daemon.get_metric("monitor_sessions", window="24h", state="failed")
            harness.openai.fault = None
            judged_seconds = wait_for_state(daemon, "judged", HEALTHY_SESSION_COUNT)
    print(f"an outage of {duration_seconds} s: {call_count} calls, {failed_count:.0f} set aside;")
    print(f"  all judged {judged_seconds:.0f} s after its end")


def measure_failing_runs(count=9):
    def fail_payload_requests(request):
        has_failing_run = b'"ids"' not in request.body or any(
            run_id.encode() in request.body for run_id in failing_ids
        )
        is_root_payload = b'"INPUTS"' in request.body and b'"TAGS"' in request.body
        return 500 if is_root_payload and has_failing_run else None

    with open_benchmark_harness(latency_seconds=1) as harness:
        failing_ids = []
        for index in range(count):
            failing_ids += add_sessions(harness, f"failing{index}", 1)
            add_sessions(harness, f"healthy{index}", 22)
        harness.langsmith.fault = fail_payload_requests
        with harness.start_daemon(inactivity="1m") as daemon:
            judged_seconds = wait_for_state(daemon, "judged", 22 * count)
    print(f"LangSmith fails to send {count} runs:", end=" ")
    print(f"the other {22 * count} judged in {judged_seconds:.0f} s")


MEASUREMENTS = {
    "errors": lambda: measure_failing_sessions("server_error", 30),
    "timeouts": lambda: measure_failing_sessions("hang", 10),
    "outage": measure_outage,
    "runs": measure_failing_runs,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[name]()
