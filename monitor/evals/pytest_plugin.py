"""Pytest plugin: `pytest suite.yaml` makes each case a test, and runs the cases concurrently.

Pytest loads this module wherever the package is installed, so the other imports are lazy.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import override
lazy import asyncio

import pytest

lazy from monitor.config.settings import load_settings
lazy from monitor.domain.errors import MonitorError
lazy from monitor.evals.ci_reports import format_case_failure
lazy from monitor.evals.core.results import CaseResult
lazy from monitor.evals.planner import plan_suite
lazy from monitor.evals.runner import EvalRunner

_SUITES_INI_OPTION = "monitor_suites"
_SUITE_SUFFIXES = (".yaml", ".yml", ".json")

#: A case's result, or the message of the error that stopped the run before the case finished.
type _CaseOutcome = CaseResult | str


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        _SUITES_INI_OPTION, "Glob patterns of eval suites to collect automatically.", type="args"
    )
    parser.addoption(
        "--checks-only", action="store_true", help="Run eval suites without their judges."
    )


def pytest_collect_file(parent: pytest.Collector, file_path: Path) -> SuiteFile | None:
    """Collect a suite only if it is configured or on the command line, since runs cost money."""
    if file_path.suffix.lower() not in _SUITE_SUFFIXES:
        return None
    is_configured = any(map(file_path.match, parent.config.getini(_SUITES_INI_OPTION)))
    if is_configured or (parent.session.isinitpath(file_path) and _has_target_key(file_path)):
        return SuiteFile.from_parent(parent, path=file_path)
    return None


def _has_target_key(path: Path) -> bool:
    return re.search(rb'\btarget"?\s*:', path.read_bytes()) is not None


class SuiteFile(pytest.File):
    """Collects a suite's cases, and runs all selected ones when the first result is requested."""

    @override
    def collect(self) -> Iterator[CaseTest]:
        checks_only = self.config.getoption("--checks-only")
        try:
            self._settings = load_settings()
            self._plan = asyncio.run(plan_suite(self.path, self._settings, checks_only=checks_only))
        except MonitorError as error:
            raise self.CollectError(str(error)) from None
        for planned_case in self._plan.cases:
            yield CaseTest.from_parent(self, name=planned_case.id)

    def get_case_outcome(self, case_id: str) -> _CaseOutcome:
        """Return the outcome of a case, running it first if necessary."""
        # An xdist worker does not know its tests in advance, so it runs one case at a time.
        if hasattr(self.config, "workerinput"):
            return self._run_cases({case_id})[case_id]
        return self._selected_case_outcomes[case_id]

    @cached_property
    def _selected_case_outcomes(self) -> dict[str, _CaseOutcome]:
        return self._run_cases({item.name for item in self.session.items if item.parent is self})

    def _run_cases(self, case_ids: set[str]) -> dict[str, _CaseOutcome]:
        plan = self._plan.select_cases(case_ids)
        runner = EvalRunner(plan, self._settings)
        error_message = ""
        try:
            asyncio.run(runner.run_trials())
        except (MonitorError, pytest.fail.Exception) as error:  # pytest-timeout raises the latter.
            error_message = str(error)
        outcomes: dict[str, _CaseOutcome] = dict.fromkeys(case_ids, error_message)
        if run := runner.result:
            outcomes |= {case.id: case for case in run.cases if case.status != "unfinished"}
        return outcomes


class CaseTest(pytest.Item):
    """The test for one case."""

    @override
    def setup(self) -> None:
        """Fail if the case could not be graded. Pytest reports a failure in setup as an error."""
        assert isinstance(self.parent, SuiteFile)
        outcome = self.parent.get_case_outcome(self.name)
        if isinstance(outcome, str):
            pytest.fail(outcome, pytrace=False)
        if outcome.status == "error":
            pytest.fail(outcome.worst_trial.error, pytrace=False)
        self._result = outcome

    @override
    def runtest(self) -> None:
        if self._result.status == "failed":
            pytest.fail(format_case_failure(self._result), pytrace=False)

    @override
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
