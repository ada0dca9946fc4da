"""The `digest` command."""

from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.notify import describe_send_result
from monitor.cli.options import (
    ProjectOption,
    RecentSinceOption,
    UntilOption,
    exit_with_status,
    open_context,
    parse_period_options,
)
lazy from monitor.config.console_url import get_link_base
lazy from monitor.digest.builder import build_digest
lazy from monitor.digest.document import render_markdown
lazy from monitor.domain.errors import MonitorError
lazy from monitor.notifications.manual import send_digests

commands = typer.Typer()


@commands.command("digest")
def show_digest(
    send: Annotated[
        bool, typer.Option("--send", help="Also send it to each project's destinations.")
    ] = False,
    since: RecentSinceOption = None,
    until: UntilOption = None,
    project: ProjectOption = None,
) -> None:
    """Print the weekly summary as Markdown."""
    with open_context() as context:
        now = context.now()
        period = parse_period_options(since, until, now)
        end = min(period.until, now)
        if not 0 <= period.since < end:
            raise typer.BadParameter(
                "a digest is compared with the period before it, so it needs a start in the past, "
                "such as 7d",
                param_hint="--since",
            )
        projects = context.list_projects(project)
        if not projects:
            raise MonitorError(
                f"There is no project in {context.db}. Run `monitor run` or `monitor score` first."
            )
        digests = [
            build_digest(context, selected, end, end - period.since) for selected in projects
        ]
        link_base = get_link_base(context.settings)
        typer.echo("\n".join(render_markdown(digest, link_base) for digest in digests), nl=False)
        results = asyncio.run(send_digests(context, digests)) if send else []
    for result in results:
        typer.echo(describe_send_result(result), err=True)
    exit_with_status(all(result.failure is None for result in results))
