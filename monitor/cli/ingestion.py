"""The commands `score` and `backfill`, which ingest past conversations."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import (
    JsonOption,
    ProjectOption,
    SinceOption,
    UntilOption,
    YesOption,
    exit_with_status,
    load_cli_settings,
    parse_period_options,
)
lazy from monitor.cli.progress import confirm_estimated_cost, judge_queued_sessions
lazy from monitor.cli.render.report import print_reports
lazy from monitor.cli.terminal import (
    create_progress_bar,
    render_plain_text,
    stderr_console,
    stdout_console,
)
lazy from monitor.config.settings import Settings
lazy from monitor.context import AppContext
lazy from monitor.domain.durations import MINUTE, format_duration
lazy from monitor.domain.errors import MonitorError
lazy from monitor.domain.periods import Period
lazy from monitor.domain.project import Project
lazy from monitor.drops.carry_over import BaselineCarrier
lazy from monitor.formatting import format_count
lazy from monitor.ingestion.backfill import (
    BackfillEstimate,
    BackfillProgress,
    BackfillResult,
    backfill_project,
)
lazy from monitor.ingestion.file_import import FileImportResult, import_conversation_files
lazy from monitor.ingestion.startup import connect_project, require_monitored_projects
lazy from monitor.judges.catalog import JudgeCatalog
lazy from monitor.judges.startup import open_judges
lazy from monitor.shutdown import allow_keyboard_interrupt
lazy from monitor.sources.base import Source
lazy from monitor.sources.files.fields import FieldMap
lazy from monitor.sources.registry import open_sources

commands = typer.Typer()


@commands.command("score")
def run_score_command(
    files: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="Conversations, ShareGPT, a message per row (CSV or JSON Lines), OTLP JSON or "
            "LangSmith runs.",
        ),
    ],
    project: Annotated[
        str, typer.Option(metavar="NAME", help="The project to store them in.")
    ] = "files",
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=NAME",
            help="The column for id, role, content, timestamp, index, tool, request, reply or "
            "messages. Repeatable.",
        ),
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=ROLE",
            help="Read a role as user, assistant, tool or system. Repeatable.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge conversations from files, and print a report."""
    field_map = FieldMap.from_options(column or (), role or ())
    settings = load_cli_settings()
    exit_with_status(
        asyncio.run(score_files(settings, files, project, as_json=as_json, field_map=field_map))
    )


@commands.command("backfill")
def run_backfill_command(
    since: SinceOption,
    until: UntilOption = None,
    project: ProjectOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read the history and show the cost, without judging.")
    ] = False,
    yes: YesOption = False,
) -> None:
    """Read and judge history from LangSmith. Run it again to resume."""
    period = parse_period_options(since, until, time.time())
    is_successful = asyncio.run(
        _backfill_projects(
            load_cli_settings(), project, period, dry_run=dry_run, skip_confirmation=yes
        )
    )
    exit_with_status(is_successful)


async def score_files(
    settings: Settings,
    paths: Sequence[Path],
    project_name: str,
    *,
    as_json: bool,
    field_map: FieldMap | None = None,
) -> bool:
    """Import and judge `paths`, and print the report. Return True if nothing failed."""
    async with open_judges(settings, [project_name]) as judges:
        with AppContext.from_settings(settings) as context:
            project = context.configure_project(project_name, judges.get_signals(project_name))
            import_result = _import_with_progress(context, project, paths, field_map)
            is_queue_judged = await judge_queued_sessions(context, judges, project)
            await BaselineCarrier(context, judges, project).carry_over_baselines()
            print_reports(context, context.list_projects(project_name), Period(), as_json=as_json)
    return is_queue_judged and import_result.is_successful


