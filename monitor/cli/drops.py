"""The `accept` command."""

from typing import Annotated

import typer

from monitor.cli.options import ProjectOption, open_context
lazy from monitor.domain.errors import MonitorError
lazy from monitor.formatting import format_metric_value
lazy from monitor.incidents.service import accept_metric_drops

commands = typer.Typer()


@commands.command("accept")
def accept_drop_level(
    metric: Annotated[
        str | None, typer.Argument(help="By default, every metric with an open drop.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Accept the level after a drop as the new baseline."""
    with open_context() as context:
        projects = context.list_projects(project)
        if len(projects) != 1:
            names = ", ".join(candidate.name for candidate in projects) or "there are none yet"
            raise MonitorError(f"Select one project with --project ({names}).")
        [selected_project] = projects
        for drop in accept_metric_drops(context, selected_project, metric):
            level = format_metric_value(drop.level, drop.metric, selected_project)
            typer.echo(f"Accepted {level} as the baseline of {drop.metric}.")
