"""Simulated sessions with every signal of the shipped judge, from model-written distributions."""

from collections import Counter
from itertools import compress, product

import numpy as np
from msgspec.structs import replace

from monitor.domain.session import Session

#: (probability within its outcome, resolution, hand-off by rules).
RESOLVED_OUTCOMES = ((0.43, "confirmed", "no"), (0.52, "assumed", "no"), (0.05, "assumed", "yes"))
UNRESOLVED_OUTCOMES = (
    (0.25, "partial", "no"),
    (0.35, "unresolved", "no"),
    (0.40, "unresolved", "yes"),
)
#: The distributions of (tone, satisfaction), by whether the session is resolved.
SCALE_PROBABILITIES = {
    True: ({2: 0.01, 3: 0.09, 4: 0.65, 5: 0.25}, {3: 0.45, 4: 0.4, 5: 0.15}),
    False: ({1: 0.02, 2: 0.1, 3: 0.28, 4: 0.6}, {1: 0.2, 2: 0.5, 3: 0.3}),
}
UNJUDGEABLE_PROPORTION = 0.01


def build_judged_session(judge_version, signals, probability=1.0, handoff="no"):
    """Return a judged session that has only the fields that tallies count."""
    return Session(
        *(0, 0, "", "live", 0.0, 0.0, 0.0, 0.0, 0),
        state="judged",
        probability=probability,
        handoff=handoff,
        handoff_rules="rules",
        judge_version=judge_version,
        signals=signals,
    )


class SessionProfiles:
    """Every combination of signal values that occurs, and a session that the judge refuses."""

    def __init__(self):
        self.sessions = []
        # A row for each outcome (resolved, unresolved), and a column for each session.
        probabilities = []
        for is_resolved, outcomes in ((True, RESOLVED_OUTCOMES), (False, UNRESOLVED_OUTCOMES)):
            tones, satisfactions = SCALE_PROBABILITIES[is_resolved]
            for outcome, tone, satisfaction in product(outcomes, tones, satisfactions):
                probability, resolution, handoff = outcome
                signals = {
                    "resolution": resolution,
                    "tone": tone,
                    "satisfaction": satisfaction,
                    "handed_off": handoff == "yes",
                    "failure_reason": "none" if is_resolved else "knowledge_gap",
                }
                self.sessions.append(build_judged_session("v", signals, handoff=handoff))
                probability *= tones[tone] * satisfactions[satisfaction]
                probability *= 1 - UNJUDGEABLE_PROPORTION
                probabilities.append((probability * is_resolved, probability * (not is_resolved)))
        self.sessions.append(replace(self.sessions[0], state="failed", signals=None))
        probabilities.append((UNJUDGEABLE_PROPORTION, UNJUDGEABLE_PROPORTION))
        self._probabilities = np.array(probabilities).T
        self._keys = list(Counter(key for session in self.sessions for key in session.tally_keys))
        self._key_matrix = np.array(
            [[key in session.tally_keys for key in self._keys] for session in self.sessions], float
        )

    def draw_counts(self, rng, parameters):
        """Return the number of sessions by bucket (row) and profile (column)."""
        rates = np.column_stack([parameters.true_rates, 1 - parameters.true_rates])
        return rng.poisson(
            parameters.expected_session_counts[:, None] * (rates @ self._probabilities)
        )

    def generate_buckets(self, starts, counts):
        """Yield (start, tally) for each nonempty row of `counts`."""
        rows = np.flatnonzero(counts.any(axis=1))
        key_counts = np.einsum("bp,pk->bk", counts[rows], self._key_matrix).astype(int).tolist()
        for start, row in zip(starts[rows].tolist(), key_counts, strict=True):
            yield start, dict(compress(zip(self._keys, row, strict=True), row))
