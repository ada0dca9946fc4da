"""Selection of the judge files that are combined into one call for a project."""

from collections.abc import Sequence

from monitor.domain.judge import JudgeFile


def select_judge_files(files: Sequence[JudgeFile], project: str) -> list[JudgeFile]:
    """Return the `files` that the daemon runs for `project`, except shadows."""
    return [file for file in files if file.rule.should_run_in_daemon(project) and not file.shadow]


def select_shadow_judge_files(
    files: Sequence[JudgeFile], project: str
) -> tuple[list[JudgeFile], float]:
    """Return the files of the call with every shadow applied, and the shadow sample rate.

    Returns `([], 0.0)` if `project` has no shadow. A shadow takes the position of the judge that
    it replaces, so that its version hash does not change when it is promoted.
    """
    shadows = [
        (file, file.shadow)
        for file in files
        if file.shadow and file.rule.should_run_in_daemon(project)
    ]
    if not shadows:
        return [], 0.0
    replacements = {config.replaces: file for file, config in shadows}
    call_files = [replacements.get(file.name, file) for file in select_judge_files(files, project)]
    added_files = [file for file, _ in shadows if file not in call_files]
    return call_files + added_files, max(config.share for _, config in shadows)
