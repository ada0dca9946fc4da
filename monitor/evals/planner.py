"""Validation of a suite and selection of its cases, before any agent or model is called."""

import copy
from collections.abc import Container, Sequence
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path

from msgspec import Struct

from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError, YamlDocument
from monitor.domain.errors import MonitorError
from monitor.domain.judge import JudgeFile
from monitor.evals.case_loader import (
    LocatedCase,
    assign_case_ids,
    find_duplicate_ids,
    load_suite_cases,
)
from monitor.evals.core.checklist import Checklist
from monitor.evals.core.suite import EvalCase, EvalSuite, Expectations
from monitor.evals.suite_files import load_suite
from monitor.formatting import find_similar_names
from monitor.judges.loader import MAX_SIGNALS, OVERRIDABLE_SIGNAL_NAMES
from monitor.judges.lookup import JudgeLookup

MAX_TRIALS = 100_000
#: The judge that compares a reply with the case's `reference`.
_REFERENCE_JUDGE_NAME = "correctness"
_MAX_REPORTED_ERRORS = 20
_VERSION_LENGTH = 12


class PlannedCase(Struct, frozen=True):
    """A validated case, with its resolved id and judges."""

    id: str
    case: EvalCase
    checklist: Checklist
    #: A hash of the case's inputs and expectations, including those that the suite adds.
    version: str


class EvalPlan(Struct, frozen=True):
    """The cases to run, and the options to run them with."""

    document: YamlDocument[EvalSuite]
    cases: Sequence[PlannedCase]
    repeat_count: int
    concurrency: int
    #: Whether `cases` is a subset of the suite's cases.
    is_partial: bool = False

    def select_cases(self, case_ids: Container[str]) -> EvalPlan:
        """Return a plan with only the cases in `case_ids`."""
        cases = [planned_case for planned_case in self.cases if planned_case.id in case_ids]
        is_partial = self.is_partial or len(cases) < len(self.cases)
        return copy.replace(self, cases=cases, is_partial=is_partial)

    @property
    def suite(self) -> EvalSuite:
        return self.document.content

    @property
    def name(self) -> str:
        """The suite's `name`, else the file stem, or the directory's name for `suite.yaml`."""
        path = self.document.path.resolve()
        return self.suite.name or (path.parent.name if path.stem == "suite" else path.stem)

    @property
    def trial_count(self) -> int:
        return len(self.cases) * self.repeat_count

    @property
    def is_model_required(self) -> bool:
        return any(planned_case.checklist or planned_case.case.user for planned_case in self.cases)


async def plan_suite(
    path: Path,
    settings: Settings,
    *,
    case_patterns: Sequence[str] = (),
    repeat_count: int | None = None,
    concurrency: int | None = None,
    checks_only: bool = False,
) -> EvalPlan:
    """Load and validate the suite at `path`. Raise MonitorError if it or an option is invalid.

    `case_patterns` selects cases by id or glob pattern. `repeat_count` and `concurrency` override
    the suite's values. `checks_only` removes criteria, judges and cases with a simulated user.
    """
    document = load_suite(path)
    suite = document.content
    judge_lookup = JudgeLookup(settings, path.parent)
    # Report an unknown judge of the suite once, at its line, instead of at each case.
    _load_judge_files(judge_lookup, suite.judges, document.get_location("judges"))
    cases = _plan_cases(suite, await load_suite_cases(document, settings), judge_lookup)
    if checks_only:
        cases = [
            copy.replace(planned_case, checklist=Checklist())
            for planned_case in cases
            if not planned_case.case.user
        ]
    if not cases:
        location = document.get_location("cases")
        raise InvalidFileError(f"{location}: the suite has no case to run; add one")

    plan = EvalPlan(
        document, cases, repeat_count or suite.repeats, concurrency or suite.concurrency
    )
    if case_patterns:
        case_ids = [planned_case.id for planned_case in cases]
        plan = plan.select_cases({*_match_case_ids(case_ids, pattern) for pattern in case_patterns})
    if plan.trial_count > MAX_TRIALS:
        raise MonitorError(
            f"The run has {plan.trial_count:,} trials, but the limit is {MAX_TRIALS:,}. "
            "Use fewer repeats."
        )
    return plan


