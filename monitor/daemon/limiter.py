"""A limit on how many projects use their source at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ExpiringSemaphore:
    """A semaphore whose slots are released after `hold_seconds`, even if their task continues.

    The limit keeps the queues of the source's rate limiter and of the database threads short.
    The expiry keeps slow projects from blocking the others.
    """

    def __init__(self, slot_count: int, hold_seconds: float) -> None:
        self._semaphore = asyncio.Semaphore(slot_count)
        self._hold_seconds = hold_seconds

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        await self._semaphore.acquire()
        is_held = True

        def release_slot() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._semaphore.release()

        timer = asyncio.get_running_loop().call_later(self._hold_seconds, release_slot)
        try:
            yield
        finally:
            timer.cancel()
            release_slot()
