"""Builders of tallies."""

from collections import Counter

from benchmarks.drops import SIGNALS as SIGNALS
from monitor.domain.tally import build_tally_keys


def build_session_keys(
    is_resolved=True, *, handoff="no", probability=1.0, version="v1", rules_version="", **answers
):
    """Return the tally keys of one judged session."""
    answers = {"resolution": "assumed" if is_resolved else "unresolved", **answers}
    return build_tally_keys("judged", handoff, probability, version, answers, rules_version)


def build_unsampled_keys(handoff="no", rules_version=""):
    """Return the tally keys of one session that was not sampled for the judge."""
    return build_tally_keys("unsampled", handoff, 0.0, "", None, rules_version)


def build_tally(*groups):
    """Build a tally from pairs of (session count, the tally keys of one such session)."""
    tally = Counter()
    for session_count, keys in groups:
        tally += dict.fromkeys(keys, session_count)
    return tally
