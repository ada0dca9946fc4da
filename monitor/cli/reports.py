"""The `report` command."""

from typing import Annotated

import typer

from monitor.cli.options import (
    JsonOption,
    ProjectOption,
    RecentSinceOption,
    UntilOption,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.render.report import print_reports
lazy from monitor.domain.errors import MonitorError
lazy from monitor.domain.project_config import validate_metadata_key
lazy from monitor.reports.breakdown import parse_dimension_names

commands = typer.Typer()


@commands.command("report")
def show_report(
    since: RecentSinceOption = None,
    until: UntilOption = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Also show the rates by topic, failed_tool, a signal or a metadata key. "
            "Give up to two, as in topic,release.",
        ),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the rates, the costs and the detected drops."""
    try:
        names = parse_dimension_names(by or ())
        for name in names:
            validate_metadata_key(name.removeprefix("@"))
    except (MonitorError, ValueError) as error:
        raise typer.BadParameter(str(error), param_hint="--by") from None
    with open_context() as context:
        period = parse_period_options(since, until, context.now())
        print_reports(context, context.list_projects(project), period, names, as_json=as_json)
