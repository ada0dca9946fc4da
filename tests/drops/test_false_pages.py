"""The simulator's false page rate applies to `monitor score` only if both find the same drops."""

import numpy as np
import pytest

from benchmarks.drops import TrafficModel
from benchmarks.false_pages import detect_drops, draw_history, score_history
from monitor.domain.durations import DAY
from monitor.domain.timestamps import format_iso_timestamp


@pytest.mark.long
def test_score_command_and_simulator_detect_the_same_drops_at_the_same_times(tmp_path):
    rng = np.random.default_rng(0)
    starts, counts = draw_history(rng, TrafficModel(200), 6 * DAY)
    _, regressed_counts = draw_history(rng, TrafficModel(200, resolution_rate=0.25), DAY)
    counts[-len(regressed_counts) :] = regressed_counts
    expected = [
        (drop.metric, format_iso_timestamp(drop.detected_at))
        for drop in detect_drops(starts, counts)
    ]
    assert {"resolution", "containment", "satisfaction"} <= dict(expected).keys()
    drops = score_history(tmp_path, starts, counts)
    assert [(drop["metric"], drop["detected_at"]) for drop in drops] == expected
