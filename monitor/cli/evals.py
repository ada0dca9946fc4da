"""The `monitor eval` commands."""

import sys
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import (
    ExportFormat,
    ProjectOption,
    exit_with_status,
    load_cli_settings,
    open_context,
)
lazy from monitor.cli.render.evals import print_eval_comparison, print_eval_run, print_eval_runs
lazy from monitor.cli.terminal import create_progress_bar, render_plain_text, stderr_console
lazy from monitor.config.settings import Settings
lazy from monitor.domain.errors import MonitorError
lazy from monitor.domain.json import encode_json
lazy from monitor.evals import history
lazy from monitor.evals.ci_reports import render_comparison_markdown, write_report_file
lazy from monitor.evals.core.comparison import compare_eval_runs
lazy from monitor.evals.core.drafts import REMAINING_TEXT_NOTICE
lazy from monitor.evals.core.results import EvalRun, Trial
lazy from monitor.evals.drafts import draft_case_from_thread
lazy from monitor.evals.execution import EvalOutcome, execute_plan
lazy from monitor.evals.export import TRIAL_EXPORT_COLUMNS, serialize_trial_rows
lazy from monitor.evals.langsmith_datasets import upload_eval_run
lazy from monitor.evals.planner import EvalPlan, plan_suite
lazy from monitor.evals.suite_editor import append_case
lazy from monitor.evals.suite_files import serialize_draft
lazy from monitor.sessions.export import serialize_csv_row
lazy from monitor.shutdown import handle_shutdown_signals

commands = typer.Typer()

SuiteOption = Annotated[str, typer.Option(metavar="NAME", help="Use only runs of this suite.")]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Append a Markdown summary to this file.")
]
_RUN_REFERENCE_HELP = "A run id, label, branch or commit, `latest`, or a file from `eval export`."


@commands.command("run")
def run_suite(
    suite: Annotated[Path, typer.Argument(help="The suite file, in YAML or JSON.")],
    case: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Run only this case. Repeatable; * is a wildcard."),
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=100, help="The number of trials for each case.")
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help="The maximum concurrent conversations; 32 by default."),
    ] = None,
    checks_only: Annotated[
        bool,
        typer.Option("--checks-only", help="Skip judges and simulated users. Needs no API key."),
    ] = False,
    label: Annotated[
        str, typer.Option(metavar="NAME", help="A name for this run, for use with `eval compare`.")
    ] = "",
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report to this file.")
    ] = None,
    markdown: MarkdownOption = None,
    langsmith: Annotated[
        bool, typer.Option("--langsmith", help="Also upload the run to LangSmith.")
    ] = False,
) -> None:
    """Run an agent on a suite's cases. Exits with 1 unless all pass."""
    settings = load_cli_settings()
    plan = asyncio.run(
        plan_suite(
            suite,
            settings,
            case_patterns=case or (),
            repeat_count=repeats,
            concurrency=concurrency,
            checks_only=checks_only,
        )
    )
    if langsmith and not settings.langsmith_api_key:
        raise MonitorError(
            "--langsmith requires LANGSMITH_API_KEY. Set it in the environment or in .env."
        )
    outcome = asyncio.run(_execute_with_progress(plan, settings, label, junit, markdown))
    if outcome.error:
        _print_notice(f"{outcome.error} The results of the finished trials follow.")
    print_eval_run(outcome.run)
    has_upload_failed = langsmith and not _try_upload(settings, outcome.run)
    exit_with_status(outcome.is_successful and not has_upload_failed)


@commands.command("compare")
def compare_runs(
    before: Annotated[
        str,
        typer.Argument(
            help=f"The baseline. {_RUN_REFERENCE_HELP} By default the run before AFTER."
        ),
    ] = "",
    after: Annotated[
        str, typer.Argument(help="The newer run, in the same format as BEFORE.")
    ] = "latest",
    suite: SuiteOption = "",
    markdown: MarkdownOption = None,
) -> None:
    """Compare two runs case by case. Exits with 1 on a regression or an incomplete comparison."""
    with open_context() as context:
        before_run, after_run = history.find_run_pair(context, before, after, suite)
    comparison = compare_eval_runs(before_run, after_run)
    if markdown:
        write_report_file(markdown, render_comparison_markdown(comparison), append=True)
    print_eval_comparison(comparison)
    exit_with_status(comparison.is_complete and not comparison.has_regressed)


