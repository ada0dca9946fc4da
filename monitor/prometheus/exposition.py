"""Gauges in Prometheus's text format, in parts that can be cached and merged.

prometheus_client encodes a complete registry on each scrape, which takes over half a second for
the series of 500 projects.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from prometheus_client.utils import floatToGoString

from monitor.stats.estimates import Estimate

type PrometheusLabels = dict[str, str]
#: The sample lines of each gauge, by (name, help text).
type RenderedGauges = dict[tuple[str, str], str]

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class GaugeFamilies:
    """A set of gauge samples. Names are given without the `monitor_` prefix."""

    def __init__(self) -> None:
        self._lines: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def add_sample(
        self, name: str, help_text: str, labels: PrometheusLabels, value: float | None
    ) -> None:
        """Add a sample unless `value` is None, because zero would be read as a measurement."""
        if value is not None:
            label_text = _format_labels(tuple(labels.items()))
            value_text = floatToGoString(value)  # type: ignore[no-untyped-call]
            self._lines[name, help_text].append(f"monitor_{name}{label_text} {value_text}\n")

    def add_estimate(
        self, name: str, help_text: str, labels: PrometheusLabels, estimate: Estimate
    ) -> None:
        """Add the value of `estimate` as `name`, and its bounds as `name_low` and `name_high`."""
        self.add_sample(name, help_text, labels, estimate.value)
        self.add_sample(f"{name}_low", f"Lower 95% bound of monitor_{name}.", labels, estimate.low)
        self.add_sample(
            f"{name}_high", f"Upper 95% bound of monitor_{name}.", labels, estimate.high
        )

    def render_samples(self) -> RenderedGauges:
        return {family: "".join(lines) for family, lines in self._lines.items()}


@lru_cache(maxsize=64)
def _format_labels(labels: tuple[tuple[str, str], ...]) -> str:
    pairs = [f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in sorted(labels)]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def merge_gauges(parts: Iterable[RenderedGauges]) -> str:
    """Return the exposition of `parts`, in which the samples of each gauge are contiguous."""
    samples_by_family: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for part in parts:
        for family, samples in part.items():
            samples_by_family[family].append(samples)
    return "".join(
        f"# HELP monitor_{name} {help_text}\n# TYPE monitor_{name} gauge\n{''.join(samples)}"
        for (name, help_text), samples in samples_by_family.items()
    )
