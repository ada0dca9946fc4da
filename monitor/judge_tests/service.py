"""The use case behind `monitor judges test`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monitor.config.settings import Settings
from monitor.domain.errors import MonitorError
from monitor.judge_tests.grading import grade_suite
from monitor.judge_tests.results import JudgeTestReport
from monitor.judge_tests.runner import JudgeTestRunner
from monitor.judge_tests.suites import LabelledConversation, plan_judge_tests
from monitor.judge_tests.versions import JudgeRepository
lazy from monitor.calibration.review import iter_labelled_conversations
lazy from monitor.context import AppContext


async def run_judge_tests(
    settings: Settings,
    paths: Sequence[Path] = (),
    *,
    project: str | None = None,
    against: str | None = None,
    use_console_labels: bool = False,
    skip_cache: bool = False,
    on_progress: Callable[[int, int], object] = lambda judged_count, total_count: None,
    on_status: Callable[[str], object] = lambda message: None,
    on_warning: Callable[[str], object] = lambda message: None,
) -> JudgeTestReport:
    """Judge labelled conversations, and grade the verdicts against the labels.

    `plan_judge_tests` describes `paths`, `project` and `against`. `on_status` receives a notice
    before a model is downloaded, and `on_warning` an error from writing the verdict cache.
    Raises `MonitorError` if there is nothing to test, or if the judge cannot be called.
    """
    console_conversations = None
    if use_console_labels:
        project, console_conversations = _load_console_conversations(settings, project)
    repository = JudgeRepository.from_working_tree(settings)
    suites = plan_judge_tests(repository, paths, project, console_conversations, against)
    runner = JudgeTestRunner(on_progress=on_progress, on_status=on_status)
    await runner.collect_verdicts(suites, skip_cache=skip_cache)
    if runner.cache_error:
        on_warning(runner.cache_error)
    results = [grade_suite(suite, runner) for suite in suites]
    return JudgeTestReport(
        passed=all(result.passed for result in results),
        judged_count=runner.judged_count,
        cached_count=runner.cached_count,
        total_usage=runner.total_usage,
        results=results,
    )


def _load_console_conversations(
    settings: Settings, project_name: str | None
) -> tuple[str, list[LabelledConversation]]:
    """Return the name of the selected or only project, and its labelled conversations."""
    with AppContext.from_settings(settings) as context:
        projects = context.list_projects(project_name)
        if len(projects) != 1:
            names = ", ".join(project.name for project in projects) or "none"
            raise MonitorError(
                f"--labels requires one --project. Projects in {context.db}: {names}."
            )
        return projects[0].name, list(iter_labelled_conversations(context, projects[0]))
