"""Pacing of the daily budget over the day, and the part of it reserved for live sessions."""

import math
import threading

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project import Project
from monitor.domain.tally import HANDOFF_MEASURE, Tally
from monitor.domain.verdict import Spend, Usage
from monitor.sessions.core import sampling
from monitor.storage import projects, queue, rollups, sessions, spend
from monitor.storage.database import Connection

#: Historical sessions can use the rest of the budget, however high live traffic is.
_MAX_LIVE_RESERVE_FRACTION = 0.75
#: The number of recent calls from which their mean cost replaces the estimate.
_MIN_CALLS_FOR_MEAN_COST = 3
#: How long the estimated demand of a project is reused while it closes no session.
_DEMAND_CACHE_SECONDS = 5 * MINUTE


class BudgetAmount(Struct, frozen=True):
    """An amount in both of the units that the budget limits."""

    tokens: float
    usd: float

    def subtract_cost(self, tokens: float, usd: float) -> BudgetAmount:
        return BudgetAmount(self.tokens - tokens, self.usd - usd)

    @property
    def is_negative(self) -> bool:
        return self.tokens < 0 or self.usd < 0

    def compute_call_capacity(self, call_cost: BudgetAmount) -> float:
        """Return the number of calls of `call_cost` that this amount covers."""
        token_capacity = self.tokens / max(call_cost.tokens, 1)
        usd_capacity = self.usd / call_cost.usd if call_cost.usd > 0 else math.inf
        return max(0.0, min(token_capacity, usd_capacity))


class _LiveDemand(Struct, frozen=True):
    """The expected number of sampled live sessions, before pacing."""

    open_count: float
    arrivals_per_second: float


class DailyBudget:
    """The budget of a UTC day. `typical_usage` is a call's assumed cost until calls are billed."""

    def __init__(self, settings: Settings, typical_usage: Usage) -> None:
        self._settings = settings
        self.typical_usage = typical_usage
        self._daily_limit = BudgetAmount(settings.daily_budget_tokens, settings.daily_budget_usd)
        self._demand_lock = threading.Lock()
        self._demand_by_project: dict[int, _LiveDemand] = {}
        self._demand_loaded_at = -math.inf

    def get_remaining_amount(self, tx: Connection, now: float) -> BudgetAmount:
        day_spend = spend.get_current_day_spend(tx, now)
        return self._daily_limit.subtract_cost(day_spend.tokens, day_spend.usd)

    def compute_live_reserve(self, tx: Connection, now: float) -> BudgetAmount:
        """Return the amount that live sessions are expected to need for the rest of the day."""
        demand = self._estimate_live_demand(tx, now)
        call_cost = self._estimate_call_cost(tx, now)
        call_count = min(
            demand.arrivals_per_second * (DAY - now % DAY),
            _MAX_LIVE_RESERVE_FRACTION * self._daily_limit.compute_call_capacity(call_cost),
        )
        return BudgetAmount(call_count * call_cost.tokens, call_count * call_cost.usd)

    def compute_pacing_factor(
        self, tx: Connection, now: float, closing_project: Project | None = None
    ) -> float:
        """Return the multiplier of live sample rates at which the budget lasts the day.

        Only the demand of `closing_project` is estimated again, so that a round over all projects
        takes a linear number of queries.
        """
        call_cost = self._estimate_call_cost(tx, now)
        demand = self._estimate_live_demand(tx, now, closing_project)
        queued_count = sum(queue.count_queued_by_project(tx, live_only=True).values())
        remaining_capacity = self.get_remaining_amount(tx, now).compute_call_capacity(call_cost)
        return sampling.compute_pacing_factor(
            daily_call_limit=self._daily_limit.compute_call_capacity(call_cost),
            remaining_call_count=remaining_capacity - queued_count,
            pending_count=demand.open_count,
            arrivals_per_second=demand.arrivals_per_second,
            remaining_seconds=DAY - now % DAY,
        )

    def _estimate_call_cost(self, tx: Connection, now: float) -> BudgetAmount:
        recent = sum(spend.load_daily_spend(tx, now - DAY).values(), Spend())
        if recent.calls < _MIN_CALLS_FOR_MEAN_COST:
            return BudgetAmount(self.typical_usage.token_count, self.typical_usage.usd)
        return BudgetAmount(recent.tokens / recent.calls, recent.usd / recent.calls)

    def _estimate_live_demand(
        self, tx: Connection, now: float, changed_project: Project | None = None
    ) -> _LiveDemand:
        """Return the total demand of all projects, from the cache except for `changed_project`."""
        with self._demand_lock:
            if abs(now - self._demand_loaded_at) > _DEMAND_CACHE_SECONDS:
                self._demand_by_project = {
                    project.id: self._estimate_project_demand(tx, project, now)
                    for project in projects.list_projects(tx)
                }
                self._demand_loaded_at = now
            elif changed_project:
                demand = self._estimate_project_demand(tx, changed_project, now)
                self._demand_by_project[changed_project.id] = demand
            demands = self._demand_by_project.values()
            return _LiveDemand(
                sum(demand.open_count for demand in demands),
                sum(demand.arrivals_per_second for demand in demands),
            )

    def _estimate_project_demand(self, tx: Connection, project: Project, now: float) -> _LiveDemand:
        if project.read_until is None or project.read_until < now - DAY:
            return _LiveDemand(0, 0)
        sample_rate = self._settings.get_project_config(project.name).sample_rate
        open_count = sessions.count_open_sessions(tx, project.id, "live")
        closed_count = _count_sessions(rollups.load_total_tally(tx, project, now - DAY))
        observed_seconds = min(DAY, max(MINUTE, now - (project.read_from or 0)))
        day_rate = (closed_count + open_count) / observed_seconds
        hour_rate = sessions.count_sessions_since(tx, project.id, now - HOUR) / HOUR
        # The last hour shows an increase long before the daily mean does, but the increase may be
        # temporary, so it gets half of the weight.
        arrivals_per_second = (day_rate + max(day_rate, hour_rate)) / 2
        return _LiveDemand(sample_rate * open_count, sample_rate * arrivals_per_second)


def _count_sessions(tally: Tally) -> int:
    """Count the sessions that are not excluded. Each has exactly one `HANDOFF_MEASURE` key."""
    return sum(count for key, count in tally.items() if key.measure == HANDOFF_MEASURE)