@commands.command("add")
def add_case(
    thread: Annotated[str, typer.Argument(help="The id of a production thread.")],
    to: Annotated[
        Path | None,
        typer.Option(metavar="SUITE", help="Append the case to this file instead of printing it."),
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Draft a redacted case from a production session, for you to edit."""
    with open_context() as context:
        case = draft_case_from_thread(context, thread, project)
    if to is None:
        sys.stdout.buffer.write(serialize_draft([case]).encode())
    else:
        append_case(to, case)
        typer.echo(f"Added {case['id']} to {to}. Edit its criteria, then run:")
        typer.echo(f"  monitor eval run {to} --case {case['id']}")
    _print_notice(f"Read the case before you commit it. {REMAINING_TEXT_NOTICE}")


@commands.command("list")
def list_runs(
    suite: SuiteOption = "",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The maximum number of runs.")] = 20,
    before: Annotated[
        int | None, typer.Option(metavar="ID", help="List only the runs before this one.")
    ] = None,
) -> None:
    """List the most recent runs."""
    with open_context() as context:
        page = history.load_run_page(context, limit, suite, before)
    print_eval_runs(page.runs)
    if page.next_cursor:
        _print_notice(
            f"{page.offset + 1:,} to {page.offset + len(page.runs):,} of {page.total_count:,} "
            f"runs. For older ones, add --before {page.next_cursor}."
        )


@commands.command("export")
def export_runs(
    run: Annotated[str, typer.Argument(help=f"{_RUN_REFERENCE_HELP} By default all runs.")] = "",
    suite: SuiteOption = "",
    format: Annotated[
        ExportFormat, typer.Option(case_sensitive=False, help="The output format.")
    ] = ExportFormat.JSONL,
) -> None:
    """Write one row for each trial to standard output."""
    output = sys.stdout.buffer
    with open_context() as context:
        eval_runs = (
            [history.find_exportable_run(context, run, suite)]
            if run
            else history.iter_eval_runs(context, suite)
        )
        if format is ExportFormat.CSV:
            output.write(serialize_csv_row(TRIAL_EXPORT_COLUMNS))
        for eval_run in eval_runs:
            for row in serialize_trial_rows(eval_run):
                if format is ExportFormat.CSV:
                    output.write(serialize_csv_row(map(row.get, TRIAL_EXPORT_COLUMNS)))
                else:
                    output.write(f"{encode_json(row)}\n".encode())
        output.flush()


async def _execute_with_progress(
    plan: EvalPlan,
    settings: Settings,
    label: str,
    junit_path: Path | None,
    markdown_path: Path | None,
) -> EvalOutcome:
    """Execute `plan` with a progress bar. SIGINT or SIGTERM stops it early."""
    stop_event = asyncio.Event()
    not_passed_count = 0
    with handle_shutdown_signals(stop_event.set), create_progress_bar() as progress_bar:
        task_id = progress_bar.add_task(plan.name, total=plan.trial_count, note="")

        def update_progress(trial: Trial) -> None:
            nonlocal not_passed_count
            if trial.status != "passed":
                not_passed_count += 1
            note = f"{not_passed_count} not passed" if not_passed_count else ""
            progress_bar.update(task_id, advance=1, note=note)

        return await execute_plan(
            plan,
            settings,
            label=label,
            junit_path=junit_path,
            markdown_path=markdown_path,
            stop_event=stop_event,
            on_trial=update_progress,
            on_status=_print_notice,
        )


def _try_upload(settings: Settings, run: EvalRun) -> bool:
    """Upload `run` to LangSmith, print the result, and return whether it succeeded."""
    try:
        dataset_name = asyncio.run(upload_eval_run(settings, run))
    except MonitorError as error:
        _print_notice(f"The run is stored locally, but the upload to LangSmith failed. {error}")
        return False
    _print_notice(f"Uploaded to the LangSmith dataset {dataset_name!r}.")
    return True


def _print_notice(text: str) -> None:
    stderr_console.print(render_plain_text(text))
