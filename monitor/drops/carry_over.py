"""Judging a sample of baseline sessions again after a judge change, within the budget.

The new verdicts are stored beside the old ones, as a shadow judge's are. They enter no rate and
write no feedback. The detector shifts its baselines by the paired differences.
"""

import asyncio
import math
from asyncio import to_thread
from collections.abc import Sequence

import structlog
from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import DAY, MINUTE
from monitor.domain.judge import Judge
from monitor.domain.project import Project
from monitor.domain.session import Session
from monitor.domain.signals import SignalValue
from monitor.domain.verdict import (
    InvalidResponseError,
    JudgeError,
    ProviderError,
    ProviderRateLimitError,
    Usage,
    Verdict,
)
from monitor.drops import queries
from monitor.drops.core.carry_over import CarryOver, group_pairs
from monitor.drops.core.sample_plan import (
    MIN_BASELINE_VERDICT_COUNT,
    SamplePlan,
    list_judge_versions,
    plan_sample,
)
from monitor.drops.core.series import BASELINE_WINDOW_SECONDS
from monitor.drops.judge_history import load_judge_history
from monitor.drops.tracker import DropTracker
from monitor.judges.backends.base import Backend
from monitor.judges.catalog import JudgeCatalog
from monitor.scoring.budget import BudgetAmount, DailyBudget
from monitor.scoring.reservations import BudgetLedger, FinishedReservation
from monitor.storage import projects, rollups, sessions, spend, verdicts
from monitor.telemetry import Telemetry

log = structlog.get_logger()

MAX_SAMPLE_SIZE = 200
MIN_SAMPLE_SIZE = 50
#: Above MIN_SAMPLE_SIZE, the samples of all projects get this proportion of a day's budget.
MAX_BUDGET_PROPORTION = 0.2
#: A sample leaves this proportion of the budget for the rest of the day to live sessions.
LIVE_BUDGET_PROPORTION = 0.5
#: The sample is interrupted after this many consecutive provider errors.
MAX_CONSECUTIVE_ERROR_COUNT = 8
#: A sample is complete without the sessions that had a provider error, up to this proportion.
MAX_MISSING_PROPORTION = 0.25
#: The delay before an interrupted sample continues. It doubles, up to the maximum.
MIN_RETRY_DELAY_SECONDS = MINUTE
MAX_RETRY_DELAY_SECONDS = 30 * MINUTE
#: A longer pause of all provider calls interrupts the sample.
MAX_PAUSE_SECONDS = 2 * MINUTE


class _Call(Struct, frozen=True):
    """A judge call whose cost is reserved."""

    session: Session
    messages: list[Message]
    reserved_at: float
    reserved_usage: Usage


