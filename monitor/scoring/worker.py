"""The worker that claims due sessions, calls the judge and stores the results."""

import asyncio
import time
from asyncio import to_thread
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import structlog

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import MINUTE
from monitor.domain.errors import StoreError
from monitor.domain.judge import Judge
from monitor.domain.project import Project
from monitor.domain.verdict import (
    InvalidResponseError,
    JudgeError,
    PermanentJudgeError,
    ProviderConfigurationError,
    ProviderError,
    ProviderRateLimitError,
    Usage,
    Verdict,
)
from monitor.judges.backends.base import Backend, get_flex_backend
from monitor.judges.catalog import JudgeCatalog
from monitor.judges.core.retry_policy import DEFAULT_RETRY_POLICY
from monitor.scoring.budgeted import record_usage_metrics
from monitor.scoring.claims import ClaimManager, SessionClaim
from monitor.scoring.provider_probe import PROBE_CHARACTER_COUNT, PROBE_MESSAGES, ProviderProbe
from monitor.scoring.throttle import ConcurrencyThrottle, is_pause_requested
from monitor.sessions.core.lifecycle import MAX_CRASH_COUNT
from monitor.telemetry import Telemetry

log = structlog.get_logger()

#: How long a finished call waits for others, so that their results share a transaction.
RESULT_BATCH_DELAY_SECONDS = 0.05
#: Less than Kubernetes' default termination grace period of 30 s.
DRAIN_TIMEOUT_SECONDS = 20.0


