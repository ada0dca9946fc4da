"""Control calls that distinguish a failing session from a failing provider."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.judges.core.retry_policy import RetryPolicy

#: A synthetic transcript of ordinary length. Its verdict is discarded.
PROBE_MESSAGES = (
    Message("user", "I cannot sign in to my account, and the reset link has not arrived."),
    Message("assistant", "I have sent a new link. Please also check your spam folder."),
    Message("user", "It was in the spam folder. The link opens a page that asks for my name."),
    Message("assistant", "Enter the name on your last invoice, and then choose a new password."),
    Message("user", "That worked, and I am signed in. Thank you."),
    Message("assistant", "You are welcome. I have marked the request as solved."),
)
PROBE_CHARACTER_COUNT = sum(len(message.text) for message in PROBE_MESSAGES)


class ProviderProbe:
    """Checks whether the provider served other calls at the time that one call failed.

    `send_probe` judges `PROBE_MESSAGES`, and returns whether the provider responded. It is called
    only if too few sessions were served at that time. Evidence is kept by judge version, because
    a provider may reject the schema of one judge only.
    """

    def __init__(self, send_probe: Callable[[Judge], Awaitable[bool]], policy: RetryPolicy) -> None:
        self._send_probe = send_probe
        self._policy = policy
        #: Concurrent failures share the probes of the task that holds this lock.
        self._lock = asyncio.Lock()
        self._response_times: dict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=policy.control_call_count)
        )
        self._probe_failed_at: dict[str, float] = {}
        self._last_served_judge: Judge | None = None

    def record_response(self, judge: Judge) -> None:
        """Record that the provider served a call of `judge`."""
        self._response_times[judge.version].append(time.monotonic())
        self._last_served_judge = judge

    def record_control_failure(self, judge: Judge) -> None:
        """Discard the responses so far, after a failure of a call that had not failed before."""
        self._response_times[judge.version].clear()

    async def is_serving_judge(self, judge: Judge, failed_at: float) -> bool:
        """Return whether `control_call_count` consecutive calls of `judge` are served.

        Calls count from `control_window_seconds` before `failed_at`, a `time.monotonic` value.
        """
        since = failed_at - self._policy.control_window_seconds
        response_times = self._response_times[judge.version]
        async with self._lock:
            while len(response_times) < self._policy.control_call_count or (
                response_times[0] < since
            ):
                if self._probe_failed_at.get(judge.version, -math.inf) >= since:
                    return False
                if await self._send_probe(judge):
                    self.record_response(judge)
                else:
                    self.record_control_failure(judge)
                    self._probe_failed_at[judge.version] = time.monotonic()
        return True

    async def is_serving_other_judge(self, judge: Judge, failed_at: float) -> bool:
        """Return whether the provider still serves the last served judge, if that is another."""
        other_judge = self._last_served_judge
        if other_judge is None or other_judge.version == judge.version:
            return False
        return await self.is_serving_judge(other_judge, failed_at)
