"""The limitations of one comparison, as sentences."""

from collections.abc import Iterator

from monitor.comparisons.core.metrics import TallyComparison
from monitor.comparisons.loader import LoadedSides
from monitor.stats.metrics import CONTAINMENT, UNJUDGEABLE
from monitor.stats.unknown import describe_unknown_sessions

#: Limits on the fraction of the candidate that the adjusted difference omits. Above the first
#: there is a warning, and above the second the sides are not comparable.
UNMATCHED_SHARE_WARNING = 0.05
MAX_UNMATCHED_SHARE = 0.5
_REJUDGE_HINT = "Run `monitor rejudge` over both sides."


def find_incomparable_reason(loaded: LoadedSides, result: TallyComparison) -> str:
    """Return why a regression of the candidate could not be seen, or ""."""
    baseline_versions, candidate_versions = _list_judge_versions(loaded)
    if baseline_versions and candidate_versions and not baseline_versions & candidate_versions:
        return (
            f"Different judge versions scored the two sides ({_describe_versions(loaded)}), so "
            f"their verdicts are not compared. {_REJUDGE_HINT}"
        )
    if result.unmatched_share > MAX_UNMATCHED_SHARE:
        return _describe_unmatched_share(loaded, result)

    summaries = (result.baseline, result.candidate)
    is_judged = any(summary.judged_count or summary.unknown.share for summary in summaries)
    # Without a judge, containment is the only outcome.
    outcomes = [
        metric
        for name, metric in result.metrics.items()
        if name != UNJUDGEABLE and (name != CONTAINMENT) == is_judged
    ]
    if any(metric.adjusted.value is not None for metric in outcomes):
        return ""
    if any(metric.difference.value is not None for metric in outcomes):
        keys = " and ".join(loaded.adjusted_keys)
        return f"The two sides have no {keys} in common. Adjust for another key, or for `none`."
    return (
        "The outcome of most sessions of a side is unknown. "
        "Wait for the judge, or run `monitor doctor`."
    )


def list_warnings(loaded: LoadedSides, result: TallyComparison) -> Iterator[str]:
    """Yield each limitation that does not prevent the comparison."""
    baseline_versions, candidate_versions = _list_judge_versions(loaded)
    if baseline_versions & candidate_versions and len(baseline_versions | candidate_versions) > 1:
        yield (
            f"Several judge versions scored these sessions ({_describe_versions(loaded)}). The "
            "raw difference mixes them. The adjusted difference and the verdict compare only "
            f"verdicts of the same version. {_REJUDGE_HINT}"
        )
    yield from loaded.warnings
    if UNMATCHED_SHARE_WARNING < result.unmatched_share <= MAX_UNMATCHED_SHARE:
        yield _describe_unmatched_share(loaded, result)
    baseline, candidate = loaded.selectors
    if baseline.can_overlap(candidate):
        yield "A session can be on both sides, which moves each difference towards zero."
    for name, summary in (("Baseline", result.baseline), ("Candidate", result.candidate)):
        if description := describe_unknown_sessions(summary.unknown):
            yield f"{name}: {description} The intervals allow for any outcome of these."


def _list_judge_versions(loaded: LoadedSides) -> tuple[set[str], set[str]]:
    return set(loaded.baseline.judge_versions), set(loaded.candidate.judge_versions)


def _describe_versions(loaded: LoadedSides) -> str:
    baseline, candidate = (", ".join(sorted(side)) for side in _list_judge_versions(loaded))
    return f"baseline: {baseline}; candidate: {candidate}"


def _describe_unmatched_share(loaded: LoadedSides, result: TallyComparison) -> str:
    baseline_versions, candidate_versions = _list_judge_versions(loaded)
    keys = loaded.adjusted_keys
    if len(baseline_versions | candidate_versions) > 1:
        keys.append("judge version")
    return (
        f"The adjusted difference omits {result.unmatched_share:.0%} of the candidate, because "
        f"the baseline has no session with the same {' and '.join(keys)}."
    )
