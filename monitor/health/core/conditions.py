"""The kinds of health condition. docs/reference/alerts.md defines each one."""

from typing import Literal

from msgspec import Struct

type Severity = Literal["critical", "warning"]
type ConditionKind = Literal[
    "clock_ahead",
    "source_stalled",
    "thread_ids_lost",
    "traffic_stopped",
    "traffic_collapsed",
    "all_excluded",
    "agent_failing",
    "verdicts_stopped",
    "judge_failing",
    "budget_spent",
    "judge_behind",
    "unknown_share",
    "handoffs_missed",
    "thread_ids_missing",
    "traffic_low",
]

#: In display order. A critical condition pages.
SEVERITY_BY_KIND: frozendict[ConditionKind, Severity] = frozendict(
    {
        "clock_ahead": "critical",
        "source_stalled": "critical",
        "thread_ids_lost": "critical",
        "traffic_stopped": "critical",
        "traffic_collapsed": "critical",
        "all_excluded": "critical",
        "agent_failing": "critical",
        "verdicts_stopped": "critical",
        "judge_failing": "warning",
        "budget_spent": "warning",
        "judge_behind": "warning",
        "unknown_share": "warning",
        "handoffs_missed": "warning",
        "thread_ids_missing": "warning",
        "traffic_low": "warning",
    }
)

LABEL_BY_KIND: frozendict[ConditionKind, str] = frozendict(
    {
        "clock_ahead": "Clock mismatch",
        "source_stalled": "Source not read",
        "thread_ids_lost": "Thread ids lost",
        "traffic_stopped": "Traffic stopped",
        "traffic_collapsed": "Traffic collapsed",
        "all_excluded": "All sessions excluded",
        "agent_failing": "Agent failing",
        "verdicts_stopped": "No verdicts",
        "judge_failing": "Judge failing",
        "budget_spent": "Budget spent",
        "judge_behind": "Judge behind",
        "unknown_share": "Many outcomes unknown",
        "handoffs_missed": "Hand-off rules incomplete",
        "thread_ids_missing": "Thread ids missing",
        "traffic_low": "Traffic low",
    }
)


class HealthCondition(Struct, frozen=True):
    """One reason that a project's figures are incomplete or stale."""

    kind: ConditionKind
    severity: Severity
    started_at: float
    #: One line with the cause and the fix. It has no conversation text and no thread id.
    message: str
    #: The names concerned: tools for `handoffs_missed`, and the error type for `judge_failing`.
    subjects: tuple[str, ...] = ()


def build_condition(
    kind: ConditionKind, started_at: float, message: str, subjects: tuple[str, ...] = ()
) -> HealthCondition:
    """Return a condition with the severity of `kind`."""
    return HealthCondition(kind, SEVERITY_BY_KIND[kind], started_at, message, subjects)