class BaselineCarrier:
    """Carries the baselines of `project` over to its current judge version."""

    def __init__(
        self,
        context: AppContext,
        judges: JudgeCatalog,
        project: Project,
        telemetry: Telemetry | None = None,
    ) -> None:
        self._context = context
        self._db = context.db
        self._judges = judges
        self._project = project
        self._telemetry = telemetry
        #: The judge version that is known to need no further pairs.
        self._finished_version = ""
        #: `(judge version, Project.changes)` when a plan was last found to be unnecessary.
        self._idle_key: tuple[str, int] | None = None
        self._retry_at = -math.inf
        self._retry_delay_seconds: float = MIN_RETRY_DELAY_SECONDS
        #: `(judge version, session id)` of the calls that failed because of their session.
        self._failed_calls: set[tuple[str, int]] = set()

    async def carry_over_baselines(self) -> bool:
        """Judge the sample if the current judge version needs one. Return True if it did.

        An interrupted sample continues in a later call, and reuses its stored verdicts.
        """
        backend = self._judges.backend
        judge = self._judges.get_judge(self._project.name)
        config = self._context.settings.get_project_config(self._project.name)
        if not (backend and config.is_judging_enabled) or judge.version == self._finished_version:
            return False
        plan = await to_thread(self._plan_sample, judge)
        if plan is None:
            return False
        sample = await to_thread(self._select_sample, plan)
        is_complete = await self._judge_sample(backend, judge, sample)
        await to_thread(self._save_pairs, judge, sample, is_complete)
        return True

    def _plan_sample(self, judge: Judge) -> SamplePlan | None:
        with self._db.begin_read() as tx:
            now = self._db.now(tx)
            project = projects.get_project(tx, self._project.id)
            is_retry_delayed = now < self._retry_at <= now + MAX_RETRY_DELAY_SECONDS
            if is_retry_delayed or self._idle_key == (judge.version, project.changes):
                return None
            daily_tallies = list(rollups.iter_tally_series(tx, project.id, DAY))
            history, _ = load_judge_history(tx, project, daily_tallies, now)
        plan = None
        if history.definitions:
            plan = plan_sample(judge.version, project.signals, history, daily_tallies)
        if plan is None and judge.version in list_judge_versions(daily_tallies):
            self._finished_version = judge.version
        self._idle_key = None if plan else (judge.version, project.changes)
        return plan

    def _select_sample(self, plan: SamplePlan) -> list[Session]:
        """Sample the baseline's sessions, which precede any open drop."""
        settings = self._context.settings
        usage = self._judges.estimate_typical_usage()
        daily_limit = BudgetAmount(settings.daily_budget_tokens, settings.daily_budget_usd)
        call_capacity = daily_limit.compute_call_capacity(
            BudgetAmount(usage.token_count, usage.usd)
        )
        call_count = MAX_BUDGET_PROPORTION * call_capacity / (len(settings.monitored_projects) or 1)
        sample_size = int(min(max(call_count, MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE))

        findings = DropTracker(self._context, self._project).refresh_state().findings
        drop_starts = [
            finding.drop.started_at
            for finding in findings
            if finding.drop.ended_at is None and finding.drop.kind == "sudden"
        ]
        with self._db.begin_read() as tx:
            # Retention may have deleted the transcripts from before the drop.
            for until in (min([plan.until, *drop_starts]), plan.until):
                period = until - BASELINE_WINDOW_SECONDS, until
                sample = queries.sample_judged_sessions(
                    tx, self._project.id, plan.old_judge_versions, period, sample_size
                )
                if len(sample) >= MIN_BASELINE_VERDICT_COUNT:
                    break
        return sample

    async def _judge_sample(self, backend: Backend, judge: Judge, sample: list[Session]) -> bool:
        """Judge the sessions of `sample` that lack a verdict. Return whether it is complete."""
        paired_ids = {session.id for session, _ in await to_thread(self._load_pairs, judge, sample)}
        remaining = [
            session
            for session in sample
            if session.id not in paired_ids
            and (judge.version, session.id) not in self._failed_calls
        ]
        budget = DailyBudget(self._context.settings, self._judges.estimate_typical_usage())
        ledger = BudgetLedger(budget, backend)
        missing_count = consecutive_error_count = 0
        while remaining:
            batch = remaining[: backend.concurrency]
            calls, pause_seconds = await to_thread(self._reserve_calls, ledger, judge, batch)
            if 0 < pause_seconds <= MAX_PAUSE_SECONDS:
                await asyncio.sleep(pause_seconds)
                continue
            if not calls:
                return False
            del remaining[: len(calls)]
            outcomes = await asyncio.gather(
                *(self._call_judge(backend, judge, call) for call in calls)
            )
            await to_thread(self._save_outcomes, ledger, calls, outcomes)
            for call, outcome in zip(calls, outcomes, strict=True):
                if isinstance(outcome, ProviderError):
                    missing_count += 1
                    consecutive_error_count += 1
                    continue
                consecutive_error_count = 0
                if isinstance(outcome, JudgeError):
                    self._failed_calls.add((judge.version, call.session.id))
            is_rate_limited = any(isinstance(item, ProviderRateLimitError) for item in outcomes)
            if is_rate_limited or consecutive_error_count >= MAX_CONSECUTIVE_ERROR_COUNT:
                return False
        return missing_count <= MAX_MISSING_PROPORTION * len(sample)

    def _reserve_calls(
        self, ledger: BudgetLedger, judge: Judge, batch: Sequence[Session]
    ) -> tuple[list[_Call], float]:
        """Reserve the longest prefix of `batch` that the budget and the rate limit allow.

        Return its calls, and the seconds for which all calls are paused.
        """
        settings = self._context.settings
        calls_per_second = (settings.judge_calls_per_minute or math.inf) / 60
        with self._db.begin_write() as tx:
            paused_until = spend.lock_spend(tx)
            now = self._db.now(tx)
            if now < paused_until:
                return [], paused_until - now
            live_proportion = LIVE_BUDGET_PROPORTION * (1 - now % DAY / DAY)
            remaining = ledger.get_remaining_amount(tx, now).subtract_cost(
                live_proportion * settings.daily_budget_tokens,
                live_proportion * settings.daily_budget_usd,
            )
            transcripts = verdicts.load_latest_transcripts(tx, [session.id for session in batch])
            calls = []
            for session in batch[: math.ceil(min(len(batch), calls_per_second))]:
                usage = ledger.estimate_usage([judge], session.characters)
                remaining = remaining.subtract_cost(usage.token_count, usage.usd)
                if remaining.is_negative:
                    break
                calls.append(_Call(session, transcripts.get(session.id, []), now, usage))
            if calls:
                ledger.reserve_usage(tx, [call.reserved_usage for call in calls], now)
                if calls_per_second < math.inf:
                    spend.pause_calls_until(tx, now + len(calls) / calls_per_second)
        return calls, 0.0

    async def _call_judge(
        self, backend: Backend, judge: Judge, call: _Call
    ) -> Verdict | JudgeError:
        if not call.messages:
            return JudgeError("no_transcript", "the session's transcript was deleted")
        outcome: Verdict | JudgeError
        try:
            outcome = await backend.judge_transcript(judge, call.messages)
        except JudgeError as error:
            outcome = error
        except Exception as error:
            # A bug that one conversation triggers must not stop the sample.
            log.exception("judge_crashed", session=call.session.id)
            outcome = InvalidResponseError("internal", f"unexpected {type(error).__name__}")
        if telemetry := self._telemetry:
            kind = "ok" if isinstance(outcome, Verdict) else outcome.kind
            telemetry.judge_calls_counter.labels(kind).inc()
            telemetry.judge_tokens_counter.labels("input").inc(outcome.usage.input_tokens)
            telemetry.judge_tokens_counter.labels("output").inc(outcome.usage.output_tokens)
            telemetry.judge_cost_counter.inc(outcome.usage.usd)
        return outcome

    def _save_outcomes(
        self, ledger: BudgetLedger, calls: Sequence[_Call], outcomes: Sequence[Verdict | JudgeError]
    ) -> None:
        results = list(zip(calls, outcomes, strict=True))
        with self._db.lock_project(self._project.id) as (tx, _):
            # A session may have been erased, revised or rejudged during its call.
            session_ids = verdicts.find_sessions_with_transcript(tx, [c.session.id for c in calls])
            current_sessions = sessions.get_sessions_by_id(tx, session_ids)
            new_verdicts = [
                (session, outcome)
                for call, outcome in results
                if isinstance(outcome, Verdict)
                and (session := current_sessions.get(call.session.id))
                and session.revision == call.session.revision
                and session.judge_version != outcome.judge_version
            ]
            verdicts.save_verdicts(tx, new_verdicts, self._db.now(tx))
            spend.lock_spend(tx)
            reservations = [
                FinishedReservation(
                    reserved_at=call.reserved_at,
                    reserved_usage=call.reserved_usage,
                    billed_usage=outcome.usage,
                    outcome=outcome,
                )
                for call, outcome in results
            ]
            ledger.reconcile_reservations(tx, reservations)

    def _load_pairs(
        self, judge: Judge, sample: Sequence[Session]
    ) -> list[tuple[Session, dict[str, SignalValue]]]:
        """Return the sessions of `sample` that have a verdict of `judge`, with its signals."""
        with self._db.begin_read() as tx:
            stored_verdicts = verdicts.list_session_verdicts(tx, [session.id for session in sample])
        signals_by_revision = {
            (stored.session_id, stored.revision): stored.verdict.signals
            for stored in stored_verdicts
            if stored.verdict.judge_version == judge.version
        }
        return [
            (session, signals)
            for session in sample
            if (signals := signals_by_revision.get((session.id, session.revision)))
        ]

    def _save_pairs(self, judge: Judge, sample: Sequence[Session], is_complete: bool) -> None:
        pairs = self._load_pairs(judge, sample)
        with self._db.lock_project(self._project.id) as (tx, project):
            now = self._db.now(tx)
            carry_over = CarryOver(judge.version, now, is_complete, group_pairs(pairs))
            queries.save_carry_over(tx, project.id, carry_over)
        if is_complete:
            self._finished_version = judge.version
            self._retry_delay_seconds = MIN_RETRY_DELAY_SECONDS
        else:
            self._retry_at = now + self._retry_delay_seconds
            self._retry_delay_seconds = min(2 * self._retry_delay_seconds, MAX_RETRY_DELAY_SECONDS)
        log.info(
            "baseline_carried_over" if is_complete else "carry_over_interrupted",
            project=project.name,
            judge=judge.version,
            pairs=len(pairs),
            sample=len(sample),
        )