class JudgeWorker:
    """Judges the queued sessions of `projects`. Any number of workers can share the queue."""

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        backend: Backend,
        telemetry: Telemetry,
        projects: Sequence[Project],
    ) -> None:
        self._claim_manager = ClaimManager(context, judges, backend, projects)
        self._backend = backend
        self._telemetry = telemetry
        self._lease_seconds = context.settings.lease
        self._policy = DEFAULT_RETRY_POLICY
        self._throttle = ConcurrencyThrottle(backend.concurrency, self._policy)
        #: Flex calls last minutes, so they have their own slots, and their own rate limit pause.
        self._flex_throttle = ConcurrencyThrottle(backend.concurrency, self._policy)
        self._probe = ProviderProbe(self._send_probe, self._policy)
        #: The number of sessions whose first call started after the last response, and failed.
        self._failed_first_call_count = 0
        self._logged_error_kind: str | None = None
        self._tasks: dict[SessionClaim, asyncio.Task[None]] = {}
        self._finished_claims: list[SessionClaim] = []
        self._wakeup_event = asyncio.Event()
        #: A rate limit pause that has not yet been stored for the other replicas.
        self._pending_pause_seconds = 0.0
        self._last_renewal_at = self._last_response_at = time.monotonic()
        self.is_stopping = False
        #: The number of calls by outcome: "ok", or the `kind` of the error.
        self.outcome_counts: Counter[str] = Counter()
        #: The error of the latest call, if that was a provider error and not specific to a session.
        self.provider_error: ProviderError | None = None

    @property
    def is_budget_exhausted(self) -> bool:
        return self._claim_manager.is_budget_exhausted

    @property
    def failed_session_count(self) -> int:
        return self._claim_manager.failed_session_count

    def count_queued_sessions(self) -> int:
        return self._claim_manager.count_queued_sessions()

    def trigger_iteration(self) -> None:
        """Make `process_queue` check the queue without waiting for its poll interval."""
        self._wakeup_event.set()

    def request_stop(self) -> None:
        """Make `process_queue` return, after draining the calls in flight."""
        self.is_stopping = True
        self.trigger_iteration()

    async def process_queue(self, *, exit_when_idle: bool = False) -> None:
        """Judge due sessions until `request_stop` is called.

        With `exit_when_idle`, also return when no session can be judged soon, and raise StoreError
        instead of retrying after it.
        """
        try:
            if exit_when_idle:
                # A user who runs a command again has probably fixed the cause of the delays.
                await to_thread(self._claim_manager.clear_retry_delays)
            while not self.is_stopping:
                self._telemetry.record_heartbeat("judge", 5 * MINUTE)
                self._wakeup_event.clear()
                try:
                    await self._save_progress()
                    await self._start_calls()
                    if exit_when_idle and await self._is_idle():
                        return
                except StoreError as error:
                    if exit_when_idle:
                        raise
                    self._telemetry.job_errors_counter.labels("judge", "").inc()
                    log.error("job_failed", task="judge", error=str(error))
                    await asyncio.sleep(1)
                await self._wait_for_wakeup(0.1 if exit_when_idle else 0.5)
        finally:
            await self._drain_calls()

    async def _wait_for_wakeup(self, timeout: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wakeup_event.wait(), timeout)
        if self._finished_claims and self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=RESULT_BATCH_DELAY_SECONDS)

    async def _save_progress(self) -> None:
        """Store finished results and any pending pause, and renew the leases when that is due."""
        if finished_claims := self._finished_claims.copy():
            # They are removed only once stored, so that a database outage loses no paid result.
            await to_thread(self._claim_manager.save_results, finished_claims, self.provider_error)
            del self._finished_claims[: len(finished_claims)]
        if pause_seconds := self._pending_pause_seconds:
            self._pending_pause_seconds = 0.0
            await to_thread(self._claim_manager.pause_calls, pause_seconds)
        if time.monotonic() - self._last_renewal_at > self._lease_seconds / 4:
            self._last_renewal_at = time.monotonic()
            if self._tasks:
                await to_thread(self._claim_manager.renew_leases, list(self._tasks))

    async def _start_calls(self) -> None:
        standard_claims = [claim for claim in self._tasks if not claim.is_flex]
        slot_count = self._throttle.get_available_slots(len(standard_claims), time.monotonic())
        if not slot_count:
            return
        had_budget = not self.is_budget_exhausted
        retry_slot_count = self._throttle.get_available_retry_slots(
            sum(claim.is_retry for claim in standard_claims)
        )
        in_flight_ids = [claim.session.id for claim in (*self._tasks, *self._finished_claims)]
        flex_slot_count = self._count_flex_slots(len(self._tasks) - len(standard_claims))
        for claim in await to_thread(
            self._claim_manager.claim_sessions,
            slot_count,
            retry_slot_count,
            in_flight_ids,
            flex_slot_count,
        ):
            self._tasks[claim] = asyncio.create_task(self._process_claim(claim))
        if had_budget and self.is_budget_exhausted and not self._tasks:
            log.warning("budget_spent", effect="sessions wait until 00:00 UTC or a larger budget")

    def _count_flex_slots(self, in_flight_count: int) -> int | None:
        """Return the number of flex calls that can start, or None if there is no flex tier."""
        if get_flex_backend(self._backend) is self._backend:
            return None
        now = time.monotonic()
        # The limits that live calls have met apply too, because flex falls back to their tier.
        return min(
            self._flex_throttle.get_available_slots(in_flight_count, now),
            self._throttle.get_available_slots(in_flight_count, now),
        )

    async def _process_claim(self, claim: SessionClaim) -> None:
        try:
            claim.outcome = _find_permanent_error(claim)
            if claim.outcome:
                self._record_call_metrics(claim.outcome.kind, Usage(), 0)
                _log_missing_verdict(claim, claim.outcome)
                return
            started_at = time.monotonic()
            claim.outcome = await self._run_judge(claim, claim.judge)
            if isinstance(claim.outcome, ProviderError):
                await self._attribute_error(claim, claim.outcome, started_at)
            elif claim.shadow_judge and isinstance(claim.outcome, Verdict):
                claim.shadow_outcome = await self._run_judge(claim, claim.shadow_judge)
        finally:
            del self._tasks[claim]
            self._finished_claims.append(claim)
            self.trigger_iteration()

    async def _run_judge(self, claim: SessionClaim, judge: Judge) -> Verdict | JudgeError:
        """Call the backend, and record the outcome in the metrics and the throttle."""
        started_at = time.monotonic()
        backend = get_flex_backend(self._backend) if claim.is_flex else self._backend
        outcome = await _call_backend(backend, judge, claim.messages, claim.session.id)
        finished_at = time.monotonic()
        kind = "ok" if isinstance(outcome, Verdict) else outcome.kind
        self._record_call_metrics(kind, outcome.usage, finished_at - started_at)
        if isinstance(outcome, ProviderError):
            # A shadow call follows a response, so only a rate limit concerns the other calls.
            if judge is claim.judge or is_pause_requested(outcome):
                self._record_provider_error(claim, outcome, finished_at)
            return outcome
        if isinstance(outcome, JudgeError):
            _log_missing_verdict(claim, outcome)
        claim.is_provider_available = True
        self.provider_error = self._logged_error_kind = None
        self._failed_first_call_count = 0
        self._last_response_at = finished_at
        self._throttle.record_response()
        if claim.is_flex:
            self._flex_throttle.record_response()
        self._probe.record_response(judge)
        return outcome

    async def _attribute_error(
        self, claim: SessionClaim, error: ProviderError, started_at: float
    ) -> None:
        """Decide whether `error` is specific to the session, and end a suspected outage if so."""
        failed_at = time.monotonic()
        # A provider that sends Retry-After reports its own state, and must get no further calls.
        if is_pause_requested(error) or self.is_stopping:
            self._log_provider_error(error)
            return
        if not claim.is_retry:
            self._probe.record_control_failure(claim.judge)
            if self._last_response_at < started_at:
                self._failed_first_call_count += 1
        # If every new session fails, serving the probe does not show that the provider is healthy.
        can_attribute = self._failed_first_call_count < self._policy.outage_call_count
        is_check_due = (
            error.kind == "timeout" or claim.session.waits >= self._policy.unchecked_error_count
        )
        if not (self._throttle.is_outage_suspected or (can_attribute and is_check_due)):
            self._log_provider_error(error)
            return
        is_serving = await self._probe.is_serving_judge(claim.judge, failed_at)
        if is_serving or await self._probe.is_serving_other_judge(claim.judge, failed_at):
            self._throttle.clear_outage()
        if is_serving and can_attribute:
            claim.is_error_session_specific = claim.is_provider_available = True
            self.provider_error = None
            _log_missing_verdict(claim, error)
        else:
            self._log_provider_error(error)

    async def _send_probe(self, judge: Judge) -> bool:
        """Judge `PROBE_MESSAGES` within the budget, and return whether the provider responded."""
        manager = self._claim_manager
        try:
            reservation = await to_thread(manager.reserve_probe, judge, PROBE_CHARACTER_COUNT)
            if reservation is None:
                return False
            outcome = await _call_backend(self._backend, judge, PROBE_MESSAGES, None)
            record_usage_metrics(self._telemetry, outcome.usage)
            await to_thread(manager.save_probe, reservation, outcome)
        except StoreError:
            return False
        return not isinstance(outcome, ProviderError)

    def _record_call_metrics(self, kind: str, usage: Usage, duration_seconds: float) -> None:
        self.outcome_counts[kind] += 1
        self._telemetry.judge_calls_counter.labels(kind).inc()
        self._telemetry.judge_duration_histogram.observe(duration_seconds)
        record_usage_metrics(self._telemetry, usage)

    def _log_provider_error(self, error: ProviderError) -> None:
        """Log `error`, unless one of its kind has been logged since the last response."""
        if self._logged_error_kind != error.kind:
            self._logged_error_kind = error.kind
            log.warning("judge_unavailable", kind=error.kind, error=str(error))

    def _record_provider_error(self, claim: SessionClaim, error: ProviderError, now: float) -> None:
        self.provider_error = error
        if claim.is_flex and is_pause_requested(error):
            self._flex_throttle.record_failure(error, now)
            return
        pause_seconds = self._throttle.record_failure(error, now)
        if is_pause_requested(error):
            self._pending_pause_seconds = pause_seconds

    async def _is_idle(self) -> bool:
        """Return whether no call is in flight and no session can be judged soon."""
        if self._tasks or self._finished_claims:
            return False
        if self.is_budget_exhausted or isinstance(self.provider_error, ProviderConfigurationError):
            return True
        if self.provider_error is None:
            # Wait for the lease of a crashed process to expire.
            timeout = self._lease_seconds + 1
        elif isinstance(self.provider_error, ProviderRateLimitError):
            timeout = self._policy.retry_timeout_seconds
        else:
            timeout = self._policy.provider_error_timeout_seconds
        if self.provider_error and time.monotonic() - self._last_response_at > timeout:
            return True
        return not await to_thread(self._claim_manager.has_due_sessions, timeout)

    async def _drain_calls(self) -> None:
        """Wait for the calls in flight, which are billed anyway. Cancel and release the rest."""
        deadline = time.monotonic() + (DRAIN_TIMEOUT_SECONDS if self.is_stopping else 0)
        with suppress(StoreError):
            while self._tasks and time.monotonic() < deadline:
                await asyncio.wait(self._tasks.values(), timeout=0.5)
                await self._save_progress()
        unfinished_tasks = list(self._tasks.values())
        for task in unfinished_tasks:
            task.cancel()
        await asyncio.gather(*unfinished_tasks, return_exceptions=True)
        with suppress(StoreError):
            await self._save_progress()


async def _call_backend(
    backend: Backend, judge: Judge, messages: Sequence[Message], session_id: int | None
) -> Verdict | JudgeError:
    try:
        return await backend.judge_transcript(judge, messages)
    except JudgeError as error:
        return error
    except Exception as error:
        # A bug that one conversation triggers must not stop the others.
        log.exception("judge_crashed", session=session_id)
        message = f"unexpected {type(error).__name__}; see the log"
        return InvalidResponseError("internal", message)


def _find_permanent_error(claim: SessionClaim) -> PermanentJudgeError | None:
    """Return the reason that `claim` must not be sent to the judge, if there is one."""
    if not claim.judge.signals:
        message = "no judge file runs in the daemon for the session's project"
        return PermanentJudgeError("no_judge", message)
    if claim.session.crashes >= MAX_CRASH_COUNT:
        message = f"{MAX_CRASH_COUNT} workers crashed while judging the session"
        return PermanentJudgeError("crash", message)
    if not claim.messages:
        return PermanentJudgeError("no_transcript", "the session's transcript was deleted")
    return None


def _log_missing_verdict(claim: SessionClaim, error: JudgeError) -> None:
    log.warning("no_verdict", session=claim.session.id, kind=error.kind, error=str(error))
