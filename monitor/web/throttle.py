"""A limit on wrong tokens from one client."""

import math
import time
from collections import OrderedDict, deque

import structlog

from monitor.domain.durations import MINUTE

MAX_FAILED_ATTEMPTS = 10
WINDOW_SECONDS = 5 * MINUTE
#: The clients whose last failure is oldest are dropped first.
_MAX_CLIENTS = 10_000

log = structlog.get_logger()


class SignInThrottle:
    """Counts failed attempts by client address, in this process. Use it from one thread."""

    def __init__(self) -> None:
        self._failure_times: OrderedDict[str, deque[float]] = OrderedDict()

    def get_retry_seconds(self, client: str) -> int:
        """Return how long `client` must wait before its next token is checked, or 0."""
        times = self._failure_times.get(client)
        if times is None or len(times) < MAX_FAILED_ATTEMPTS:
            return 0
        return max(0, math.ceil(times[0] + WINDOW_SECONDS - time.monotonic()))

    def record_failure(self, client: str) -> None:
        times = self._failure_times.pop(client, None) or deque(maxlen=MAX_FAILED_ATTEMPTS)
        times.append(time.monotonic())
        self._failure_times[client] = times
        if len(self._failure_times) > _MAX_CLIENTS:
            self._failure_times.popitem(last=False)
        log.warning("wrong_token", client=client, blocked_seconds=self.get_retry_seconds(client))
