"""Chart geometry, in percent of the chart's width and height. templates/charts.html draws it."""

import math
from collections.abc import Sequence

from msgspec import Struct

from monitor.domain.durations import DAY
from monitor.reports.overview import CHART_STEPS_SECONDS, ProjectOverview
from monitor.stats.estimates import Estimate
from monitor.stats.metrics import Metric
from monitor.web.filters import format_time

_MAX_X_TICK_COUNT = 6
#: An x tick this close to an edge, in percent, is omitted because its label would be clipped.
_X_TICK_MARGIN = 3
#: The y axis spans at least this fraction of the metric's range, so that noise appears small.
_MIN_Y_AXIS_FRACTION = 0.3
#: A y axis that spans at most this fraction of the metric's range has closer ticks.
_NARROW_Y_AXIS_FRACTION = 0.45
_ROUNDING_TOLERANCE = 1e-9


class ChartPoint(Struct, frozen=True):
    """The estimate of a metric for the period from `start` to `end`."""

    start: float
    end: float
    estimate: Estimate
    #: The horizontal extent of the period.
    left: float
    width: float
    x: float
    y: float
    #: The y coordinates of the bounds of the confidence interval.
    low_y: float
    high_y: float


class XTick(Struct, frozen=True):
    x: float
    label: str


class YTick(Struct, frozen=True):
    y: float
    value: float


class DropRegion(Struct, frozen=True):
    left: float
    width: float


class Chart(Struct, frozen=True):
    """A metric's time series with its confidence band, drops and floor."""

    #: SVG path data.
    line_path: str
    band_path: str
    points: list[ChartPoint]
    x_ticks: list[XTick]
    y_ticks: list[YTick]
    drop_regions: list[DropRegion]
    floor_y: float | None


class _Axes(Struct, frozen=True):
    """Converts timestamps and values to coordinates, whose origin is the top left corner."""

    start: float
    end: float
    min_value: float
    max_value: float

    def compute_x(self, timestamp: float) -> float:
        fraction = (timestamp - self.start) / (self.end - self.start or 1)
        return round(100 * min(max(fraction, 0), 1), 2)

    def compute_y(self, value: float) -> float:
        return round(100 * (self.max_value - value) / (self.max_value - self.min_value), 2)


class _Observation(Struct, frozen=True):
    """An estimate whose value and bounds are all known."""

    start: float
    estimate: Estimate
    value: float
    low: float
    high: float


def build_chart(overview: ProjectOverview, metric_name: str, metric: Metric) -> Chart | None:
    """Lay out the chart of one metric. Return None if no step of the period has an estimate."""
    observations = _list_observations(overview, metric_name)
    if not observations:
        return None

    floor = overview.report.project.floors.get(metric_name)
    plotted_values = [] if floor is None else [floor]
    for observation in observations:
        plotted_values += [observation.low, observation.value, observation.high]
    tick_values = _choose_y_tick_values(min(plotted_values), max(plotted_values), metric)

    step_seconds = overview.step_seconds
    axes = _Axes(overview.since, overview.until, tick_values[0], tick_values[-1])
    points = [_build_point(observation, step_seconds, axes) for observation in observations]
    contiguous_runs = _split_at_gaps(points)
    return Chart(
        line_path="".join(map(_build_line_path, contiguous_runs)),
        band_path="".join(map(_build_band_path, contiguous_runs)),
        points=points,
        x_ticks=_build_x_ticks(axes),
        y_ticks=[YTick(axes.compute_y(value), value) for value in tick_values],
        drop_regions=_build_drop_regions(overview, metric_name, axes),
        floor_y=None if floor is None else axes.compute_y(floor),
    )


def _list_observations(overview: ProjectOverview, metric_name: str) -> list[_Observation]:
    observations = []
    for start, summary in overview.points.items():
        estimate = summary.metrics[metric_name]
        if estimate.value is not None and estimate.low is not None and estimate.high is not None:
            observations.append(
                _Observation(start, estimate, estimate.value, estimate.low, estimate.high)
            )
    return observations


