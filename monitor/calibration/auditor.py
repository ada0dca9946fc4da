"""The audit: a stronger model judges a random sample of judged sessions again.

Sessions are drawn as for the review queue. The answers enter no rate and write no feedback.
"""

import math
from asyncio import to_thread
from collections.abc import Sequence
from contextlib import aclosing
from copy import replace
from random import Random, SystemRandom

import structlog
from msgspec import Struct

from monitor.calibration.core.labels import Draw
from monitor.calibration.draws import draw_pending_label
from monitor.calibration.queries import audits
from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import DAY
from monitor.domain.errors import MonitorError
from monitor.domain.judge import Judge
from monitor.domain.project import Project
from monitor.domain.verdict import (
    JudgeError,
    ProviderConfigurationError,
    ProviderError,
    Usage,
    Verdict,
)
from monitor.judges.backends.base import Backend
from monitor.judges.catalog import JudgeCatalog, open_backend
from monitor.scoring.budgeted import BudgetedCaller, BudgetExhaustedError
from monitor.storage import sessions, verdicts
from monitor.telemetry import Telemetry

log = structlog.get_logger()

DAILY_AUDIT_COUNT = 50
#: Until this period has DAILY_AUDIT_COUNT draws, they are made at once, from all of it.
INITIAL_FRAME_SECONDS = 7 * DAY
#: The audits of all projects get at most this proportion of a day's budget in any 24 hours.
MAX_BUDGET_PROPORTION = 0.2

_BUDGET_REASON = (
    f"The audit may use {MAX_BUDGET_PROPORTION:.0%} of the daily budget in 24 hours. "
    "Raise MONITOR_DAILY_BUDGET_USD or MONITOR_DAILY_BUDGET_TOKENS for a larger sample."
)
_SYSTEM_RNG = SystemRandom()


class AuditRound(Struct, frozen=True):
    """The result of `audit_due_sessions`."""

    audited_count: int = 0
    #: Why the round ended while sessions were still due, or empty.
    stop_reason: str = ""


class _AuditPlan(Struct, frozen=True):
    due_count: int
    frame_since: float
    #: The usage of the project's audit in the last 24 hours.
    recent_usage: Usage
    frame_until: float = math.inf


class _AuditCase(Struct, frozen=True):
    session_id: int
    revision: int
    draw: Draw
    #: Empty if retention has deleted the transcript.
    messages: Sequence[Message]


async def audit_due_sessions(
    context: AppContext,
    judges: JudgeCatalog,
    project: Project,
    telemetry: Telemetry | None = None,
    *,
    since: float | None = None,
    until: float = math.inf,
    rng: Random = _SYSTEM_RNG,
) -> AuditRound:
    """Have `settings.audit_model`, if it is set, judge the sessions of `project` that are due.

    With `since`, draw DAILY_AUDIT_COUNT sessions that ended in [since, until), due or not.
    Raises MonitorError if the model is misconfigured. Another provider error ends the round.
    """
    model = context.settings.audit_model
    config = context.settings.get_project_config(project.name)
    if not (model and config.is_judging_enabled and judges.get_signals(project.name)):
        return AuditRound()
    plan = await to_thread(_plan_round, context, project, model)
    if since is not None:
        plan = replace(plan, due_count=DAILY_AUDIT_COUNT, frame_since=since, frame_until=until)
    if not plan.due_count:
        return AuditRound()
    try:
        async with aclosing(open_backend(context.settings, model=model)) as backend:
            judge = judges.get_judge(project.name).copy_with_model(backend.model)
            caller = BudgetedCaller(context, telemetry)
            result = await _Auditor(context, project, model, backend, judge, caller).run_round(
                plan, rng
            )
    except ProviderConfigurationError as error:
        raise MonitorError(f"The audit cannot use MONITOR_AUDIT_MODEL={model}. {error}") from None
    if result.audited_count:
        log.info("audited", project=project.name, model=model, sessions=result.audited_count)
    return result


