"""CPU time and requests to scan and read a day of LangSmith traffic from the fake server.

The fake server has a thread of its own, so the time of this one is the client's alone.
"""

import argparse
import asyncio
import time

from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.source import LangSmithSource
from tests.support.langsmith import FakeLangSmith
from tests.support.servers import serve_app

DAY = 86_400
TURNS_PER_THREAD = 6


async def measure_reading(run_count: int, tools: list[str]) -> None:
    fake_langsmith = FakeLangSmith(rate_limited=False, ragged_pages=False)
    start = time.time() - DAY
    for index in range(run_count):
        turn = f"thread-{index // TURNS_PER_THREAD}", start + 1 + index * (DAY - 2) / run_count
        fake_langsmith.add_turn("p", *turn, "Where is my order?", "It ships today.", tools=tools)
    with serve_app(fake_langsmith.app) as url:
        client = LangSmithClient(fake_langsmith.api_key, url, queries_per_second=10_000)
        source = LangSmithSource(client, "p")
        await source.check_access()
        fake_langsmith.requests.clear()
        client_seconds, process_seconds, read_count = time.thread_time(), time.process_time(), 0
        async for refs in source.scan_traces(start, start + DAY):
            read_count += len(await source.fetch_traces(refs))
        client_seconds, process_seconds = (
            time.thread_time() - client_seconds,
            time.process_time() - process_seconds,
        )
        await client.aclose()
    assert read_count == run_count
    print(
        f"{run_count} roots with {len(tools)} tool runs each: "
        f"{client_seconds / run_count * TURNS_PER_THREAD * 1000:.3f} ms for "
        f"{TURNS_PER_THREAD}, {len(fake_langsmith.requests)} requests "
        f"(the fake server took {process_seconds - client_seconds:.1f} s)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15_000)
    run_count = parser.parse_args().runs
    for tools in ([], ["look_up"]):
        asyncio.run(measure_reading(run_count, tools))
