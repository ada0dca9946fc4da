"""Sessions whose outcome is unknown: they have no verdict, and no verdict represents them."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from monitor.domain.tally import (
    BACKLOG,
    JUDGED_MEASURE,
    JUDGING_DISABLED,
    NO_VERDICT_MEASURE,
    REFUSED,
    REPRESENTED_BACKLOG,
    WAITING,
    Tally,
)
from monitor.stats.estimates import ZERO_WEIGHT_SUMS, WeightSums, add_weight_sums
from monitor.stats.metrics import UNSAMPLED

#: The reasons that a session is unknown, in display order.
UNKNOWN_REASON_DESCRIPTIONS = frozendict(
    {
        REFUSED: "refused by the judge's provider",
        "failed": "set aside after judge errors",
        "unreadable": "unreadable",
        WAITING: "waiting for the judge or the budget",
        UNSAMPLED: "not sampled, with no verdict to represent them",
    }
)
_REASON_ALIASES = frozendict(
    {BACKLOG: WAITING, REPRESENTED_BACKLOG: WAITING, JUDGING_DISABLED: UNSAMPLED}
)


class UnknownSessions(Struct, frozen=True):
    """The unknown sessions of a period or segment. The field names are public JSON."""

    #: The number of sessions by reason, a key of UNKNOWN_REASON_DESCRIPTIONS. None is zero.
    reason_counts: dict[str, int] = field(default_factory=dict, name="reasons")
    #: Their proportion of the sessions, by sampling weight.
    share: float = 0.0

    @property
    def session_count(self) -> int:
        return sum(self.reason_counts.values())


class UnknownWeights(Struct, frozen=True):
    """The weights by which the unknown sessions of a tally widen its intervals."""

    sessions: UnknownSessions = UnknownSessions()
    total_sums: WeightSums = ZERO_WEIGHT_SUMS
    sums_by_handoff: Mapping[str, WeightSums] = frozendict()


def compute_unknown_weights(tally: Tally) -> UnknownWeights:
    """Weigh the unknown sessions of `tally`, separately for each sampling probability p.

    A sampled session without a verdict has weight 1/p. If no session with probability p has a
    verdict, as after the budget is spent, all sessions with p are unknown and have weight 1.
    Unsampled sessions are omitted if the tally has no sampled session at all.
    """
    judged_weight = 0.0
    judged_probabilities = set()
    no_verdict_counts = []
    for (measure, value, probability, version), count in tally.items():
        if measure == JUDGED_MEASURE and count > 0:
            judged_weight += count / probability
            judged_probabilities.add(probability)
        elif measure == NO_VERDICT_MEASURE and count > 0:
            no_verdict_counts.append((str(value), probability, version, count))
    if not no_verdict_counts:
        return UnknownWeights()

    has_sample = judged_weight or any(
        reason not in (UNSAMPLED, JUDGING_DISABLED, "unreadable")
        for reason, _, _, _ in no_verdict_counts
    )
    counts: Counter[str] = Counter()
    total_sums = ZERO_WEIGHT_SUMS
    sums_by_handoff: dict[str, WeightSums] = {}
    omitted_count = 0
    for reason, probability, handoff, count in no_verdict_counts:
        has_verdicts = probability in judged_probabilities
        if has_verdicts and reason in (UNSAMPLED, REPRESENTED_BACKLOG):
            continue
        if reason in (UNSAMPLED, JUDGING_DISABLED) and not has_sample:
            omitted_count += count
            continue
        counts[_REASON_ALIASES.get(reason, reason)] += count
        weight = 1 / probability if has_verdicts else 1.0
        sums = (count, count * weight, count * weight * weight)
        total_sums = add_weight_sums(total_sums, sums)
        sums_by_handoff[handoff] = add_weight_sums(
            sums_by_handoff.get(handoff, ZERO_WEIGHT_SUMS), sums
        )
    _, unknown_weight, _ = total_sums
    sessions = UnknownSessions(
        {reason: counts[reason] for reason in UNKNOWN_REASON_DESCRIPTIONS if counts[reason]},
        unknown_weight and unknown_weight / (unknown_weight + judged_weight + omitted_count),
    )
    return UnknownWeights(sessions, total_sums, sums_by_handoff)


def describe_unknown_sessions(unknown: UnknownSessions) -> str:
    """Return one line with the number, share and reasons of `unknown`, or "" if it is empty."""
    if not unknown.reason_counts:
        return ""
    reasons = "; ".join(
        f"{count:,} {UNKNOWN_REASON_DESCRIPTIONS[reason]}"
        for reason, count in unknown.reason_counts.items()
    )
    noun = "session" if unknown.session_count == 1 else "sessions"
    return f"Unknown outcome: {unknown.session_count:,} {noun} ({unknown.share:.1%}): {reasons}."
