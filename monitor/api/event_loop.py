"""Running a coroutine from synchronous code, whether or not an event loop is running."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any


def run_coroutine[Result](start: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """Return the result of `start()`, which runs on a new event loop in another thread.

    An exception in the calling thread, such as KeyboardInterrupt, cancels the coroutine and waits
    for its cleanup, so that no paid call is made afterwards.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(start(), context=contextvars.copy_context())

    def run_loop() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1, thread_name_prefix="monitor-api") as executor:
        try:
            return executor.submit(run_loop).result()
        finally:
            with suppress(RuntimeError):  # The loop is closed if the coroutine has ended.
                loop.call_soon_threadsafe(task.cancel)
