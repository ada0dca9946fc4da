"""Throughput, scaling, delay and take-over: `python -m benchmarks.throughput [NAME]...`"""

import sys
import time
from contextlib import ExitStack

from benchmarks.harness import open_benchmark_harness
from tests.support.postgres import start_postgres
from tests.support.servers import wait_until


def measure_call_rate(harness, start_count, end_count):
    """Return judge calls per second while the call count goes from `start_count` to `end_count`."""
    wait_until(lambda: harness.openai.call_count >= start_count, timeout=600)
    start_time, initial_call_count = time.perf_counter(), harness.openai.call_count
    wait_until(lambda: harness.openai.call_count >= end_count, timeout=600)
    return (harness.openai.call_count - initial_call_count) / (time.perf_counter() - start_time)


def measure_one_process():
    for concurrency in (500, 1000):
        _measure_backlog_throughput(concurrency)


def _measure_backlog_throughput(concurrency, count=20_000):
    with open_benchmark_harness(latency_seconds=2) as harness:
        harness.add_idle_conversations(count)
        start_time = time.perf_counter()
        with harness.start_daemon(judge_concurrency=concurrency) as daemon:
            judging_rate = measure_call_rate(harness, 2000, count - 1000)
            wait_until(
                lambda: daemon.get_metric("monitor_sessions", window="7d", state="judged") == count
            )
            overall_rate, peak_megabytes = (
                count / (time.perf_counter() - start_time),
                daemon.get_peak_memory_megabytes(),
            )
    print(f"one process, a backlog of {count:,}, {concurrency:,} calls of 2 s at once:")
    print(f"  {overall_rate:.0f} a second from start to last verdict,", end=" ")
    print(f"{judging_rate:.0f} while judging; peak {peak_megabytes:.0f} MB")


def measure_backlog(count=20_000):
    with open_benchmark_harness() as harness:
        harness.add_idle_conversations(count)
        with harness.start_daemon() as daemon:
            wait_until(lambda: harness.openai.call_count >= count, timeout=600)
            peak_megabytes = daemon.get_peak_memory_megabytes()
            print(f"a backlog of {count:,} at default concurrency: {peak_megabytes:.0f} MB")


def measure_replicas():
    rates = {}
    for count in (1, 3):
        with (
            start_postgres() as postgres,
            open_benchmark_harness(latency_seconds=2) as harness,
            ExitStack() as stack,
        ):
            harness.add_idle_conversations(count * 800)
            url = postgres.create_database()
            for _ in range(count):
                stack.enter_context(harness.start_daemon(database_url=url, judge_concurrency=50))
            rates[count] = measure_call_rate(harness, count * 125, count * 725)
    print(
        f"replicas of concurrency 50: {rates[1]:.1f} a second with one, {rates[3]:.1f} with three"
    )
    print(f"  ({rates[3] / rates[1]:.2f} times)")


def measure_delay(count=600, per_second=10, poll_seconds=10, inactivity=5, latency=2):
    """Measure the time from the nth session going idle until a scrape counts n verdicts."""
    idle_times, scrape_times = [], []
    with (
        open_benchmark_harness(latency) as harness,
        harness.start_daemon(
            poll_interval=poll_seconds, inactivity=f"{inactivity}s", judge_concurrency=200
        ) as daemon,
    ):
        start_time = time.time()
        while len(scrape_times) < count:
            while len(idle_times) < min(count, (time.time() - start_time) * per_second):
                harness.add_conversation(time.time(), turn_interval=0.1)
                idle_times.append(time.time() + inactivity)
            judged = int(daemon.get_metric("monitor_sessions", window="1h", state="judged"))
            scrape_times += [time.time()] * (judged - len(scrape_times))
            time.sleep(0.1)
    delays = sorted(
        scrape_time - idle_time
        for idle_time, scrape_time in zip(idle_times, scrape_times, strict=True)
    )
    print(f"delay, polling every {poll_seconds} s with a judge of {latency} s:", end=" ")
    print(f"median {delays[count // 2]:.1f} s, p99 {delays[count * 99 // 100]:.1f} s")


def measure_takeover(poll_seconds=6):
    with start_postgres() as postgres, open_benchmark_harness() as harness:
        settings = {"database_url": postgres.create_database(), "poll_interval": poll_seconds}
        with harness.start_daemon(**settings) as leader, harness.start_daemon(**settings):
            time.sleep(poll_seconds * 1.5)
            leader.process.kill()
            leader.process.wait()
            killed_at = time.perf_counter()
            time.sleep(0.1)
            harness.langsmith.requests.clear()
            wait_until(lambda: harness.langsmith.requests)
            print(
                f"take-over, polling every {poll_seconds} s: "
                f"{time.perf_counter() - killed_at:.1f} s"
            )


if __name__ == "__main__":
    for benchmark in (
        measure_one_process,
        measure_backlog,
        measure_replicas,
        measure_delay,
        measure_takeover,
    ):
        if benchmark.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