def _build_point(observation: _Observation, step_seconds: float, axes: _Axes) -> ChartPoint:
    start = max(observation.start, axes.start)
    end = min(observation.start + step_seconds, math.ceil(axes.end))
    left = axes.compute_x(start)
    right = axes.compute_x(end)
    return ChartPoint(
        start=start,
        end=end,
        estimate=observation.estimate,
        left=left,
        width=round(right - left, 2),
        x=round((left + right) / 2, 2),
        y=axes.compute_y(observation.value),
        low_y=axes.compute_y(observation.low),
        high_y=axes.compute_y(observation.high),
    )


def _split_at_gaps(points: Sequence[ChartPoint]) -> list[list[ChartPoint]]:
    """Group `points` into contiguous runs, so that no line crosses a period without data."""
    runs: list[list[ChartPoint]] = []
    for point in points:
        if runs and runs[-1][-1].end == point.start:
            runs[-1].append(point)
        else:
            runs.append([point])
    return runs


def _build_line_path(points: Sequence[ChartPoint]) -> str:
    return "M" + " ".join(f"{point.x},{point.y}" for point in points)


def _build_band_path(points: Sequence[ChartPoint]) -> str:
    """Return a polygon that extends to the edges of the periods, so a single point has a band."""
    first, last = points[0], points[-1]
    vertices = [
        (first.left, first),
        *((point.x, point) for point in points),
        (round(last.left + last.width, 2), last),
    ]
    upper_edge = [f"{x},{point.high_y}" for x, point in vertices]
    lower_edge = [f"{x},{point.low_y}" for x, point in reversed(vertices)]
    return f"M{' '.join(upper_edge + lower_edge)}Z"


def _build_drop_regions(
    overview: ProjectOverview, metric_name: str, axes: _Axes
) -> list[DropRegion]:
    regions = []
    for finding in overview.report.findings:
        if finding.drop.metric == metric_name:
            left = axes.compute_x(finding.drop.started_at)
            right = axes.compute_x(finding.drop.ended_at or overview.until)
            regions.append(DropRegion(left, round(right - left, 2)))
    return regions


def _choose_y_tick_values(min_value: float, max_value: float, metric: Metric) -> list[float]:
    """Return evenly spaced round values that enclose `min_value` and `max_value`."""
    score_span = metric.max_score - metric.min_score
    padding = max(_MIN_Y_AXIS_FRACTION * score_span - (max_value - min_value), 0) / 2
    axis_min = max(min_value - padding, metric.min_score)
    axis_max = min(max_value + padding, metric.max_score)
    if axis_max - axis_min > _NARROW_Y_AXIS_FRACTION * score_span:
        spacing = score_span / 4
    elif score_span == 1:
        spacing = 0.1
    else:
        spacing = score_span / 8
    first_index = math.floor((axis_min - metric.min_score) / spacing + _ROUNDING_TOLERANCE)
    last_index = math.ceil((axis_max - metric.min_score) / spacing - _ROUNDING_TOLERANCE)
    return [metric.min_score + index * spacing for index in range(first_index, last_index + 1)]


def _build_x_ticks(axes: _Axes) -> list[XTick]:
    """Return ticks at round times, labelled with the date at midnight and else with the time."""
    min_interval = (axes.end - axes.start) / _MAX_X_TICK_COUNT
    interval = next(
        (step for step in CHART_STEPS_SECONDS if step >= min_interval),
        math.ceil(min_interval / DAY) * DAY,
    )
    date_pattern = "{0.day} {0:%b}" if interval < 60 * DAY else "{0:%b %Y}"
    ticks = []
    for index in range(math.ceil(axes.start / interval), math.ceil(axes.end / interval)):
        timestamp = index * interval
        x = axes.compute_x(timestamp)
        if _X_TICK_MARGIN < x < 100 - _X_TICK_MARGIN:
            pattern = "{0:%H:%M}" if timestamp % DAY else date_pattern
            ticks.append(XTick(x, format_time(timestamp, pattern)))
    return ticks
