"""Results of an eval run.

The field names of `CheckResult`, `Trial` and `Experiment` are also stored keys, column names and
export fields, so renaming one changes a format.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from monitor.domain.conversation import Message
from monitor.domain.verdict import Usage
from monitor.transcripts.redaction import Redactor, redact_messages

#: `error` means that the judge or the simulated user failed. It is no evidence about the agent.
type TrialStatus = Literal["passed", "failed", "error"]
#: `unfinished` means that every finished trial passed, but the run stopped before the others.
type CaseStatus = TrialStatus | Literal["unfinished"]

_STATUSES_WORST_FIRST: tuple[TrialStatus, ...] = ("failed", "error", "passed")
_MAX_REASON_LENGTH = 400


class CheckResult(Struct, frozen=True):
    """The result of one deterministic check, criterion or judge signal."""

    key: str
    text: str
    #: None for a signal value that is ignored, or a signal that has no good value.
    passed: bool | None
    reason: str = ""
    #: The name of the solution path that it belongs to. Empty if it applies to all paths.
    path: str = ""

    def is_on_path(self, path: str) -> bool:
        """Return whether this result counts towards the score of the solution path `path`."""
        return self.path in ("", path)


class Trial(Struct, frozen=True, kw_only=True):
    """One execution of one case."""

    case: str
    repeat: int = 1
    #: A hash of the case's inputs and expectations.
    case_version: str = ""
    judge_version: str = ""
    status: TrialStatus
    score: float | None = None
    #: The name of the solution path with the highest score.
    path: str = ""
    findings: tuple[CheckResult, ...] = ()
    error: str = ""
    #: Describes what was truncated, if the transcript was too long for the judge.
    shortened: str = ""
    messages: tuple[Message, ...] = ()
    started_at: float = 0.0
    #: The duration of the conversation, excluding grading.
    seconds: float = 0.0
    usage: Usage = Usage()

    @property
    def failure_reasons(self) -> list[str]:
        """The error, or one line for each failed check. Empty if the trial passed."""
        if self.error:
            return [self.error]
        reasons = [
            f"{finding.text}: {finding.reason}" if finding.reason else finding.text
            for finding in self.findings
            if finding.passed is False and finding.is_on_path(self.path)
        ]
        if reasons and self.shortened:
            reasons.append(f"Truncated for the judge: {self.shortened}")
        return reasons

    def redact_text(self, redactor: Redactor) -> Trial:
        """Return a copy with redacted findings, messages and error."""
        findings = tuple(
            copy.replace(
                finding,
                text=redactor(finding.text),
                reason=redactor.redact_and_truncate(finding.reason, _MAX_REASON_LENGTH),
            )
            for finding in self.findings
        )
        messages = tuple(redact_messages(self.messages, redactor))
        return copy.replace(self, findings=findings, messages=messages, error=redactor(self.error))


class Experiment(Struct, frozen=True, kw_only=True):
    """The metadata of one run of a suite."""

    id: int = 0
    suite: str
    label: str = ""
    commit: str = ""
    branch: str = ""
    #: Whether tracked files differed from `commit`.
    dirty: bool = False
    judge_model: str = ""
    #: Whether only a subset of the suite's cases was selected.
    partial: bool = False
    #: The number of selected cases.
    cases: int
    #: The number of trials for each case.
    repeats: int
    started_at: float
    #: None if the run is in progress or was interrupted.
    ended_at: float | None = None

    @property
    def title(self) -> str:
        """The id, label and commit, such as `run 3 (main, 1a2b3c4d)`."""
        details = [self.label] if self.label else []
        if self.commit:
            details.append(f"{self.commit[:8]} with changes" if self.dirty else self.commit[:8])
        return f"run {self.id} ({', '.join(details)})" if details else f"run {self.id}"

    @property
    def sort_key(self) -> tuple[float, int]:
        """Orders runs from older to newer."""
        return self.started_at, self.id


class CaseResult(Struct, frozen=True):
    """All trials of one case. The case passes only if all of them pass."""

    id: str
    trials: list[Trial]
    #: The number of planned trials. An unfinished run may have fewer `trials`.
    repeat_count: int

    @property
    def graded_count(self) -> int:
        return sum(trial.status != "error" for trial in self.trials)

    @property
    def pass_count(self) -> int:
        return sum(trial.status == "passed" for trial in self.trials)

    @property
    def worst_trial(self) -> Trial:
        return min(self.trials, key=lambda trial: _STATUSES_WORST_FIRST.index(trial.status))

    @property
    def status(self) -> CaseStatus:
        status = self.worst_trial.status
        is_unfinished = status == "passed" and len(self.trials) < self.repeat_count
        return "unfinished" if is_unfinished else status

    @property
    def score(self) -> float | None:
        return compute_optional_mean(trial.score for trial in self.trials)


class EvalRun(Struct, frozen=True):
    """An experiment and its finished trials."""

    experiment: Experiment
    trials: Sequence[Trial]

    @property
    def cases(self) -> list[CaseResult]:
        trials_by_case: dict[str, list[Trial]] = {}
        for trial in self.trials:
            trials_by_case.setdefault(trial.case, []).append(trial)
        return [
            CaseResult(case_id, trials, self.experiment.repeats)
            for case_id, trials in trials_by_case.items()
        ]

    @property
    def status_counts(self) -> Counter[CaseStatus]:
        """The number of cases with each status."""
        return Counter(case.status for case in self.cases)

    @property
    def missing_trial_count(self) -> int:
        return self.experiment.cases * self.experiment.repeats - len(self.trials)

    @property
    def has_passed(self) -> bool:
        if self.missing_trial_count:
            return False
        return all(trial.status == "passed" for trial in self.trials)

    @property
    def score(self) -> float | None:
        return compute_optional_mean(case.score for case in self.cases)

    @property
    def usage(self) -> Usage:
        return sum((trial.usage for trial in self.trials), Usage())


def compute_optional_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    numbers = [value for value in values if value is not None]
    return fmean(numbers) if numbers else None
