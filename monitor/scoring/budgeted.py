"""Model calls outside the queue that count against the daily budget and the rate limit."""

import asyncio
import math
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import MINUTE
from monitor.domain.judge import Judge
from monitor.domain.verdict import (
    JudgeError,
    ProviderConfigurationError,
    ProviderRateLimitError,
    Spend,
    Usage,
    Verdict,
)
from monitor.judges.backends.base import (
    Backend,
    Embedder,
    EmbeddingReply,
    JsonBackend,
    JsonPrompt,
    JsonReply,
)
from monitor.judges.core.truncation import estimate_transcript_length
from monitor.scoring.budget import DailyBudget
from monitor.scoring.reservations import BilledResult, FinishedReservation, apply_billed_usage
from monitor.storage import spend
from monitor.telemetry import Telemetry

#: The longest that a call waits for a pause of all calls to end.
MAX_PAUSE_WAIT_SECONDS = MINUTE
#: Longer than the worker's poll interval, so that live sessions get the first call after a pause.
_WORKER_PRIORITY_SECONDS = 0.6
#: The assumed usage of a live verdict, until the database has billed calls to average.
_TYPICAL_VERDICT_USAGE = Usage(2000, 150, 0.0003)


class BudgetExhaustedError(ProviderConfigurationError):
    """The day's budget, less what live sessions are expected to need, does not cover the call."""


class BudgetedCaller:
    """Reserves the estimate of each call, and then books its billed usage.

    Every method raises JudgeError and does not retry. No failure pauses the queue's workers.
    """

    def __init__(self, context: AppContext, telemetry: Telemetry | None = None) -> None:
        self._db = context.db
        self._telemetry = telemetry
        self._budget = DailyBudget(context.settings, _TYPICAL_VERDICT_USAGE)
        self._call_interval = MINUTE / (context.settings.judge_calls_per_minute or math.inf)

    async def judge_transcript(
        self, backend: Backend, judge: Judge, messages: Sequence[Message]
    ) -> Verdict:
        estimate = backend.estimate_usage(judge, estimate_transcript_length(messages))
        return await self._run_call(estimate, lambda: backend.judge_transcript(judge, messages))

    async def fetch_json(self, backend: JsonBackend, prompt: JsonPrompt, text: str) -> JsonReply:
        estimate = backend.estimate_json_usage(prompt, text)
        return await self._run_call(estimate, lambda: backend.fetch_json(prompt, text))

    async def fetch_embeddings(self, embedder: Embedder, texts: Sequence[str]) -> EmbeddingReply:
        estimate = embedder.estimate_usage(texts)
        return await self._run_call(estimate, lambda: embedder.fetch_embeddings(texts))

    async def _run_call[T: BilledResult](
        self, estimate: Usage, make_call: Callable[[], Awaitable[T]]
    ) -> T:
        """Return the result of `make_call`. A cancelled call keeps its reservation."""
        reserved_at = await self._wait_for_reservation(estimate)
        try:
            result = await make_call()
        except JudgeError as error:
            await to_thread(self._save_outcome, reserved_at, estimate, error)
            raise
        await to_thread(self._save_outcome, reserved_at, estimate, result)
        return result

    async def _wait_for_reservation(self, estimate: Usage) -> float:
        """Reserve `estimate` once calls are not paused, and return the time of the reservation."""
        waited_seconds = 0.0
        while True:
            now, pause_seconds = await to_thread(self._reserve_usage, estimate)
            if not pause_seconds:
                return now
            waited_seconds += pause_seconds + _WORKER_PRIORITY_SECONDS
            if waited_seconds > MAX_PAUSE_WAIT_SECONDS:
                raise ProviderRateLimitError(
                    "rate_limit",
                    "Calls are paused by the provider's rate limit or by "
                    "MONITOR_JUDGE_CALLS_PER_MINUTE. Try again later.",
                    retry_after=pause_seconds,
                )
            await asyncio.sleep(pause_seconds + _WORKER_PRIORITY_SECONDS)

    def _reserve_usage(self, estimate: Usage) -> tuple[float, float]:
        """Return the time and the rest of the pause. Reserves `estimate` only if that is 0."""
        with self._db.begin_write() as tx:
            paused_until = spend.lock_spend(tx)
            now = self._db.now(tx)
            if now < paused_until:
                return now, paused_until - now
            live_reserve = self._budget.compute_live_reserve(tx, now)
            remaining = self._budget.get_remaining_amount(tx, now).subtract_cost(
                live_reserve.tokens + estimate.token_count, live_reserve.usd + estimate.usd
            )
            if remaining.is_negative:
                raise BudgetExhaustedError(
                    "budget",
                    "The rest of today's budget is spent or reserved for live sessions. Wait until "
                    "00:00 UTC, or raise MONITOR_DAILY_BUDGET_USD or MONITOR_DAILY_BUDGET_TOKENS.",
                )
            spend.add_spend(tx, now, Spend(1, estimate.token_count, estimate.usd))
            if self._call_interval:
                spend.pause_calls_until(tx, now + self._call_interval)
        return now, 0.0

    def _save_outcome(self, reserved_at: float, estimate: Usage, outcome: BilledResult) -> None:
        usage = outcome.usage
        reservation = FinishedReservation(
            reserved_at=reserved_at, reserved_usage=estimate, billed_usage=usage, outcome=outcome
        )
        with self._db.begin_write() as tx:
            spend.lock_spend(tx)
            apply_billed_usage(tx, [reservation])
        if self._telemetry:
            record_usage_metrics(self._telemetry, usage)


def record_usage_metrics(telemetry: Telemetry, usage: Usage) -> None:
    telemetry.judge_tokens_counter.labels("input").inc(usage.input_tokens)
    telemetry.judge_tokens_counter.labels("output").inc(usage.output_tokens)
    telemetry.judge_cost_counter.inc(usage.usd)
