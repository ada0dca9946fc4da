"""A worker's transactions on the queue: claiming sessions, renewing leases and saving results."""

import math
import secrets
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import replace
from dataclasses import dataclass, field

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.project import Project
from monitor.domain.session import HISTORY_PRIORITY_OFFSET, Session
from monitor.domain.verdict import JudgeError, ProviderError, Usage, Verdict
from monitor.judges.backends.base import Backend
from monitor.judges.catalog import JudgeCatalog
from monitor.judges.core.retry_policy import DEFAULT_RETRY_POLICY
from monitor.scoring.budget import DailyBudget
from monitor.scoring.reservations import BudgetLedger, FinishedReservation
from monitor.sessions.core import lifecycle
from monitor.storage import judge_status, outbox, queue, sessions, spend, verdicts
from monitor.storage.database import Connection
from monitor.storage.projects import lock_project

_CLOCK_TOLERANCE_SECONDS = 1.0


@dataclass(slots=True, eq=False)
class SessionClaim:
    """A session that is leased to this worker, and the outcome of judging it."""

    session: Session
    messages: list[Message]
    judge: Judge
    lease_token: str
    claimed_at: float
    #: Charged to the budget when claimed, so that calls in flight or lost in a crash are counted.
    reserved_usage: Usage = field(default_factory=Usage)
    #: None if the worker stopped before the call finished.
    outcome: Verdict | JudgeError | None = None
    #: Its verdict is stored with the active judge's, but is excluded from the rates.
    shadow_judge: Judge | None = None
    shadow_outcome: Verdict | JudgeError | None = None
    #: Whether `outcome` is a provider error that other calls at the same time did not get.
    is_error_session_specific: bool = False
    #: Whether the provider responded to this call, or to the control calls for its error.
    is_provider_available: bool = False
    #: Whether the call goes to the flex tier, and occupies one of its slots.
    is_flex: bool = False

    @property
    def is_retry(self) -> bool:
        return self.session.waits > 0

    @property
    def judges(self) -> list[Judge]:
        return [self.judge, self.shadow_judge] if self.shadow_judge else [self.judge]

    def to_reservation(self) -> FinishedReservation:
        outcomes = filter(None, (self.outcome, self.shadow_outcome))
        return FinishedReservation(
            reserved_at=self.claimed_at,
            reserved_usage=self.reserved_usage,
            billed_usage=sum((outcome.usage for outcome in outcomes), Usage()),
            outcome=self.outcome,
        )