def _plan_cases(
    suite: EvalSuite, located_cases: Sequence[LocatedCase], judge_lookup: JudgeLookup
) -> list[PlannedCase]:
    """Plan all cases. Raise InvalidFileError with the errors of all invalid cases."""
    suite_json = suite.model_dump_json(
        include={*Expectations.model_fields, "context"}, exclude_defaults=True
    )
    case_ids = assign_case_ids([located_case.case for located_case in located_cases])
    planned_cases = []
    errors = find_duplicate_ids(case_ids, located_cases)
    for case_id, located_case in zip(case_ids, located_cases, strict=True):
        case, location = located_case.case, located_case.location
        try:
            checklist = _build_checklist(suite, case, location, judge_lookup)
        except InvalidFileError as error:
            errors += error.errors
            continue
        version = _compute_case_version(suite_json, case)
        planned_cases.append(PlannedCase(case_id, case, checklist, version))
    if errors:
        unique_errors = list(dict.fromkeys(errors))
        raise InvalidFileError(*unique_errors[:_MAX_REPORTED_ERRORS])
    return planned_cases


def _compute_case_version(suite_json: str, case: EvalCase) -> str:
    case_json = case.model_dump_json(exclude={"id", "source"}, exclude_defaults=True)
    return sha256(f"{suite_json}{case_json}".encode()).hexdigest()[:_VERSION_LENGTH]


def _load_judge_files(
    judge_lookup: JudgeLookup, names: Sequence[str], location: str
) -> list[JudgeFile]:
    """Load each judge once, even if `names` contains both its name and its file stem."""
    judge_files = (judge_lookup.load_judge_file(name, location) for name in names)
    return list({id(judge_file): judge_file for judge_file in judge_files}.values())


def _build_checklist(
    suite: EvalSuite, case: EvalCase, location: str, judge_lookup: JudgeLookup
) -> Checklist:
    judge_names = [name.lower() for name in (*case.judges, *suite.judges)]
    if case.reference:
        judge_names.insert(0, _REFERENCE_JUDGE_NAME)
    judge_files = _apply_overrides(_load_judge_files(judge_lookup, judge_names, location))
    names_and_aliases = {*judge_names, *(judge_file.name for judge_file in judge_files)}
    if _REFERENCE_JUDGE_NAME in names_and_aliases and not case.reference:
        raise InvalidFileError(
            f"{location}: the judge `{_REFERENCE_JUDGE_NAME}` requires a reference answer; "
            "add `reference`"
        )

    checklist = Checklist.from_case(suite, case, judge_files)
    signal_names = checklist.signal_names
    if len(signal_names) > MAX_SIGNALS:
        raise InvalidFileError(
            f"{location}: the case has {len(signal_names)} criteria and signals, but one call "
            f"allows at most {MAX_SIGNALS}; split the case"
        )
    for name in signal_names:
        if signal_names.count(name) > 1:
            raise InvalidFileError(
                f"{location}: two of the case's judges define the signal `{name}`; rename one"
            )
    return checklist


def _apply_overrides(judge_files: Sequence[JudgeFile]) -> list[JudgeFile]:
    """Remove from `support` the overridable signals that another of `judge_files` defines."""
    overridden_names = OVERRIDABLE_SIGNAL_NAMES & {
        *judge_file.signals for judge_file in judge_files if judge_file.name != "support"
    }
    results = []
    for judge_file in judge_files:
        if judge_file.name == "support":
            signals = judge_file.signals.items()
            retained = {name: signal for name, signal in signals if name not in overridden_names}
            judge_file = judge_file.model_copy(update={"signals": retained})
        results.append(judge_file)
    return results


def _match_case_ids(case_ids: Sequence[str], pattern: str) -> list[str]:
    """Return the `case_ids` that equal or match `pattern`. Raise MonitorError if there are none."""
    matching_ids = [
        case_id for case_id in case_ids if case_id == pattern or fnmatchcase(case_id, pattern)
    ]
    if not matching_ids:
        similar_ids = ", ".join(find_similar_names(pattern, case_ids, cutoff=0))
        raise MonitorError(f"No case id matches {pattern!r}. Most similar ids: {similar_ids}.")
    return matching_ids
