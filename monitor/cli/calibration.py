"""The `calibration`, `labels import` and `labels export` commands."""

import sys
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import (
    ExportFormat,
    JsonOption,
    ProjectOption,
    RecentSinceOption,
    UntilOption,
    exit_with_status,
    open_context,
    parse_period_options,
)
lazy from monitor.calibration.auditor import audit_due_sessions
lazy from monitor.calibration.label_export import serialize_labels
lazy from monitor.calibration.label_import import import_label_file
lazy from monitor.calibration.report import build_calibration_report
lazy from monitor.calibration.responses import (
    DEFAULT_DISAGREEMENT_LIMIT,
    serialize_calibration_report,
)
lazy from monitor.cli.render.calibration import (
    format_import_summary,
    render_audit,
    render_calibration,
)
lazy from monitor.cli.render.report import print_empty_database_hint, print_json
lazy from monitor.cli.terminal import render_plain_text, stderr_console, stdout_console
lazy from monitor.domain.errors import MonitorError
lazy from monitor.domain.project import Project
lazy from monitor.formatting import format_count
lazy from monitor.judges.catalog import JudgeCatalog

commands = typer.Typer()
label_commands = typer.Typer(help="Import and export human labels.", no_args_is_help=True)
commands.add_typer(label_commands, name="labels")


@label_commands.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="A JSON Lines or CSV file.")],
    project: ProjectOption = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Also replace newer labels, and undo earlier imported edits."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Report the changes, and store nothing.")
    ] = False,
) -> None:
    """Import labels from a file. An unedited export undoes the edits imported since."""
    with open_context() as context:
        projects = context.list_projects(project)
        if not projects:
            raise MonitorError(f"{context.db} has no sessions to label. Run `monitor score` first.")
        result = import_label_file(context, projects, file, force=force, dry_run=dry_run)
    for outcome in result.outcomes:
        if outcome.message:
            message = f"{file}, line {outcome.line_number}: {outcome.message}"
            if outcome.kind in ("error", "kept"):
                stderr_console.print(render_plain_text(message, "yellow"))
            else:
                stdout_console.print(render_plain_text(message))
    stdout_console.print(format_import_summary(result, is_dry_run=dry_run))
    exit_with_status(not result.count_outcomes("error"))


@label_commands.command("export")
def export_labels(
    project: ProjectOption = None,
    format: Annotated[
        ExportFormat, typer.Option(case_sensitive=False, help="The output format.")
    ] = ExportFormat.JSONL,
) -> None:
    """Write every label to standard output."""
    with open_context() as context:
        projects = context.list_projects(project)
        lines = serialize_labels(context, projects, as_csv=format is ExportFormat.CSV)
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()


@commands.command("calibration")
def show_calibration(
    since: RecentSinceOption = None,
    until: UntilOption = None,
    signal: Annotated[
        str,
        typer.Option(metavar="NAME", help="Show this signal's confusion matrix and disagreements."),
    ] = "",
    judge: Annotated[
        str,
        typer.Option(metavar="VERSION", help="By default, the most recently labelled version."),
    ] = "",
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="List N disagreements. Default: 10, or 50 in JSON."),
    ] = None,
    project: ProjectOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the judge with human labels and user outcomes."""
    with open_context() as context:
        projects = _filter_projects_by_signal(context.list_projects(project), signal)
        start, end = parse_period_options(since, until, context.now())
        reports = {
            selected.name: build_calibration_report(context, selected, start, judge, signal, end)
            for selected in projects
        }
    if as_json:
        bodies = {
            name: serialize_calibration_report(report, limit=limit or DEFAULT_DISAGREEMENT_LIMIT)
            for name, report in reports.items()
        }
        print_json({"projects": bodies})
        return
    for selected in projects:
        report = reports[selected.name]
        for renderable in render_calibration(selected, report, signal or "resolution", limit):
            stdout_console.print(renderable, soft_wrap=False)
        stdout_console.print()
    if not projects:
        print_empty_database_hint(context)


@commands.command("audit")
def run_audit(
    since: RecentSinceOption = None, until: UntilOption = None, project: ProjectOption = None
) -> None:
    """Compare the judge with MONITOR_AUDIT_MODEL. It judges a random sample now."""
    is_complete = True
    with open_context() as context:
        start, end = parse_period_options(since, until, context.now())
        if not context.settings.audit_model:
            raise MonitorError(
                "MONITOR_AUDIT_MODEL is not set. Set it to a stronger model than the judge's."
            )
        judges = JudgeCatalog(context.settings, None)
        projects = context.list_projects(project)
        for selected in projects:
            with stderr_console.status("Auditing"):
                result = asyncio.run(
                    audit_due_sessions(context, judges, selected, since=start, until=end)
                )
            audited_sessions = format_count(result.audited_count, "more session")
            stdout_console.print(render_plain_text(f"{selected.name}: audited {audited_sessions}."))
            report = build_calibration_report(context, selected, start, until=end)
            if not report.summary.judged_count:
                stdout_console.print("No session of this period has a verdict; try --since all.")
            elif report.audit:
                for renderable in render_audit(selected, report, report.audit, "resolution"):
                    stdout_console.print(renderable, soft_wrap=False)
            if result.stop_reason:
                is_complete = False
                stderr_console.print(render_plain_text(result.stop_reason, "yellow"))
        if not projects:
            print_empty_database_hint(context)
    exit_with_status(is_complete)


def _filter_projects_by_signal(projects: list[Project], signal_name: str) -> list[Project]:
    """Return the projects that have the signal, or all of them if `signal_name` is empty."""
    if not signal_name:
        return projects
    signal_names = dict.fromkeys(name for project in projects for name in project.signals)
    if signal_names and signal_name not in signal_names:
        raise MonitorError(f"{signal_name!r} is not a signal; use {', '.join(signal_names)}.")
    return [project for project in projects if signal_name in project.signals]
