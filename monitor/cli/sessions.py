"""Commands that show and export sessions."""

import sys
from typing import Annotated

import typer

from monitor.cli.options import (
    ExportFormat,
    ProjectOption,
    SinceOption,
    UntilOption,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.render.transcript import print_session_record
lazy from monitor.domain.errors import MonitorError
lazy from monitor.sessions.export import serialize_sessions_csv, serialize_sessions_jsonl
lazy from monitor.sessions.records import iter_project_records, load_thread_records

commands = typer.Typer()


@commands.command("show")
def show_thread(
    thread: Annotated[str, typer.Argument(help="The thread's id.")], project: ProjectOption = None
) -> None:
    """Show a thread's transcript and verdicts, or why it has none."""
    with open_context() as app_context:
        records = load_thread_records(app_context, thread, project)
        if not records:
            raise MonitorError(
                f"Thread {thread!r} not found in {app_context.db} (ids must match exactly). "
                "If it is older than MONITOR_LOOKBACK, run `monitor backfill`."
            )
    for record in records:
        print_session_record(record)


@commands.command("export")
def export_sessions(
    since: SinceOption = "all",
    until: UntilOption = None,
    project: ProjectOption = None,
    export_format: Annotated[
        ExportFormat, typer.Option("--format", case_sensitive=False, help="The output format.")
    ] = ExportFormat.JSONL,
) -> None:
    """Write every session to standard output."""
    with open_context() as app_context:
        projects = app_context.list_projects(project)
        period = parse_period_options(since, until, app_context.now())
        records = (
            record
            for selected_project in projects
            for record in iter_project_records(app_context, selected_project, *period)
        )
        if export_format is ExportFormat.CSV:
            lines = serialize_sessions_csv(projects, records)
        else:
            lines = serialize_sessions_jsonl(records)
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
