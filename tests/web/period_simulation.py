"""Simulated tallies of two consecutive periods, for measuring when the overview shows a change."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
from msgspec import Struct

from monitor.domain.tally import build_tally_keys
from monitor.web.tiles import compare_periods
from tests.web.factories import JUDGE

TONE_PROBABILITIES = (0.02, 0.02, 0.08, 0.58, 0.3)
#: These are indexed by whether the session is resolved.
SATISFACTION_PROBABILITIES = ((0.35, 0.35, 0.2, 0.08, 0.02), (0.01, 0.04, 0.15, 0.45, 0.35))
HANDOFF_PROBABILITIES = (0.6, 0.05)
AGENT_ERROR_PROBABILITIES = (0.1, 0.005)


class SimulatedPeriod(Struct, frozen=True):
    session_count: int
    resolution_rate: float = 0.75
    #: Below 1, hand-offs are still all judged, so the weights are unequal.
    sample_rate: float = 1.0
    #: The proportion of sessions that a second judge version scores.
    new_judge_share: float = 0.0
    #: The proportion of resolved sessions that the second version calls unresolved.
    new_judge_bias: float = 0.2
    #: The proportion of unresolved sessions that are still waiting for the judge.
    waiting_share: float = 0.0


def _list_outcomes(probability):
    return [(True, probability), (False, 1 - probability)]


@cache
def _list_cells(period):
    """Return the (probability, tally keys) of each kind of session in `period`."""
    cells = []
    for (is_solved, solved_probability), (is_new, version_probability) in product(
        _list_outcomes(period.resolution_rate), _list_outcomes(period.new_judge_share)
    ):
        for outcome in product(
            _list_outcomes(is_solved * (1 - is_new * period.new_judge_bias)),
            _list_outcomes(HANDOFF_PROBABILITIES[is_solved]),
            _list_outcomes(AGENT_ERROR_PROBABILITIES[is_solved]),
            enumerate(TONE_PROBABILITIES, 1),
            enumerate(SATISFACTION_PROBABILITIES[is_solved], 1),
        ):
            values, probabilities = zip(*outcome, strict=True)
            is_resolved, is_handed_off, has_error, tone, satisfaction = values
            signals = {
                "resolution": "confirmed" if is_resolved else "unresolved",
                "handed_off": is_handed_off,
                "agent_error": has_error,
                "tone": tone,
                "satisfaction": satisfaction,
            }
            rate = 1.0 if is_handed_off else period.sample_rate
            waiting_share = 0 if is_solved else period.waiting_share
            for state, state_probability in (
                ("judged", rate * (1 - waiting_share)),
                ("due", rate * waiting_share),
                ("unsampled", 1 - rate),
            ):
                keys = build_tally_keys(
                    state,
                    "yes" if is_handed_off else "no",
                    rate,
                    "new" if is_new else "old",
                    signals if state == "judged" else None,
                    "rules",
                )
                probability = solved_probability * version_probability * state_probability
                cells.append((probability * np.prod(probabilities), keys))
    return [cell for cell in cells if cell[0]]


def sample_tally(period, rng):
    probabilities, key_lists = zip(*_list_cells(period), strict=True)
    counts = rng.multinomial(period.session_count, np.array(probabilities) / sum(probabilities))
    tally = Counter()
    for index in counts.nonzero()[0]:
        for key in key_lists[index]:
            tally[key] += int(counts[index])
    return tally


def measure_change_rate(previous, current, run_count, metric_name=None):
    """Return the proportion of runs in which any tile, or that of `metric_name`, shows a change."""
    rng = np.random.default_rng(0)
    change_count = 0
    for _ in range(run_count):
        tallies = sample_tally(previous, rng), sample_tally(current, rng)
        change_count += any(
            change.kind in ("better", "worse") and metric_name in (None, name)
            for name, change in compare_periods(*tallies, JUDGE.signals).items()
        )
    return change_count / run_count
