"""Validation of settings, judges and their tests, with no network, API key or database."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from monitor.config.loader import SettingsLoader
from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError, load_yaml
from monitor.domain.errors import MonitorError
from monitor.domain.judge import Judge, JudgeFile
from monitor.judge_tests.suites import load_declared_suite
from monitor.judge_tests.versions import JudgeRepository
from monitor.judges.loader import DEFAULT_JUDGES_DIRECTORY, list_eval_judge_paths
from monitor.stats.metrics import find_floor_error
lazy from monitor.judge_deploy.deployer import load_desired_state


@dataclass
class ValidationReport:
    #: Each reads `file:line: cause; fix`.
    errors: list[str] = field(default_factory=list)
    #: Warnings about input that is valid but may be unintended.
    notes: list[str] = field(default_factory=list)
    judge_count: int = 0
    conversation_count: int = 0

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Catch a `MonitorError` from the block, and add it to `errors`."""
        try:
            yield
        except InvalidFileError as error:
            self.errors += error.errors
        except MonitorError as error:
            self.errors.append(str(error))


def validate_repository() -> ValidationReport:
    """Validate the working directory. The judges are checked even if the settings are invalid."""
    report = ValidationReport()
    settings_loader = None
    settings = Settings.model_construct()
    with report.collect_errors():
        settings_loader = SettingsLoader()
        judges_directory = settings_loader.get_raw_value("judges_dir")
        if isinstance(judges_directory, str):
            # Stays in effect if another setting is invalid.
            settings = Settings.model_construct(judges_dir=Path(judges_directory))
        settings = settings_loader.load_settings(Settings)
    has_valid_settings = not report.errors
    with report.collect_errors():
        repository = JudgeRepository.from_working_tree(settings)
        _validate_declared_suites(repository, report)
        if settings_loader and has_valid_settings:
            report.errors += _find_floor_errors(repository, settings_loader)
            _validate_hosted_rules(repository)
    for path in list_eval_judge_paths(settings.judges_dir or DEFAULT_JUDGES_DIRECTORY):
        with report.collect_errors():
            load_yaml(path, JudgeFile)
    report.errors = list(dict.fromkeys(report.errors))
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _validate_declared_suites(repository: JudgeRepository, report: ValidationReport) -> None:
    for document in repository.documents:
        cases = load_declared_suite(repository, document).cases
        report.judge_count += 1
        report.conversation_count += len(cases)
        report.errors += cases.errors
        for label in cases.unknown_labels.values():
            if label.closest_match:
                report.errors.append(str(label))
            else:
                report.notes.append(str(label))
        tests = document.content.tests
        if tests.thresholds and not tests.files:
            report.notes.append(
                f"{document.get_location('tests', 'thresholds')}: without `files`, the thresholds "
                "apply only to conversations passed to `monitor judges test`"
            )


def _validate_hosted_rules(repository: JudgeRepository) -> None:
    """Raise `MonitorError` for a rule that a deploy would reject."""
    # Conditional, because importing the deployer loads the LangSmith SDK, which is slow.
    if any(file.rule.runner == "langsmith" for file in repository.files):
        load_desired_state(repository.settings)


def _find_floor_errors(
    repository: JudgeRepository, settings_loader: SettingsLoader
) -> Iterator[str]:
    settings = repository.settings
    for project in dict.fromkeys([*(settings.monitored_projects or [""]), *settings.project]):
        floors = settings.get_project_config(project).floors
        if not floors:
            continue
        overrides = settings.project.get(project)
        has_project_floors = overrides is not None and "floors" in overrides.model_fields_set
        table_path = ("project", project) if has_project_floors else ()
        # If no project is configured here, as in CI, a top-level floor may refer to any judge.
        files = repository.select_judge_files(project) if project else repository.files
        judge = Judge.from_files(files, settings.judge_model)
        for name, floor in floors.items():
            error = find_floor_error(
                name, floor, judge.signals, is_local_judge=settings.is_local_judge
            )
            if error:
                yield f"{settings_loader.get_location(*table_path, 'floors', name)}: {error}"
