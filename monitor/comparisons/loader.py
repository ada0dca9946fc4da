"""Loading of both sides' tallies, by the dimensions that a comparison adjusts for or reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import replace

from msgspec import Struct

from monitor.comparisons.core.metrics import StratumDimension
from monitor.comparisons.core.samples import StratifiedTallies, Stratum
from monitor.comparisons.selectors import InvalidComparisonError, Selector
from monitor.domain.dimensions import TOPIC_DIMENSION, CellValues, Dimension
from monitor.domain.errors import MonitorError, NotFoundError
from monitor.domain.project import Project
from monitor.domain.tally import (
    HANDOFF_MEASURE,
    UNSET_SEGMENT_VALUE,
    Tally,
    normalize_segment_value,
)
from monitor.domain.usage_tally import weight_sampled_tally
from monitor.drops.core.causes import FAILURE_REASON
from monitor.formatting import suggest_name
from monitor.reports.dimensions import KEY_SAMPLE_SESSION_COUNT, resolve_dimension
from monitor.stats.metrics import define_metrics
from monitor.storage import rollups, sessions, topics
from monitor.storage.database import Connection

DEFAULT_ADJUSTMENT_KEY = "topic"
NO_ADJUSTMENT = "none"
MAX_ADJUSTMENT_KEY_COUNT = 3
#: Limits on the difference between the sides' proportions of sessions without a topic. Above the
#: first there is a warning, and above the second the default adjustment is not made.
UNASSIGNED_GAP_WARNING = 0.1
MAX_UNASSIGNED_GAP = 0.5
_MAX_LISTED_VALUE_COUNT = 10
_TOPICS_HINT = "Run `monitor topics`, or use another key."


class EmptySideError(NotFoundError):
    """No closed session matches the baseline or the candidate."""


class LoadedSides(Struct, frozen=True):
    #: The baseline's and the candidate's. A topic's name is replaced by its id.
    selectors: tuple[Selector, Selector]
    baseline: StratifiedTallies
    candidate: StratifiedTallies
    dimensions: list[StratumDimension]
    warnings: list[str]

    @property
    def adjusted_keys(self) -> list[str]:
        return [dimension.key for dimension in self.dimensions if dimension.is_adjusted]


class SideLoader:
    """Reads one comparison. Sides with the same key and period share their queries."""

    def __init__(
        self, tx: Connection, project: Project, baseline: Selector, candidate: Selector
    ) -> None:
        self._tx = tx
        self._project = project
        self._since = min(baseline.since, candidate.since)
        self._until = max(baseline.until, candidate.until)
        self._topic_names = {
            str(topic_id): name
            for topic_id, name in topics.load_topic_names(tx, project.id).items()
        }
        self._cells: dict[object, dict[CellValues, Tally]] = {}
        self._selector_dimensions = {
            key: self._resolve_key(key) for key in (baseline.key, candidate.key) if key
        }
        self._selectors = (self._normalize_value(baseline), self._normalize_value(candidate))

    def load_sides(self, adjust_for: Sequence[str] | None) -> LoadedSides:
        """Load both sides. `compare_segments` describes `adjust_for` and the exceptions."""
        baseline, candidate = self._selectors
        if replace(baseline, text="") == replace(candidate, text=""):
            raise InvalidComparisonError(
                f"The baseline and the candidate are both {baseline.text!r}. Change one of them."
            )
        totals = [self._load_total(selector) for selector in self._selectors]
        adjusted = self._resolve_adjustment(adjust_for)
        keys = dict(adjusted)
        if self._topic_names and TOPIC_DIMENSION not in self._selector_dimensions.values():
            name = TOPIC_DIMENSION.key if "topic" in keys.values() else "topic"
            keys.setdefault(TOPIC_DIMENSION, name)
        dimensions = list(keys)
        strata = [self._load_strata(selector, dimensions) for selector in self._selectors]

        warnings = []
        for dimension, key in list(adjusted.items()):
            shares = [_compute_unset_share(side, dimensions.index(dimension)) for side in strata]
            if min(shares) == 1 and adjust_for is not None:
                raise InvalidComparisonError(self._describe_missing_key(dimension, key))
            gap = abs(shares[0] - shares[1])
            is_unusable = min(shares) == 1 or (adjust_for is None and gap > MAX_UNASSIGNED_GAP)
            if is_unusable:
                del adjusted[dimension]
            if is_unusable or gap > UNASSIGNED_GAP_WARNING:
                warning = f"Not adjusted for {key}" if is_unusable else "The adjustment is partial"
                warning += (
                    f": no session has a {key}."
                    if min(shares) == 1
                    else (
                        f": {shares[0]:.0%} of the baseline's sessions and {shares[1]:.0%} of the "
                        f"candidate's have no {key}."
                    )
                )
                if dimension == TOPIC_DIMENSION:
                    warning += f" {_TOPICS_HINT}"
                warnings.append(warning)
        return LoadedSides(
            self._selectors,
            StratifiedTallies(strata[0], totals[0]),
            StratifiedTallies(strata[1], totals[1]),
            [
                StratumDimension(
                    key,
                    dimension in adjusted,
                    self._topic_names if dimension == TOPIC_DIMENSION else {},
                )
                for dimension, key in keys.items()
            ],
            warnings,
        )

    def _resolve_key(self, key: str) -> Dimension:
        try:
            return resolve_dimension(self._tx, self._project, key, self._since, self._until)
        except MonitorError as error:
            raise InvalidComparisonError(str(error)) from None

    def _describe_missing_key(self, dimension: Dimension, key: str) -> str:
        message = f"No selected session of {self._project.name} has a value for {key!r}."
        if dimension == TOPIC_DIMENSION:
            return f"{message} {_TOPICS_HINT}"
        known_keys = sessions.list_metadata_keys(
            self._tx, self._project.id, KEY_SAMPLE_SESSION_COUNT
        )
        if suggestion := suggest_name(key, known_keys - {key}):
            message += f" Did you mean {suggestion!r}?"
        listed_keys = ", ".join(sorted(known_keys)[:_MAX_LISTED_VALUE_COUNT]) or "none"
        return f"{message} The metadata keys of the latest sessions: {listed_keys}."

    def _normalize_value(self, selector: Selector) -> Selector:
        if not selector.key:
            return selector
        value = selector.value
        is_topic = self._selector_dimensions[selector.key] == TOPIC_DIMENSION
        if is_topic and value not in self._topic_names:
            ids = {name.casefold(): topic_id for topic_id, name in self._topic_names.items()}
            value = ids.get(value.casefold(), value)
        return replace(selector, value=normalize_segment_value(value))

    def _resolve_adjustment(self, adjust_for: Sequence[str] | None) -> dict[Dimension, str]:
        """Return the dimensions to adjust for, each with the key that the user calls it."""
        if adjust_for is None:
            dimension = self._resolve_key(DEFAULT_ADJUSTMENT_KEY)
            is_valid = not self._find_adjustment_error(dimension)
            return {dimension: DEFAULT_ADJUSTMENT_KEY} if is_valid else {}
        keys = list(dict.fromkeys(key.strip() for key in adjust_for))
        if keys == [NO_ADJUSTMENT]:
            return {}
        if len(keys) > MAX_ADJUSTMENT_KEY_COUNT:
            raise InvalidComparisonError(
                f"Cannot adjust for {len(keys)} keys. The maximum is {MAX_ADJUSTMENT_KEY_COUNT}."
            )
        dimensions = {self._resolve_key(key): key for key in keys}
        for dimension, key in dimensions.items():
            if error := self._find_adjustment_error(dimension):
                raise InvalidComparisonError(
                    f"Cannot adjust for {key!r}: {error}. Choose a property of the traffic."
                )
        return dimensions

    def _find_adjustment_error(self, dimension: Dimension) -> str:
        outcome_names = {*define_metrics(self._project.signals), FAILURE_REASON, "handed_off"}
        is_outcome_signal = dimension.kind == "signal" and dimension.name in outcome_names
        if is_outcome_signal or dimension.kind == "failed_tool":
            return "it is an outcome, so adjusting for it would hide a regression"
        if dimension in self._selector_dimensions.values():
            return "it selects a side"
        return ""

    def _load_cells(
        self, selector: Selector, dimensions: Sequence[Dimension]
    ) -> dict[CellValues, Tally]:
        """Return the tallies of the selector's period by its own dimension, then `dimensions`."""
        if selector.key:
            dimensions = [self._selector_dimensions[selector.key], *dimensions]
        cache_key = (*dimensions, selector.since, selector.until)
        if cache_key not in self._cells:
            self._cells[cache_key] = rollups.load_cell_tallies(
                self._tx, self._project, dimensions, selector.since, selector.until, None
            )
        return self._cells[cache_key]

    def _load_total(self, selector: Selector) -> Tally:
        cells = self._load_cells(selector, [])
        total = cells.get((selector.value,) if selector.key else (), Counter())
        if _sum_session_weights(total):
            return total
        message = f"No closed session of {self._project.name} matches {selector.text!r}."
        if cells.keys() == {(UNSET_SEGMENT_VALUE,)} and selector.value != UNSET_SEGMENT_VALUE:
            dimension = self._selector_dimensions[selector.key]
            message = self._describe_missing_key(dimension, selector.key)
        elif selector.key and cells:
            values = [value for (value,) in cells if value != selector.value]
            if suggestion := suggest_name(selector.value, values):
                message += f" Did you mean {suggestion!r}?"
            listed_values = ", ".join(map(repr, values[:_MAX_LISTED_VALUE_COUNT])) or "none"
            message += f" The most frequent values of {selector.key}: {listed_values}."
        else:
            message += " Check the period, and that its sessions have been read."
        raise EmptySideError(message)

    def _load_strata(
        self, selector: Selector, dimensions: Sequence[Dimension]
    ) -> dict[Stratum, Tally]:
        if dimensions == [TOPIC_DIMENSION] and not self._topic_names:
            return {(UNSET_SEGMENT_VALUE,): self._load_total(selector)}  # Avoids a scan.
        cells = self._load_cells(selector, dimensions)
        if selector.key:
            cells = {key[1:]: tally for key, tally in cells.items() if key[0] == selector.value}
        if any(dimension.kind == "signal" for dimension in dimensions):
            # The judged sessions represent the unsampled ones, which have no signal value.
            return {stratum: weight_sampled_tally(tally) for stratum, tally in cells.items()}
        return cells


def _sum_session_weights(tally: Tally) -> float:
    """Return the estimated number of sessions in `tally` that are not excluded."""
    return sum(
        count / key.probability for key, count in tally.items() if key.measure == HANDOFF_MEASURE
    )


def _compute_unset_share(strata: Mapping[Stratum, Tally], index: int) -> float:
    """Return the proportion of sessions that have no value for the dimension at `index`."""
    weights = {stratum: _sum_session_weights(tally) for stratum, tally in strata.items()}
    unset_weight = sum(
        weight for stratum, weight in weights.items() if stratum[index] == UNSET_SEGMENT_VALUE
    )
    return unset_weight / sum(weights.values()) if any(weights.values()) else 1.0
