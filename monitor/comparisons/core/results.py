"""The result of comparing one metric between a baseline and a candidate."""

from typing import Literal

from msgspec import Struct

from monitor.domain.tally import UNSET_SEGMENT_VALUE
from monitor.stats.estimates import Estimate

type ComparisonVerdict = Literal["better", "worse", "undecided"]


class Difference(Struct, frozen=True):
    """The candidate minus the baseline, in the metric's unit. An unknown value is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class SampleSizeEstimate(Struct, frozen=True):
    """The additional sessions after which a true difference of `difference` is likely decided."""

    baseline: int
    candidate: int
    #: The observed difference or, if that is negligible, the smallest that matters. Not negative.
    difference: float


class GroupChange(Struct, frozen=True):
    """The change of a metric in one topic, or in one value of another dimension."""

    key: str
    #: A topic's id, or the dimension's value.
    value: str
    #: A topic's name, or else `value`.
    name: str
    baseline: float
    candidate: float
    difference: Difference
    #: `difference.value` times the group's weight. The contributions of an adjustment key add up
    #: to the adjusted difference.
    contribution: float
    verdict: ComparisonVerdict


class MetricComparison(Struct, frozen=True):
    """One metric on both sides. The field names are public JSON."""

    baseline: Estimate
    candidate: Estimate
    #: Not adjusted, with a 95% interval for a single look.
    difference: Difference
    #: Adjusted for traffic mix. Its interval holds for all metrics and repeated looks together.
    adjusted: Difference
    #: "better" or "worse" if the interval of `adjusted` excludes zero.
    verdict: ComparisonVerdict
    #: None if the verdict is decided, or if more sessions cannot decide it.
    sessions_needed: SampleSizeEstimate | None = None
    #: The groups that moved most and all that are worse, largest contribution first.
    moved_most: list[GroupChange] = []

    @property
    def worse_groups(self) -> list[GroupChange]:
        """The groups that are worse. Sessions without a value are omitted: their mix is unknown."""
        return [
            group
            for group in self.moved_most
            if group.verdict == "worse" and group.value != UNSET_SEGMENT_VALUE
        ]

    @property
    def has_regression(self) -> bool:
        return self.verdict == "worse" or bool(self.worse_groups)
