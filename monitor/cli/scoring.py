"""Commands for changing the judge version: `rejudge` and `judges compare`."""

from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import (
    ProjectOption,
    RecentSinceOption,
    SinceOption,
    UntilOption,
    YesOption,
    exit_with_status,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.progress import confirm_estimated_cost, judge_queued_sessions
lazy from monitor.cli.render.comparison import print_rejudge_estimate, print_version_comparisons
lazy from monitor.cli.render.report import print_reports
lazy from monitor.domain.project import Project
lazy from monitor.judges.catalog import JudgeCatalog
lazy from monitor.scoring.comparison import compare_judge_versions
lazy from monitor.scoring.rejudge import RejudgeEstimate, rejudge_projects

commands = typer.Typer()

#: The subcommands of `monitor judges`.
judge_commands = typer.Typer()


@commands.command("rejudge")
def rejudge_sessions(
    since: SinceOption = "all",
    until: UntilOption = None,
    project: ProjectOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the estimated cost, and judge nothing.")
    ] = False,
    yes: YesOption = False,
) -> None:
    """Judge stored sessions with the current judge version. Earlier verdicts are kept."""
    with open_context() as context:
        period = parse_period_options(since, until, context.now())

        def confirm_estimate(estimate: RejudgeEstimate) -> bool:
            print_rejudge_estimate(estimate)
            should_prompt = not (yes or dry_run)
            is_confirmed = confirm_estimated_cost(
                estimate.call_count, estimate.usage, context.settings, should_prompt=should_prompt
            )
            return is_confirmed and not dry_run

        async def judge_and_report(judges: JudgeCatalog, queued_project: Project) -> bool:
            is_complete = await judge_queued_sessions(context, judges, queued_project)
            updated_projects = context.list_projects(queued_project.name)
            print_reports(context, updated_projects, period, as_json=False)
            return is_complete

        is_complete = asyncio.run(
            rejudge_projects(
                context,
                project,
                period,
                confirm_estimate=confirm_estimate,
                judge_queue=judge_and_report,
            )
        )
        exit_with_status(is_complete)


@judge_commands.command("compare")
def compare_versions(
    since: RecentSinceOption = None, until: UntilOption = None, project: ProjectOption = None
) -> None:
    """Compare a shadow or earlier version with the current judge."""
    with open_context() as context:
        period = parse_period_options(since, until, context.now())
        for selected_project in context.list_projects(project):
            comparisons = compare_judge_versions(context, selected_project, *period)
            print_version_comparisons(selected_project.name, comparisons)
