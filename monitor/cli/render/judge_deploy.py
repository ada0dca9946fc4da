"""Terminal output of `monitor judges deploy`."""

from collections.abc import Sequence
from typing import assert_never

from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
from monitor.formatting import format_count
from monitor.judge_deploy.core.changes import DeployChange
from monitor.judge_deploy.core.plan import DeployPlan
from monitor.judge_deploy.deployer import DesiredState
from monitor.judge_deploy.service import DeployResult

_STYLES_BY_ACTION = frozendict(create="green", update="yellow", delete="red")


def print_deploy_plan(desired_state: DesiredState, plan: DeployPlan, judge_model: str) -> None:
    """Print the number of judges, the changes of each phase, and the plan's notes."""
    summary = f"{desired_state.owner.id}: {format_count(len(desired_state.judges), 'judge')}"
    hosted_count = sum(bool(judge.projects) for judge in desired_state.judges)
    if hosted_count:
        summary += f", of which LangSmith runs {hosted_count} with {judge_model}"
    stdout_console.print(render_plain_text(f"{summary}."))
    _print_changes("1. Push prompts", plan.push_changes)
    _print_changes("2. Create or update rules", plan.attach_changes)
    _print_changes("3. Prune", plan.prune_changes)
    for note in plan.notes:
        stdout_console.print(render_plain_text(f"Note: {note}", "yellow"))


def print_deploy_result(result: DeployResult) -> None:
    planned_changes = format_count(len(result.plan.changes), "change")
    match result.status:
        case "unchanged":
            stdout_console.print("Nothing to change.")
        case "dry_run":
            stdout_console.print(f"{planned_changes} to make. This was a dry run.")
        case "failed":
            stderr_console.print(render_plain_text(f"Error: {result.error}"))
            stdout_console.print(
                f"Stopped after {result.applied_count} of {planned_changes}. "
                "The next deploy resumes from here."
            )
        case "applied":
            stdout_console.print(f"Made {planned_changes}.")
            _print_changes("LangSmith still differs. Deploy again to:", result.remaining_changes)
        case _:
            assert_never(result.status)


def _print_changes(heading: str, changes: Sequence[DeployChange]) -> None:
    if changes:
        stdout_console.print(heading, style="bold")
    for change in changes:
        stdout_console.print(render_plain_text(f"  {change}", _STYLES_BY_ACTION[change.action]))
