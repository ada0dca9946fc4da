"""Metric definitions, shared by rate estimation, drop detection and cause attribution."""

from collections.abc import Mapping

from msgspec import Struct

from monitor.domain.errors import MonitorError
from monitor.domain.signals import Signal, SignalValue
from monitor.domain.tally import (
    AUTOMATED_MEASURE,
    HANDOFF_MEASURE,
    JUDGING_DISABLED,
    UNJUDGEABLE_MEASURE,
    UNJUDGEABLE_STATES,
)

CONTAINMENT = "containment"
#: The proportion of sessions that were refused, set aside or unreadable. Queued ones are omitted.
UNJUDGEABLE = "unjudgeable"
#: The state of a session that was not sampled for judging.
UNSAMPLED = "unsampled"


class Metric(Struct, frozen=True):
    """The mean score of one measure of a tally."""

    #: The measure of the tally keys that it is computed from.
    measure: str
    #: The score of each value. Other values are excluded from the metric.
    scores: Mapping[SignalValue, float]
    min_score: float = 0.0
    max_score: float = 1.0
    higher_is_better: bool = True

    def normalize_score(self, score: float) -> float:
        """Rescale `score` so that 0 is the worst and 1 the best."""
        fraction = (score - self.min_score) / (self.max_score - self.min_score or 1.0)
        return fraction if self.higher_is_better else 1 - fraction

    def denormalize_score(self, normalized_score: float) -> float:
        """Invert `normalize_score`, and clamp the result to the metric's range."""
        fraction = normalized_score if self.higher_is_better else 1 - normalized_score
        return self.min_score + min(max(fraction, 0.0), 1.0) * (self.max_score - self.min_score)


_UNJUDGEABLE_METRIC = Metric(
    UNJUDGEABLE_MEASURE,
    {"judged": 0.0, JUDGING_DISABLED: 0.0, **dict.fromkeys(UNJUDGEABLE_STATES, 1.0)},
    higher_is_better=False,
)


def define_metrics(signals: Mapping[str, Signal]) -> dict[str, Metric]:
    """Return the five standard metrics, one for each other scored signal, and UNJUDGEABLE.

    A standard metric whose signal is not in `signals` has no scores.
    """
    metrics = {
        "resolution": Metric("resolution", {}),
        "automated_resolution": Metric(AUTOMATED_MEASURE, {True: 1.0, False: 0.0}),
        # "unknown" counts as contained until the hand-offs that the judge detects are subtracted.
        CONTAINMENT: Metric(HANDOFF_MEASURE, {"no": 1.0, "unknown": 1.0, "yes": 0.0}),
        "tone": Metric("tone", {}),
        "satisfaction": Metric("satisfaction", {}),
    }
    for name, signal in signals.items():
        if name in ("handed_off", "automated_resolution", CONTAINMENT):
            continue
        scores = {}
        for value in signal.values:
            score = signal.compute_score(value)
            if score is not None:
                scores[value] = score
        if scores:
            min_score, max_score = signal.score_range
            metrics[name] = Metric(name, scores, min_score, max_score, signal.higher_is_better)
    metrics[UNJUDGEABLE] = _UNJUDGEABLE_METRIC
    return metrics


def validate_floors(
    floors: Mapping[str, float], signals: Mapping[str, Signal], *, is_local_judge: bool = False
) -> None:
    """Raise MonitorError for the first floor that `find_floor_error` rejects."""
    for name, floor in floors.items():
        if error := find_floor_error(name, floor, signals, is_local_judge=is_local_judge):
            raise MonitorError(f"floors: {error}")


def find_floor_error(
    name: str, floor: float, signals: Mapping[str, Signal], *, is_local_judge: bool
) -> str | None:
    """Return a message if `floor` is invalid for the metric `name`, and otherwise None.

    A valid floor is within the range of a higher-is-better metric to which the judge gives values.
    """
    metrics = define_metrics(signals)
    if name not in metrics:
        return f"{name!r} is not one of {', '.join(metrics)}."
    metric = metrics[name]
    if not metric.higher_is_better:
        return f"a lower {name} is better, so it can have no floor."
    if is_local_judge and name in signals and not signals[name].embedded:
        return (
            f"the embedded judge gives `{name}` no value, so this floor could never alert; "
            "remove it, or set MONITOR_JUDGE_MODEL to a hosted model."
        )
    if not metric.min_score <= floor <= metric.max_score:
        return f"{name} must be from {metric.min_score:g} to {metric.max_score:g}, not {floor:g}."
    return None
