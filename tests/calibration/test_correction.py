"""The correction and the inclusion model, without a database."""

import math
from collections import Counter
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.calibration.core.correction import correct_estimate, estimate_judge_mean
from monitor.calibration.core.joint_distribution import CalibrationSample
from monitor.calibration.core.labels import Draw
from monitor.calibration.core.sampling import InclusionModel
from monitor.domain.durations import DAY, HOUR
from monitor.stats.metrics import Metric

RATE_METRIC = Metric("resolution", {})
SCORES = st.sampled_from([None, 0.0, 1.0])
SESSION_COUNTS = st.dictionaries(SCORES, st.integers(1, 10_000), min_size=1)


def to_unit_weights(counts):
    return {key: (count, count, count) for key, count in counts.items()}


def test_corrected_rate_has_low_error_and_nominal_coverage():
    # By (judge score, human score). The true rate is 65%, and the judge's is 72.25%. The standard
    # error of 200 labels alone is 0.034.
    population = {(1.0, 1.0): 6175, (0.0, 1.0): 325, (0.0, 0.0): 2450, (1.0, 0.0): 1050}
    session_weights = to_unit_weights({1.0: 7225, 0.0: 2775})
    judge_estimate = estimate_judge_mean(RATE_METRIC, session_weights)
    rng = Random(0)
    estimates = []
    for _ in range(600):
        label_counts = Counter(rng.choices(list(population), population.values(), k=200))
        sample = CalibrationSample(to_unit_weights(label_counts), session_weights)
        estimates.append(correct_estimate(RATE_METRIC, sample, judge_estimate, 1).estimate)
    assert math.sqrt(fmean((estimate.value - 0.65) ** 2 for estimate in estimates)) < 0.027
    assert fmean(estimate.low <= 0.65 <= estimate.high for estimate in estimates) >= 0.93


@given(
    label_counts=st.dictionaries(st.tuples(SCORES, SCORES), st.integers(1, 300), min_size=1),
    frame_counts=SESSION_COUNTS,
    period_counts=SESSION_COUNTS,
    overlap=st.sampled_from([0, 0.4, 1]),
    skipped_count=st.integers(0, 50),
)
def test_any_sample_gives_a_valid_interval_or_a_reason(
    label_counts, frame_counts, period_counts, overlap, skipped_count
):
    sample = CalibrationSample(
        to_unit_weights(label_counts), to_unit_weights(frame_counts), skipped_count
    )
    period_estimate = estimate_judge_mean(RATE_METRIC, to_unit_weights(period_counts))
    correction = correct_estimate(RATE_METRIC, sample, period_estimate, overlap)
    estimate = correction.estimate
    if estimate.value is None:
        assert correction.reason
    else:
        assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
        assert estimate.low < estimate.high


def test_inclusion_probability_is_positive_only_within_the_sampling_frames():
    model = InclusionModel(Draw(0, 0, HOUR, 1000 - index, 0) for index in range(100))
    assert model.get_inclusion_probability(5, 5) == pytest.approx(0.1, abs=0.001)
    assert model.get_inclusion_probability(HOUR + 1, DAY) == 0
    assert model.get_inclusion_probability(-9, -1) == 0