def _plan_round(context: AppContext, project: Project, model: str) -> _AuditPlan:
    """Spread the draws over the day, so that every session has the same inclusion probability."""
    with context.db.begin_read() as tx:
        now = context.db.now(tx)
        calls = audits.list_audit_calls(tx, project.id, model, now - INITIAL_FRAME_SECONDS)
    recent_usage = sum((usage for drawn_at, usage in calls if drawn_at > now - DAY), Usage())
    if len(calls) < DAILY_AUDIT_COUNT:
        return _AuditPlan(DAILY_AUDIT_COUNT - len(calls), now - INITIAL_FRAME_SECONDS, recent_usage)
    last_drawn_at, _ = calls[-1]
    interval = DAY / DAILY_AUDIT_COUNT
    due_count = int(now // interval - last_drawn_at // interval)
    frame_since = min(now - DAY, last_drawn_at)
    return _AuditPlan(min(max(due_count, 0), DAILY_AUDIT_COUNT), frame_since, recent_usage)


class _Auditor(Struct, frozen=True):
    """Makes the calls of one round, one at a time, because each draw excludes the earlier ones."""

    context: AppContext
    project: Project
    model: str
    backend: Backend
    judge: Judge
    caller: BudgetedCaller

    async def run_round(self, plan: _AuditPlan, rng: Random) -> AuditRound:
        usage = plan.recent_usage
        for audited_count in range(plan.due_count):
            # This check ignores the next session's length, which would bias the sample.
            if not self._is_within_budget_share(usage + self.backend.estimate_usage(self.judge, 0)):
                return AuditRound(audited_count, _BUDGET_REASON)
            case = await to_thread(self._draw_case, plan, rng)
            if case is None:
                return AuditRound(audited_count)
            try:
                verdict = await self._judge_case(case)
            except BudgetExhaustedError as error:
                return AuditRound(audited_count, str(error))
            except ProviderConfigurationError:
                raise
            except ProviderError as error:
                log.warning("audit_interrupted", project=self.project.name, error=str(error))
                return AuditRound(audited_count, str(error))
            await to_thread(self._save_verdict, case, verdict)
            usage += verdict.usage
        return AuditRound(plan.due_count)

    def _is_within_budget_share(self, usage: Usage) -> bool:
        settings = self.context.settings
        proportion = MAX_BUDGET_PROPORTION / (len(settings.monitored_projects) or 1)
        return (
            usage.token_count <= proportion * settings.daily_budget_tokens
            and usage.usd <= proportion * settings.daily_budget_usd
        )

    def _draw_case(self, plan: _AuditPlan, rng: Random) -> _AuditCase | None:
        db = self.context.db
        with db.begin_read() as tx:
            drawn_revisions = audits.select_audited_revisions(self.project.id, self.model)
            label = draw_pending_label(
                tx,
                self.project,
                plan.frame_since,
                plan.frame_until,
                db.now(tx),
                rng,
                drawn_revisions,
            )
            if label is None or label.draw is None:
                return None
            messages = verdicts.load_transcript(tx, label.session_id, label.revision)
        return _AuditCase(label.session_id, label.revision, label.draw, messages or ())

    async def _judge_case(self, case: _AuditCase) -> Verdict:
        """Return the verdict. It has no signals, like a skipped draw, if the model gave none."""
        usage = Usage()
        try:
            if case.messages:
                return await self.caller.judge_transcript(self.backend, self.judge, case.messages)
        except ProviderError:
            raise
        except JudgeError as error:
            log.warning("no_audit_verdict", session=case.session_id, kind=error.kind)
            usage = error.usage
        return Verdict(judge_version=self.judge.version, signals={}, reasoning="", usage=usage)

    def _save_verdict(self, case: _AuditCase, verdict: Verdict) -> None:
        with self.context.db.lock_project(self.project.id) as (tx, project):
            # Erasure or retention may have reached the session during the call.
            if not sessions.get_sessions_by_id(tx, [case.session_id]):
                return
            if verdicts.load_transcript(tx, case.session_id, case.revision) is None:
                verdict = replace(verdict, reasoning="")
            session_revision = case.session_id, case.revision
            audits.save_audit(tx, project.id, session_revision, self.model, case.draw, verdict)