def _import_with_progress(
    context: AppContext, project: Project, paths: Sequence[Path], field_map: FieldMap | None
) -> FileImportResult:
    with create_progress_bar() as progress_bar, allow_keyboard_interrupt():
        task_id = progress_bar.add_task("Reading", total=None, note="")

        def print_error(message: str) -> None:
            stderr_console.print(render_plain_text(message, "red"))

        def show_progress(conversation_count: int) -> None:
            progress_bar.update(task_id, note=format_count(conversation_count, "conversation"))

        result = import_conversation_files(
            context, project, paths, print_error, show_progress, field_map=field_map
        )

    summary = (
        f"Read {format_count(result.conversation_count, 'conversation')}, "
        f"{result.changed_count:,} new or changed"
    )
    if result.error_count:
        summary += f"; {result.error_count:,} could not be read"
    stderr_console.print(f"{summary}.")
    if result.derived_ids:
        notice = (
            f"Stored {format_count(len(result.derived_ids), 'conversation')} with a suffix, such "
            f"as {result.derived_ids[0]!r}, because a different conversation has the same id."
        )
        stderr_console.print(render_plain_text(notice, "yellow"))
    return result


async def _backfill_projects(
    settings: Settings,
    project_name: str | None,
    period: Period,
    *,
    dry_run: bool,
    skip_confirmation: bool,
) -> bool:
    """Backfill `project_name`, or every monitored project. Return True if all were judged."""
    names = [project_name] if project_name else require_monitored_projects(settings)
    polled_names = [name for name in names if settings.get_project_config(name).source != "otlp"]
    if not polled_names:
        raise MonitorError(
            f"The source of project {names[0]!r} is otlp, which has no history to read. "
            "Score an exported file with `monitor score FILE`."
        )
    is_successful = True
    async with (
        open_sources(settings, polled_names) as sources,
        open_judges(settings, polled_names) as judges,
    ):
        with AppContext.from_settings(settings) as context:
            # All projects are checked first, so that a wrong name fails before any is read.
            projects = [
                await connect_project(context, name, source, judges.get_judge(name))
                for name, source in sources.items()
            ]
            for project in projects:
                result = await _backfill_with_progress(
                    context,
                    judges,
                    project,
                    sources[project.name],
                    period,
                    dry_run=dry_run,
                    should_prompt=not (skip_confirmation or dry_run),
                )
                if result.is_confirmed:
                    is_successful &= await judge_queued_sessions(context, judges, project)
                    await BaselineCarrier(context, judges, project).carry_over_baselines()
                    updated_projects = context.list_projects(project.name)
                    print_reports(context, updated_projects, result.period, as_json=False)
    return is_successful


async def _backfill_with_progress(
    context: AppContext,
    judges: JudgeCatalog,
    project: Project,
    source: Source,
    period: Period,
    *,
    dry_run: bool,
    should_prompt: bool,
) -> BackfillResult:
    # Allow a minute, because the clock has advanced since the period was parsed.
    if context.now() - period.since > source.max_history + MINUTE:
        notice = (
            f"{project.name}: reading the last {format_duration(source.max_history)} only, which "
            "is the retention period of the project in its source. Older traces that remain were "
            "kept because they were rated or flagged, and would bias the rates."
        )
        stderr_console.print(render_plain_text(notice, "yellow"))
    with ExitStack() as progress_stack:
        progress_bar = progress_stack.enter_context(create_progress_bar())
        task_id = progress_bar.add_task(f"Reading {project.name}", total=1, note="")

        def show_progress(progress: BackfillProgress) -> None:
            note = format_count(progress.turn_count, "turn")
            progress_bar.update(task_id, completed=progress.completed_fraction, note=note)

        def confirm_cost(estimate: BackfillEstimate) -> bool:
            progress_stack.close()  # The progress bar would overwrite the prompt.
            session_count = format_count(estimate.session_count, "new session")
            stdout_console.print(render_plain_text(f"{project.name}: read {session_count}."))
            is_accepted = confirm_estimated_cost(
                estimate.call_count, estimate.usage, context.settings, should_prompt=should_prompt
            )
            return is_accepted and not dry_run

        return await backfill_project(
            context,
            judges,
            project,
            source,
            period,
            confirm_cost=confirm_cost,
            on_progress=show_progress,
        )
