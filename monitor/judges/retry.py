"""Judging outside the queue, for judge tests and evals. Retries wait in the calling task."""

import asyncio
from collections.abc import Callable, Sequence
from copy import replace

from aiolimiter import AsyncLimiter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential_jitter

from monitor.config.settings import Settings
from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import (
    InvalidResponseError,
    JudgeError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
    Usage,
    Verdict,
)
from monitor.judges.backends.base import Backend
from monitor.judges.core.retry_policy import DEFAULT_RETRY_POLICY, RetryPolicy

_compute_backoff = wait_exponential_jitter(multiplier=0.2, max=15, jitter=0.2)


def apply_min_concurrency(settings: Settings, min_concurrency: int) -> Settings:
    """Return `settings` with `judge_concurrency` raised to at least `min_concurrency`.

    Interactive commands need more concurrency than the daemon. An explicit setting is kept.
    """
    if "judge_concurrency" in settings.model_fields_set:
        return settings
    concurrency = max(min_concurrency, settings.judge_concurrency)
    return settings.model_copy(update={"judge_concurrency": concurrency})


class OfflineJudgeRunner:
    """Calls `backend` and retries according to `policy`. Concurrent tasks share one instance."""

    def __init__(self, backend: Backend, policy: RetryPolicy = DEFAULT_RETRY_POLICY) -> None:
        self.backend = backend
        self.policy = policy
        self._verdict_count = 0
        self._consecutive_failure_count = 0

    async def judge_transcript(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        """Return the verdict on `messages`, or raise the last attempt's JudgeError.

        The `usage` of the verdict or the error covers every attempt.
        """
        errors: list[JudgeError] = []
        while True:
            initial_verdict_count = self._verdict_count
            try:
                verdict = await self._call_with_retries(judge, messages, errors)
            except JudgeError as error:
                has_progressed = self._verdict_count > initial_verdict_count
                if isinstance(error, ProviderRateLimitError) and has_progressed:
                    # The provider is serving other calls, so restart this call's retry timeout.
                    continue
                if isinstance(error, ProviderError):
                    self._consecutive_failure_count += 1
                error.usage = _sum_usage(errors)
                raise
            self._verdict_count += 1
            self._consecutive_failure_count = 0
            return replace(verdict, usage=verdict.usage + _sum_usage(errors))

    async def judge_transcripts(
        self,
        judge: Judge,
        transcripts: Sequence[Sequence[Message]],
        on_result: Callable[[int, Verdict | JudgeError], object],
        *,
        calls_per_minute: float | None = None,
    ) -> None:
        """Judge `transcripts` concurrently, and call `on_result(index, result)` for each one.

        Raises ProviderError, and cancels the rest, on a configuration error or an outage.
        """
        pending = enumerate(transcripts)
        rate_limiter = AsyncLimiter(1, 60 / calls_per_minute) if calls_per_minute else None

        async def process_pending() -> None:
            for index, messages in pending:
                if rate_limiter:
                    await rate_limiter.acquire()
                result: Verdict | JudgeError
                try:
                    result = await self.judge_transcript(judge, messages)
                except JudgeError as error:
                    if self._should_abort(error):
                        raise
                    result = error
                on_result(index, result)

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self.backend.concurrency):
                    workers.create_task(process_pending())
        except ExceptionGroup as error_group:
            raise error_group.exceptions[0] from None

    def _should_abort(self, error: JudgeError) -> bool:
        is_outage = self._consecutive_failure_count >= self.policy.outage_transcript_count
        return is_outage or isinstance(error, ProviderConfigurationError)

    async def _call_with_retries(
        self, judge: Judge, messages: Sequence[Message], errors: list[JudgeError]
    ) -> Verdict:
        """Call the backend until the policy gives up. Append each failure to `errors`."""

        async def call_backend() -> Verdict:
            try:
                return await self.backend.judge_transcript(judge, messages)
            except JudgeError as error:
                errors.append(error)
                raise

        def is_retryable(error: BaseException) -> bool:
            if isinstance(error, InvalidResponseError):
                invalid_count = sum(isinstance(failure, InvalidResponseError) for failure in errors)
                return invalid_count < self.policy.max_invalid_responses
            if isinstance(error, ProviderConfigurationError):
                return False
            return isinstance(error, ProviderError)

        def compute_delay(state: RetryCallState) -> float:
            return errors[-1].retry_after or _compute_backoff(state)

        def should_stop(state: RetryCallState) -> bool:
            return state.idle_for + state.upcoming_sleep > self.policy.retry_timeout_seconds

        retrying = AsyncRetrying(
            retry=retry_if_exception(is_retryable),
            wait=compute_delay,
            stop=should_stop,
            reraise=True,
        )
        return await retrying(call_backend)


def _sum_usage(errors: Sequence[JudgeError]) -> Usage:
    return sum((error.usage for error in errors), Usage())