class ClaimManager:
    """Claims and completes the queued sessions of `projects`. Every method blocks on I/O."""

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        backend: Backend,
        projects: Sequence[Project],
    ) -> None:
        self._db = context.db
        self._settings = context.settings
        self._judges = judges
        budget = DailyBudget(context.settings, judges.estimate_typical_usage())
        self._ledger = BudgetLedger(budget, backend)
        # Other projects are never claimed: this process may lack their judge files and context.
        self._project_names = {project.id: project.name for project in projects}
        self._registered_versions: set[str] = set()
        self._calls_per_second = (context.settings.judge_calls_per_minute or math.inf) / 60
        #: The latest reading of the database's clock, or None before the first.
        self._last_clock_reading: float | None = None
        #: Whether the last claim filled its batch, so that more sessions are probably due.
        self._has_backlog = False
        #: Whether the last attempt to claim found a due session that the budget could not cover.
        self.is_budget_exhausted = False
        #: The number of sessions that this worker dequeued without a verdict.
        self.failed_session_count = 0

    def count_queued_sessions(self) -> int:
        with self._db.begin_read() as tx:
            counts = queue.count_queued_by_project(tx)
        return sum(counts.get(project_id, 0) for project_id in self._project_names)

    def has_due_sessions(
        self, within_seconds: float = 0, *, include_retries: bool = True, live_only: bool = False
    ) -> bool:
        """Return whether a session is due within `within_seconds`."""
        with self._db.begin_read() as tx:
            due_by = self._db.now(tx) + within_seconds
            return queue.has_due_sessions(
                tx,
                self._project_names,
                due_by,
                include_retries=include_retries,
                live_only=live_only,
            )

    def clear_retry_delays(self) -> None:
        with self._db.begin_write() as tx:
            queue.clear_retry_delays(tx, self._project_names)

    def claim_sessions(
        self,
        limit: int,
        retry_limit: int,
        in_flight_ids: Collection[int] = (),
        flex_limit: int | None = None,
    ) -> list[SessionClaim]:
        """Lease up to `limit` due sessions, within the budget and `judge_calls_per_minute`.

        At most `retry_limit` of them have had a provider error. `in_flight_ids` are never
        claimed, although a clock that jumps ahead makes their leases expire. Unless
        `flex_limit` is None, it applies to backfilled and requeued sessions instead of `limit`.
        """
        self._reset_delays_after_clock_change()
        live_only = flex_limit == 0
        # A read needs no lock, so an idle worker does not delay writers.
        if not self._has_backlog and not self.has_due_sessions(
            include_retries=retry_limit > 0, live_only=live_only
        ):
            return []
        self._has_backlog = False
        with self._db.begin_write() as tx:
            paused_until = spend.lock_spend(tx)
            now = self._db.now(tx)
            if now < paused_until:
                return []
            batch_size = math.ceil(min(max(limit, flex_limit or 0), self._calls_per_second))
            due_sessions = queue.list_due_sessions(
                tx,
                self._project_names,
                now,
                batch_size,
                retry_limit,
                in_flight_ids,
                live_only=live_only,
            )
            if flex_limit is not None:
                due_sessions = _apply_tier_limits(due_sessions, limit, flex_limit)
            lease_token = secrets.token_hex(8)
            claims = self._build_claims_within_budget(tx, due_sessions, lease_token, now)
            self.is_budget_exhausted = bool(due_sessions) and not claims
            if claims:
                judge_status.clear_budget_exhaustion(tx)
            elif due_sessions and not _is_historical(due_sessions[0]):
                judge_status.record_budget_exhaustion(tx, now)
            if not claims:
                return []

            session_ids = [claim.session.id for claim in claims]
            queue.lease_sessions(tx, session_ids, lease_token, now + self._settings.lease)
            self._ledger.reserve_usage(tx, [claim.reserved_usage for claim in claims], now)
            if self._calls_per_second < math.inf:
                spend.pause_calls_until(tx, now + len(claims) / self._calls_per_second)
            transcripts = verdicts.load_latest_transcripts(tx, session_ids)
            for claim in claims:
                claim.messages = transcripts.get(claim.session.id, [])
                claim.is_flex = flex_limit is not None and can_use_flex(claim.session)
            judges_by_version = {judge.version: judge for claim in claims for judge in claim.judges}
            for version, judge in judges_by_version.items():
                if version not in self._registered_versions:
                    verdicts.register_judge(tx, judge, now)
        self._registered_versions.update(judges_by_version)
        self._has_backlog = len(claims) == batch_size
        return claims

    def reserve_probe(self, judge: Judge, character_count: int) -> FinishedReservation | None:
        """Charge a control call to the budget. Return None if the budget does not cover it."""
        usage = self._ledger.estimate_usage([judge], character_count)
        with self._db.begin_write() as tx:
            paused_until = spend.lock_spend(tx)
            now = self._db.now(tx)
            remaining = self._ledger.get_remaining_amount(tx, now)
            if remaining.subtract_cost(usage.token_count, usage.usd).is_negative:
                return None
            self._ledger.reserve_usage(tx, [usage], now)
            if self._calls_per_second < math.inf:
                spend.pause_calls_until(tx, max(now, paused_until) + 1 / self._calls_per_second)
        return FinishedReservation(
            reserved_at=now, reserved_usage=usage, billed_usage=Usage(), outcome=None
        )

    def save_probe(self, reservation: FinishedReservation, outcome: Verdict | JudgeError) -> None:
        """Replace the result of `reserve_probe` with the billed usage of `outcome`."""
        finished = replace(reservation, billed_usage=outcome.usage, outcome=outcome)
        with self._db.begin_write() as tx:
            spend.lock_spend(tx)
            self._ledger.reconcile_reservations(tx, [finished])

    def renew_leases(self, claims: Sequence[SessionClaim]) -> None:
        session_ids = {claim.session.id for claim in claims}
        lease_tokens = {claim.lease_token for claim in claims}
        with self._db.begin_write() as tx:
            expires_at = self._db.now(tx) + self._settings.lease
            queue.renew_leases(tx, session_ids, lease_tokens, expires_at)

    def pause_calls(self, duration_seconds: float) -> None:
        """Pause the calls of every replica, because they share the provider's rate limit."""
        with self._db.begin_write() as tx:
            spend.pause_calls_until(tx, self._db.now(tx) + duration_seconds)

    def save_results(
        self, claims: Sequence[SessionClaim], provider_error: ProviderError | None = None
    ) -> None:
        """Store the outcomes and billed usage of `claims`, and the provider's current error."""
        claims_by_project = defaultdict(list)
        for claim in claims:
            claims_by_project[claim.session.project_id].append(claim)
        with self._db.begin_write() as tx:
            now = self._db.now(tx)
            # A fixed lock order prevents deadlocks between workers.
            for project_id in sorted(claims_by_project):
                project = lock_project(tx, project_id)
                self._save_project_results(tx, project, claims_by_project[project_id], now)
            spend.lock_spend(tx)
            self._ledger.reconcile_reservations(tx, [claim.to_reservation() for claim in claims])
            if any(claim.is_provider_available for claim in claims):
                judge_status.clear_provider_error(tx)
            if provider_error:
                judge_status.record_provider_error(tx, provider_error, now)

    def _reset_delays_after_clock_change(self) -> None:
        """Reset the leases, retry times and pause that were stored while the clock was ahead.

        If the clock has just moved back, all are reset. At start-up, only those are reset that
        are longer than any valid one.
        """
        now = self._db.now()
        previous_reading = self._last_clock_reading
        if previous_reading is None or now < previous_reading - _CLOCK_TOLERANCE_SECONDS:
            lease_seconds = self._settings.lease
            max_delay_seconds, max_pause_seconds = lease_seconds, 0.0
            if previous_reading is None:
                policy = DEFAULT_RETRY_POLICY
                max_delay_seconds += policy.max_delay_seconds
                max_pause_seconds = policy.max_backoff_seconds + 1 / self._calls_per_second
            with self._db.begin_write() as tx:
                spend.lock_spend(tx)
                spend.clear_pause(tx, later_than=self._db.now(tx) + max_pause_seconds)
                # A worker that is running renews its leases before they expire.
                queue.reset_due_times(tx, now + max_delay_seconds, now + lease_seconds)
        self._last_clock_reading = now

    def _build_claims_within_budget(
        self, tx: Connection, due_sessions: Sequence[Session], lease_token: str, now: float
    ) -> list[SessionClaim]:
        """Return claims for the longest prefix of `due_sessions` that the budget covers."""
        remaining = self._ledger.get_remaining_amount(tx, now)
        claims = []
        for session in due_sessions:
            is_historical = _is_historical(session)
            judges = self._judges.get_project_judges(self._project_names[session.project_id])
            claim = SessionClaim(session, [], judges.judge, lease_token, now)
            shadow_probability = judges.shadow_sample_rate * session.probability
            if not is_historical and (session.draw or 0) < shadow_probability:
                claim.shadow_judge = judges.shadow
            claim.reserved_usage = self._ledger.estimate_usage(claim.judges, session.characters)
            remaining = remaining.subtract_cost(
                claim.reserved_usage.token_count, claim.reserved_usage.usd
            )
            available = remaining
            if is_historical:
                live_reserve = self._ledger.get_live_reserve(tx, now)
                available = remaining.subtract_cost(live_reserve.tokens, live_reserve.usd)
            if available.is_negative:
                break
            claims.append(claim)
        return claims

    def _save_project_results(
        self, tx: Connection, project: Project, claims: Sequence[SessionClaim], now: float
    ) -> None:
        current_sessions = queue.lock_sessions(tx, [claim.session.id for claim in claims])
        changes: list[tuple[Session, Session]] = []
        active_verdicts: list[tuple[Session, Verdict]] = []
        shadow_verdicts: list[tuple[Session, Verdict]] = []
        failed_count = 0
        for claim in claims:
            session = current_sessions.get(claim.session.id)
            if session is None or session.lease != claim.lease_token:
                continue  # It was erased, reopened, or claimed by another worker.
            if isinstance(claim.outcome, Verdict):
                updated_session = lifecycle.apply_verdict(session, claim.outcome)
                active_verdicts.append((session, claim.outcome))
                if isinstance(claim.shadow_outcome, Verdict):
                    shadow_verdicts.append((session, claim.shadow_outcome))
            elif claim.outcome is None:
                updated_session = lifecycle.release_session(session)
            else:
                updated_session = lifecycle.apply_judge_error(
                    session,
                    claim.outcome,
                    now,
                    is_session_specific=claim.is_error_session_specific,
                )
                if updated_session.priority is None:
                    failed_count += 1
            changes.append((session, updated_session))
        sessions.update_sessions(tx, project, changes)
        self.failed_session_count += failed_count
        verdicts.save_verdicts(tx, active_verdicts + shadow_verdicts, now)
        if self._settings.get_project_config(project.name).write_feedback:
            # A session that was imported from a file has no thread in the trace source.
            traced = [session for session, _ in active_verdicts if session.origin != "file"]
            outbox.enqueue_feedback(tx, traced, now)


def _is_historical(session: Session) -> bool:
    return (session.priority or 0) >= HISTORY_PRIORITY_OFFSET


def can_use_flex(session: Session) -> bool:
    """Return whether `session` is backfilled or rejudged. A user waits for a file's verdicts."""
    return _is_historical(session) and (session.origin != "file" or bool(session.judge_version))


def _apply_tier_limits(
    due_sessions: Sequence[Session], standard_limit: int, flex_limit: int
) -> list[Session]:
    standard_sessions = [session for session in due_sessions if not can_use_flex(session)]
    flex_sessions = [session for session in due_sessions if can_use_flex(session)]
    return standard_sessions[:standard_limit] + flex_sessions[:flex_limit]
