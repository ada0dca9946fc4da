"""Correction of a project's rates by the labels from its review queue."""

import math
from collections.abc import Iterator, Sequence
from copy import replace

from monitor.calibration.core.correction import UNSCORED_CORRECTION, CorrectedEstimate
from monitor.calibration.core.labels import Draw
from monitor.calibration.core.samples import (
    AnswerDistribution,
    CalibrationWindow,
    SampledLabel,
    build_answer_distribution,
    correct_period_estimate,
)
from monitor.calibration.core.sampling import InclusionModel
from monitor.calibration.queries import labels
from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.tally import Tally
from monitor.stats.estimates import Estimate, WeightSums, widen_for_unobserved
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE, Metric, define_metrics
from monitor.stats.rates import summarize_tally
from monitor.stats.unknown import compute_unknown_weights
from monitor.storage import rollups
from monitor.storage.database import Connection

#: The windows whose labels a period uses if it has too few, in order of preference.
LOOKBACK_WINDOWS_SECONDS = (7 * DAY, 30 * DAY)
#: A correction uses only the latest draws, which bounds the cost of a metrics scrape.
MAX_DRAW_COUNT = 2000
#: The sampling frame is read at the finest rollup grain that gives at most this many periods.
MAX_FRAME_PERIOD_COUNT = 750
#: If unknown sessions widen an interval by a larger factor, more labels would not halve it.
MAX_WIDENING_FOR_LABEL_ADVICE = 1.1


def compute_corrected_estimates(
    context: AppContext, project: Project, since: float, until: float = math.inf
) -> dict[str, CorrectedEstimate]:
    """Correct each metric that the judge's answers alone determine."""
    with context.db.begin_read() as tx:
        tally = rollups.load_total_tally(tx, project, since, until)
        corrector = Corrector(tx, project, context.db.now(tx), since, until)
        return corrector.correct_period(since, tally)


def get_lookback_start(now: float, since: float, until: float) -> float:
    """Return the earliest end time of a session whose label can correct the period."""
    return min(since, min(now, until) - max(LOOKBACK_WINDOWS_SECONDS))


class Corrector:
    """Corrects any number of periods that end at `until`, and reads the labels only once."""

    def __init__(
        self,
        tx: Connection,
        project: Project,
        now: float,
        earliest: float,
        until: float = math.inf,
        draws: Sequence[tuple[Draw, SampledLabel | None]] | None = None,
    ) -> None:
        """`earliest` is the start of the longest period that will be corrected.

        `draws` replaces those of the review queue.
        """
        self._tx = tx
        self._project = project
        self._until = until
        self._lookback_starts = [min(now, until) - seconds for seconds in LOOKBACK_WINDOWS_SECONDS]
        if draws is None:
            since = get_lookback_start(now, earliest, until)
            draws = labels.list_latest_draws(tx, project.id, since, until, MAX_DRAW_COUNT)
        self._inclusion_model = InclusionModel(draw for draw, _ in draws) if draws else None
        # The session of an imported draw may have a different end time in this database.
        self._labels = [
            label for draw, label in draws if label and draw.since <= label.ended_at <= draw.until
        ]
        self._windows_by_start: dict[float, CalibrationWindow | None] = {}

    def correct_period(self, since: float, tally: Tally) -> dict[str, CorrectedEstimate]:
        """Correct the judge's metrics in `tally`, the period from `since`."""
        distribution = build_answer_distribution([(tally, 1.0)])
        judge_estimates = summarize_tally(tally, self._project.signals).metrics
        unknown_sums = compute_unknown_weights(tally).total_sums
        corrections = {}
        for name, metric in define_metrics(self._project.signals).items():
            if name in (CONTAINMENT, UNJUDGEABLE):
                continue
            if judge_estimates[name].value is None:
                corrections[name] = UNSCORED_CORRECTION
            else:
                windows = self._iter_windows(since)
                correction = correct_period_estimate(metric, distribution, windows)
                corrections[name] = _widen_correction(correction, metric, unknown_sums)
        return corrections

    def _iter_windows(self, since: float) -> Iterator[tuple[CalibrationWindow, float]]:
        """Yield longer and longer windows, each with the proportion of its labels in the period."""
        period_window = self._get_window(since)
        period_label_count = period_window.label_count if period_window else 0
        earlier_starts = [start for start in self._lookback_starts if start < since]
        for start in (since, *earlier_starts):
            if window := self._get_window(start):
                yield window, period_label_count / window.label_count

    def _get_window(self, since: float) -> CalibrationWindow | None:
        if since not in self._windows_by_start:
            self._windows_by_start[since] = self._build_window(since)
        return self._windows_by_start[since]

    def _build_window(self, since: float) -> CalibrationWindow | None:
        """Return the window from `since`, or None if it has no label."""
        window_labels = [label for label in self._labels if since <= label.ended_at < self._until]
        model = self._inclusion_model
        if not window_labels or model is None:
            return None
        start = max(since, model.since)
        end = min(self._until, math.nextafter(model.until, math.inf))
        frame_distribution = self._load_frame_distribution(model, start, end)
        return CalibrationWindow(window_labels, model, frame_distribution)

    def _load_frame_distribution(
        self, model: InclusionModel, start: float, end: float
    ) -> AnswerDistribution:
        """Load the judge's answers from `start` to `end`, weighted by inclusion probability.

        The partial periods at both ends are read exactly, so that no session from after the last
        draw counts as part of the sampling frame.
        """
        tx, project = self._tx, self._project
        suitable_grains = (
            grain
            for grain in rollups.GRAIN_SECONDS
            if end - start <= grain * MAX_FRAME_PERIOD_COUNT
        )
        grain = next(suitable_grains, DAY)
        aligned_start = min(math.ceil(start / grain) * grain, end)
        aligned_end = max(end // grain * grain, aligned_start)
        series = rollups.load_weighted_series(tx, project.id, grain, aligned_start, aligned_end)
        periods: list[tuple[float, float, Tally]] = [
            (since, since + grain, tally) for since, tally in series.items()
        ]
        for since, until in ((start, aligned_start), (aligned_end, end)):
            periods.append((since, until, rollups.load_total_tally(tx, project, since, until)))
        # A period excludes `until`, and the model takes an inclusive range.
        return build_answer_distribution(
            (tally, model.get_inclusion_probability(since, math.nextafter(until, 0)))
            for since, until, tally in periods
        )


def _widen_correction(
    correction: CorrectedEstimate, metric: Metric, unknown_sums: WeightSums
) -> CorrectedEstimate:
    """Widen `correction` for the unknown sessions, which the review queue never draws."""
    _, weight, squared_weight = unknown_sums
    if not weight or correction.estimate.value is None:
        return correction
    estimate = widen_for_unobserved(
        correction.estimate, weight, metric.min_score, metric.max_score, squared_weight
    )
    if estimate.value is None:
        return CorrectedEstimate(
            reason="Most sessions have no verdict.", label_count=correction.label_count
        )
    # More labels do not reduce the part of the interval that the unknown sessions cause.
    extra_label_count = correction.half_width_extra_label_count
    if _compute_width(estimate) > MAX_WIDENING_FOR_LABEL_ADVICE * _compute_width(
        correction.estimate
    ):
        extra_label_count = None
    return replace(correction, estimate=estimate, half_width_extra_label_count=extra_label_count)


def _compute_width(estimate: Estimate) -> float:
    return (estimate.high or 0.0) - (estimate.low or 0.0)
