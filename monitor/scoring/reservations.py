"""Budget accounting for claims: reserve the estimated cost, then correct it to the billed cost."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from monitor.domain.durations import DAY, MINUTE
from monitor.domain.judge import Judge
from monitor.domain.verdict import JudgeError, ProviderError, Spend, Usage, Verdict
from monitor.judges.backends.base import Backend
from monitor.scoring.budget import BudgetAmount, DailyBudget
from monitor.storage import spend
from monitor.storage.database import Connection

_LIVE_RESERVE_CACHE_SECONDS = MINUTE


class BilledResult(Protocol):
    """A reply or a `JudgeError`."""

    @property
    def usage(self) -> Usage: ...


class FinishedReservation(Struct, frozen=True, kw_only=True):
    """The reserved and the billed cost of one claim."""

    reserved_at: float
    reserved_usage: Usage
    billed_usage: Usage
    #: None if the call was cancelled.
    outcome: BilledResult | None


class BudgetLedger:
    """Estimates and records one worker's spending. Callers hold the lock of `spend.lock_spend`."""

    def __init__(self, budget: DailyBudget, backend: Backend) -> None:
        self._budget = budget
        self._backend = backend
        self._live_reserve = BudgetAmount(0, 0)
        self._live_reserve_computed_at = -math.inf
        #: Scales estimates up if recent calls cost more than the backend estimated. At least 1.
        self._correction_factor = 1.0

    def estimate_usage(self, judges: Sequence[Judge], character_count: int) -> Usage:
        """Return the usage to reserve for running `judges` on one transcript."""
        usage = Usage()
        for judge in judges:
            usage += self._backend.estimate_usage(judge, character_count)
        factor = self._correction_factor
        return Usage(input_tokens=round(usage.token_count * factor), usd=usage.usd * factor)

    def get_remaining_amount(self, tx: Connection, now: float) -> BudgetAmount:
        return self._budget.get_remaining_amount(tx, now)

    def get_live_reserve(self, tx: Connection, now: float) -> BudgetAmount:
        """Return the cached amount that historical sessions must leave for live sessions."""
        if abs(now - self._live_reserve_computed_at) > _LIVE_RESERVE_CACHE_SECONDS:
            self._live_reserve = self._budget.compute_live_reserve(tx, now)
            self._live_reserve_computed_at = now
        return self._live_reserve

    def reserve_usage(self, tx: Connection, usages: Sequence[Usage], now: float) -> None:
        """Charge one call for each of `usages` to the current day."""
        total = sum(usages, Usage())
        spend.add_spend(tx, now, Spend(len(usages), total.token_count, total.usd))

    def reconcile_reservations(
        self, tx: Connection, reservations: Sequence[FinishedReservation]
    ) -> None:
        """Apply the billed usage of `reservations`, and correct later estimates by it."""
        apply_billed_usage(tx, reservations)
        self._update_correction_factor(reservations)

    def _update_correction_factor(self, reservations: Sequence[FinishedReservation]) -> None:
        reserved_tokens = billed_tokens = 0
        for reservation in reservations:
            if isinstance(reservation.outcome, Verdict):
                reserved_tokens += reservation.reserved_usage.token_count
                billed_tokens += reservation.billed_usage.token_count
        if reserved_tokens:
            # The square root damps the update, so that one unusual batch has less effect.
            adjustment = (billed_tokens / reserved_tokens) ** 0.5
            self._correction_factor = max(1.0, self._correction_factor * adjustment)


def apply_billed_usage(tx: Connection, reservations: Sequence[FinishedReservation]) -> None:
    """Replace each reservation with its billed usage, on the day that it was reserved."""
    corrections_by_day: dict[float, list[Spend]] = defaultdict(list)
    for reservation in reservations:
        if not _is_cost_unknown(reservation.outcome):
            day = reservation.reserved_at // DAY * DAY
            corrections_by_day[day].append(_compute_correction(reservation))
    for day, corrections in corrections_by_day.items():
        spend.add_spend(tx, day, sum(corrections, Spend()))


def _is_cost_unknown(outcome: BilledResult | None) -> bool:
    """Return whether the call was cancelled or timed out, and so may have been billed."""
    return outcome is None or (isinstance(outcome, JudgeError) and outcome.kind == "timeout")


def _compute_correction(reservation: FinishedReservation) -> Spend:
    billed, reserved = reservation.billed_usage, reservation.reserved_usage
    is_unserved = isinstance(reservation.outcome, ProviderError) and not billed.token_count
    return Spend(
        calls=-1 if is_unserved else 0,
        tokens=billed.token_count - reserved.token_count,
        usd=billed.usd - reserved.usd,
    )
