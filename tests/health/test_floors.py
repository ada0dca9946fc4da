"""When a floor breach opens and ends."""

from random import Random

import pytest

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core.floors import evaluate_floor
from monitor.stats.estimates import estimate_bounded_mean
from monitor.stats.metrics import Metric

METRIC = Metric("resolution", {})


class FloorSimulation:
    """Model-written sessions in steps of 15 minutes, against a floor of 0.6."""

    def __init__(self):
        self.now = 1000.0 * DAY
        self.floor = 0.6
        self.breach = None
        self._rng = Random(0)
        self._steps = []

    def run_steps(self, seconds, rate, session_count=20, *, is_failure_judged=True):
        """Return, for each step, whether the breach is open after it."""
        states = []
        for _ in range(seconds // (15 * MINUTE)):
            successes = self._rng.binomialvariate(session_count, rate)
            failures = session_count - successes
            counts = (successes, failures, 0) if is_failure_judged else (successes, 0, failures)
            self._steps.append((self.now, counts))
            self.now += 15 * MINUTE
            self.breach = evaluate_floor(
                "resolution", METRIC, self.floor, self.breach, self._load_estimate, self.now
            )
            states.append(self.breach is not None and self.breach.is_open)
        return states

    def _load_estimate(self, since):
        rows = [counts for start, counts in self._steps if start >= since] or [(0, 0, 0)]
        successes, failures, unknown = ((sum(column),) * 3 for column in zip(*rows, strict=True))
        return estimate_bounded_mean([(1.0, *successes), (0.0, *failures)], unknown)


@pytest.fixture
def simulation():
    simulation = FloorSimulation()
    assert not any(simulation.run_steps(DAY, 0.75))
    return simulation


def test_collapse_opens_within_two_hours_and_its_sessions_do_not_reopen_it(simulation):
    assert all(simulation.run_steps(DAY, 0.2)[7:])
    states = simulation.run_steps(2 * DAY, 0.8)
    assert states == sorted(states, reverse=True)
    assert not any(states[24:])


@pytest.mark.parametrize("missing", [{"session_count": 0}, {"is_failure_judged": False}])
def test_missing_data_does_not_end_a_breach(simulation, missing):
    simulation.run_steps(DAY, 0.3)
    assert all(simulation.run_steps(3 * DAY, 0.3, **missing))


def test_lowering_the_floor_ends_a_breach_only_if_the_level_is_above_it(simulation):
    simulation.run_steps(DAY, 0.3)
    simulation.floor = 0.5
    assert all(simulation.run_steps(HOUR, 0.3))
    simulation.floor = 0.1
    assert not any(simulation.run_steps(HOUR, 0.3))


def test_few_failures_open_nothing():
    assert not any(FloorSimulation().run_steps(30 * MINUTE, 0, session_count=1))
