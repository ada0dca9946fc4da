"""Checks of the metrics against the floors that the user has set."""

from collections.abc import Sequence
from functools import cache, partial

from monitor.health.context import CheckContext
from monitor.health.core.floors import FloorBreach, evaluate_floor
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import define_metrics
from monitor.stats.rates import TallySummary, summarize_tally
from monitor.storage import rollups


def list_floor_breaches(check: CheckContext, previous: Sequence[FloorBreach]) -> list[FloorBreach]:
    """Return the breaches that follow `previous`."""
    project = check.project

    @cache
    def summarize_period(since: float) -> TallySummary:
        return summarize_tally(rollups.load_total_tally(check.tx, project, since), project.signals)

    def load_estimate(name: str, since: float) -> Estimate:
        return summarize_period(since).metrics[name]

    metrics = define_metrics(project.signals)
    previous_by_metric = {breach.metric: breach for breach in previous}
    breaches = (
        evaluate_floor(
            name,
            metrics[name],
            floor,
            previous_by_metric.get(name),
            partial(load_estimate, name),
            check.read_until,
        )
        for name, floor in project.floors.items()
        if name in metrics
    )
    return [breach for breach in breaches if breach]
