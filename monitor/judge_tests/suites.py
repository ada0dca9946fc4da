"""Planning of judge tests: which versions run on which conversations. No judge is called."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monitor.config.yaml_loader import InvalidFileError, YamlDocument, load_document, load_yaml
from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError
from monitor.domain.judge import JudgeFile
from monitor.judge_tests.cases import JudgeTestCaseSet, build_measures
from monitor.judge_tests.versions import (
    JudgeRepository,
    JudgeVersion,
    is_version_of,
    substitute_judge_file,
)
from monitor.judges.loader import JUDGE_FILE_SUFFIXES, OVERRIDABLE_SIGNAL_NAMES
from monitor.paths import PROMPTS_DIRECTORY

_MAX_ERRORS_PER_EMPTY_SUITE = 10

#: A conversation labelled in the console: its id, its redacted messages and its labels.
type LabelledConversation = tuple[str, Sequence[Message], Mapping[str, object]]


@dataclass
class JudgeTestSuite:
    """One judge version, its test cases, and optionally a baseline version to compare with."""

    #: The files whose thresholds apply. The rest of `call_files` only share their model call.
    files_under_test: list[JudgeFile]
    project: str
    call_files: list[JudgeFile]
    version: JudgeVersion
    cases: JudgeTestCaseSet
    baseline: JudgeVersion | None = None

    @classmethod
    def from_judge_file(
        cls, repository: JudgeRepository, file: JudgeFile, project: str | None = None
    ) -> JudgeTestSuite:
        """Create a suite with no cases for `file`."""
        project = project or repository.get_default_project(file)
        call_files = repository.list_call_files(file, project)
        version = repository.build_judge_version(call_files, project)
        measures = build_measures(version.judge.answered_signals)
        cases = JudgeTestCaseSet(measures, build_measures(version.judge.signals).keys() - measures)
        return cls([file], project, call_files, version, cases)

    @property
    def name(self) -> str:
        return " + ".join(file.name for file in self.files_under_test)

    @property
    def thresholds(self) -> dict[str, float]:
        """The minimum accuracies, by signal name."""
        return {**file.tests.thresholds for file in self.files_under_test}

    @property
    def untested_signals(self) -> list[str]:
        """The signals that have a threshold and no label."""
        labelled_signals = self.cases.labelled_signals
        return [name for name in self.thresholds if name not in labelled_signals]


def plan_judge_tests(
    repository: JudgeRepository,
    paths: Sequence[Path] = (),
    project: str | None = None,
    console_conversations: Sequence[LabelledConversation] | None = None,
    against: str | None = None,
) -> list[JudgeTestSuite]:
    """Return the suites to run for `project`.

    `paths` are judge files and conversation files. Without judge files, the judges of `repository`
    are tested. Without conversations, each judge is tested on its `tests.files`. `against` is the
    baseline, as a git ref or a judge file. Raises `MonitorError` if a suite has no test case.
    """
    documents = [load_document(path, JudgeFile) for path in paths if _is_judge_path(path)]
    conversation_paths = [path for path in paths if not _is_judge_path(path)]
    for document in documents:
        if not _is_enabled_for_project(document.content, project):
            raise InvalidFileError(
                f"{document.get_location('rule')}: `rule.projects` does not include {project}; "
                "change --project"
            )
    if conversation_paths or console_conversations is not None:
        suites = _create_empty_suites(repository, documents, project)
        for suite in suites:
            for path in conversation_paths:
                suite.cases.load_file(path)
            for conversation_id, messages, labels in console_conversations or ():
                suite.cases.add_conversation(conversation_id, "the console", messages, labels)
    else:
        documents = documents or [
            document
            for document in repository.documents
            if document.content.tests.files and _is_enabled_for_project(document.content, project)
        ]
        suites = [load_declared_suite(repository, document, project) for document in documents]
    _require_cases(suites)
    if against is not None and _is_judge_path(Path(against)):
        _add_file_baselines(suites, repository, Path(against))
    elif against is not None:
        _add_git_baselines(suites, JudgeRepository.from_git_ref(against, repository.settings))
    return suites


def load_declared_suite(
    repository: JudgeRepository, document: YamlDocument[JudgeFile], project: str | None = None
) -> JudgeTestSuite:
    """Load the suite that the `tests` key of `document` declares.

    An unreadable file, or a threshold with no label, is recorded in the suite's `cases.errors`.
    """
    suite = JudgeTestSuite.from_judge_file(repository, document.content, project)
    errors = suite.cases.errors
    if document.path.parent == PROMPTS_DIRECTORY:
        # The shipped labels do not describe a team's own signal of the same name.
        suite.cases.ignored_labels |= OVERRIDABLE_SIGNAL_NAMES - document.content.signals.keys()
    for index, file_name in enumerate(document.content.tests.files):
        try:
            suite.cases.load_file(document.path.parent / file_name)
        except MonitorError as error:
            errors.append(f"{document.get_location('tests', 'files', index)}: {error}")
    if suite.cases:
        for name in suite.untested_signals:
            if name in suite.cases.ignored_labels:
                continue
            errors.append(
                f"{document.get_location('tests', 'thresholds', name)}: no conversation has a "
                f"label for `{name}`; add labels, or remove the threshold"
            )
    elif document.content.tests.files and not errors:
        errors.append(
            f"{document.get_location('tests', 'files')}: {_format_no_labels_error(suite)}"
        )
    return suite


def _is_judge_path(path: Path) -> bool:
    return path.suffix.lower() in JUDGE_FILE_SUFFIXES


def _is_enabled_for_project(file: JudgeFile, project: str | None) -> bool:
    return not project or not file.rule.projects or project in file.rule.projects


def _create_empty_suites(
    repository: JudgeRepository, documents: Sequence[YamlDocument[JudgeFile]], project: str | None
) -> list[JudgeTestSuite]:
    """Create one suite per model call for `documents`, or else for the judges of `project`."""
    if documents:
        files = [document.content for document in documents]
    else:
        project = project or repository.get_default_project()
        files = repository.select_judge_files(project)
    return _merge_suites(
        JudgeTestSuite.from_judge_file(repository, file, project) for file in files
    )


def _merge_suites(suites: Iterable[JudgeTestSuite]) -> list[JudgeTestSuite]:
    suites_by_version: dict[str, JudgeTestSuite] = {}
    for suite in suites:
        first_suite = suites_by_version.setdefault(suite.version.judge.version, suite)
        if first_suite is not suite:
            first_suite.files_under_test += suite.files_under_test
    return list(suites_by_version.values())


def _format_no_labels_error(suite: JudgeTestSuite) -> str:
    names = ", ".join(suite.cases.measures)
    return f'no conversation has a usable label; add "labels" with any of the keys {names}'


def _require_cases(suites: Sequence[JudgeTestSuite]) -> None:
    if not suites:
        raise MonitorError(
            "There is nothing to test. Pass a file of labelled conversations, or list one under "
            "`tests.files` in a judge file. Pass --project for a judge that runs only in some "
            "projects."
        )
    errors = [*_explain_empty_suite(suite) for suite in suites if not suite.cases]
    if errors:
        raise MonitorError("\n".join(dict.fromkeys(errors)))


def _explain_empty_suite(suite: JudgeTestSuite) -> Iterator[str]:
    if suite.cases.unlabelled_count:
        yield f"For {suite.name}, {_format_no_labels_error(suite)}."
    else:
        yield (
            f"There are no labelled conversations to test {suite.name} on. "
            "Pass a file of them, or list one under `tests.files`."
        )
    yield from suite.cases.errors[:_MAX_ERRORS_PER_EMPTY_SUITE]
    yield from map(str, suite.cases.unknown_labels.values())


def _add_file_baselines(
    suites: Sequence[JudgeTestSuite], repository: JudgeRepository, baseline_path: Path
) -> None:
    baseline_file = load_yaml(baseline_path, JudgeFile)
    for suite in suites:
        if any(is_version_of(file, baseline_file) for file in suite.call_files):
            call_files = substitute_judge_file(suite.call_files, baseline_file)
            suite.baseline = repository.build_judge_version(call_files, suite.project)
    if not any(suite.baseline for suite in suites):
        raise MonitorError(
            f"{baseline_path} shares no name or signal with the judges under test. "
            "Set --against to another version of one of them."
        )


def _add_git_baselines(suites: Sequence[JudgeTestSuite], baseline: JudgeRepository) -> None:
    baseline_files = {file.name: file for file in baseline.files}
    for suite in suites:
        if baseline_file := baseline_files.get(suite.files_under_test[0].name):
            call_files = baseline.list_call_files(baseline_file, suite.project)
        else:
            call_files = baseline.select_judge_files(suite.project)
        # A judge that was added after the ref has no baseline.
        baseline_signals = {*file.signals for file in call_files}
        if baseline_signals & suite.cases.labelled_signals:
            suite.baseline = baseline.build_judge_version(call_files, suite.project)
