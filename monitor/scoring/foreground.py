"""Running a judge worker to completion, for commands that wait for their verdicts."""

import asyncio
from collections.abc import Callable

from monitor.scoring.worker import JudgeWorker

PROGRESS_INTERVAL_SECONDS = 0.2


async def run_worker_until_idle(
    worker: JudgeWorker, on_progress: Callable[[int, int], object]
) -> None:
    """Run `worker` until it is stopped or no session can be judged soon.

    Periodically calls `on_progress(verdict_count, initial_queue_size)`.
    """
    initial_queue_size = worker.count_queued_sessions()
    task = asyncio.create_task(worker.process_queue(exit_when_idle=True))
    try:
        while not task.done():
            on_progress(worker.outcome_counts["ok"], initial_queue_size)
            await asyncio.wait([task], timeout=PROGRESS_INTERVAL_SECONDS)
    finally:
        # If the caller is cancelled or `on_progress` raises, the worker must release its claims.
        task.cancel()
        await task
