"""The decision whether a call marks its prefix for the provider's prompt cache.

A marked call pays 0.1 times the price of the prefix if it is cached, and else 1.25 times, to write
it. So a write is worth its price only if another call is likely to follow before it expires.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from monitor.domain.durations import MINUTE

#: The provider caches no shorter prefix.
MIN_CACHED_TOKENS = 1024
#: The time for which an entry is kept after its last use.
CACHE_TTL_SECONDS = 30 * MINUTE
#: How long concurrent calls wait for the call that writes the entry, so that they can read it.
WRITE_WAIT_SECONDS = 2.0

#: A write breaks even if a call follows in time with a probability of 0.25 / 1.15. The threshold
#: is higher because the probability is estimated from few intervals.
_MIN_REUSE_PROPORTION = 0.3
_INTERVAL_HISTORY_LENGTH = 16
#: After this many writes in a row that should have been reads, marking stops for one TTL.
_MAX_CONSECUTIVE_MISSES = 64

#: What a call is expected to do. It marks its prefix unless this is "none".
type CacheOperation = Literal["none", "write", "read"]


class PromptCacheTracker:
    """Tracks the calls with one prefix. Each `start_call` must be followed by `finish_call`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._in_flight_count = 0
        #: When the last call finished, until the interval to the next one has been recorded.
        self._idle_since: float | None = None
        #: For each recent interval between calls, whether an entry would have outlasted it.
        self._reuse_history: deque[bool] = deque(maxlen=_INTERVAL_HISTORY_LENGTH)
        self._expires_at = self._disabled_until = -math.inf
        self._write_finished: asyncio.Event | None = None
        self._miss_count = 0

    async def start_call(self) -> CacheOperation:
        """Return the call's expected operation, possibly after waiting for another's write."""
        now = self._clock()
        self._in_flight_count += 1
        if self._idle_since is not None:
            self._reuse_history.append(now - self._idle_since < CACHE_TTL_SECONDS)
            self._idle_since = None
        if now < self._disabled_until:
            return "none"
        if now < self._expires_at:
            return "read"
        await asyncio.sleep(0)  # Let the other calls of the same batch register.
        if self._write_finished:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._write_finished.wait(), WRITE_WAIT_SECONDS)
            return "read" if self._clock() < self._expires_at else "write"
        if self._in_flight_count == 1 and not self._is_reuse_likely:
            return "none"
        self._write_finished = asyncio.Event()
        # Calls that start after the wait is over must not wait again.
        asyncio.get_running_loop().call_later(WRITE_WAIT_SECONDS, self._write_finished.set)
        return "write"

    def finish_call(
        self, expected: CacheOperation, *, is_served: bool, is_cache_write: bool
    ) -> None:
        """Record the end of a call. `is_cache_write` is whether it was billed for a write."""
        now = self._clock()
        is_marked = expected != "none"
        self._in_flight_count -= 1
        if is_served:
            self._idle_since = now
        if is_marked and is_served:
            self._expires_at = now + CACHE_TTL_SECONDS
        if expected == "read" and is_served:
            self._miss_count = self._miss_count + 1 if is_cache_write else 0
            if self._miss_count >= _MAX_CONSECUTIVE_MISSES:
                self._disabled_until, self._miss_count = self._expires_at, 0
        if self._write_finished and (is_marked or not self._in_flight_count):
            self._write_finished.set()
            if is_served or not self._in_flight_count:
                self._write_finished = None

    @property
    def _is_reuse_likely(self) -> bool:
        history = self._reuse_history
        return bool(history) and sum(history) >= _MIN_REUSE_PROPORTION * len(history)
