"""Commands that scaffold, validate, test and deploy a repository's judges."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer
lazy import msgspec

from monitor.cli.options import JsonOption, exit_with_status, load_cli_settings
lazy from monitor.cli.render.judge_deploy import print_deploy_plan, print_deploy_result
lazy from monitor.cli.render.judge_tests import (
    print_judge_test_report,
    print_validation_report,
    print_warning,
)
lazy from monitor.cli.terminal import (
    create_progress_bar,
    render_plain_text,
    stderr_console,
    stdout_console,
)
lazy from monitor.config.settings import Settings
lazy from monitor.judge_deploy.core.changes import DeployChange
lazy from monitor.judge_deploy.core.plan import DeployPlan
lazy from monitor.judge_deploy.deployer import DesiredState
lazy from monitor.judge_deploy.service import deploy_judges
lazy from monitor.judge_tests.scaffold import render_judge_schema, scaffold_repository
lazy from monitor.judge_tests.service import run_judge_tests
lazy from monitor.judge_tests.validation import validate_repository

commands = typer.Typer()

#: The subcommands of `monitor judges`.
judge_commands = typer.Typer()


@commands.command("init")
def initialize_repository() -> None:
    """Create a starter monitor.toml, judge and CI workflow. Existing files are kept."""
    for message in scaffold_repository():
        stdout_console.print(render_plain_text(message))


@judge_commands.command("check")
def check_judges() -> None:
    """Validate judge files, their tests and monitor.toml, offline."""
    report = validate_repository()
    print_validation_report(report)
    exit_with_status(not report.errors)


@judge_commands.command("test")
def measure_judges(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="Files of labelled conversations, and judge files (.yaml). By default, each "
            "judge is tested on its `tests.files`.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REF_OR_FILE", help="Compare with a git ref or a judge file."),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this project's judges and context.")
    ] = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Test on the sessions labelled in the console.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ignore cached verdicts.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure the accuracy of judges on labelled conversations. Exits 1 below a threshold."""
    command = run_test_command(
        load_cli_settings(),
        files or [],
        project=project,
        against=against,
        use_console_labels=labels,
        skip_cache=fresh,
        as_json=as_json,
    )
    exit_with_status(asyncio.run(command))


@judge_commands.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of judge files, for editors."""
    print(render_judge_schema(), end="")


@judge_commands.command("deploy")
def deploy_repository(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the plan. Exits 1 if it has changes.")
    ] = False,
    allow_wipe: Annotated[
        bool, typer.Option("--allow-wipe", help="Allow deleting all or most deployed judges.")
    ] = False,
) -> None:
    """Update LangSmith's prompts and rules to match the judge files."""
    command = run_deploy_command(load_cli_settings(), dry_run=dry_run, allow_wipe=allow_wipe)
    exit_with_status(asyncio.run(command))


async def run_test_command(
    settings: Settings,
    paths: Sequence[Path],
    *,
    project: str | None,
    against: str | None,
    use_console_labels: bool,
    skip_cache: bool,
    as_json: bool,
) -> bool:
    """Run judge tests with a progress bar, and print the report. Return True if all passed."""
    with create_progress_bar() as progress_bar:
        task_id = progress_bar.add_task("Judging", total=None, note="")

        def on_progress(judged_count: int, total_count: int) -> None:
            note = f"{judged_count:,} of {total_count:,}"
            progress_bar.update(task_id, completed=judged_count, total=total_count, note=note)

        report = await run_judge_tests(
            settings,
            paths,
            project=project,
            against=against,
            use_console_labels=use_console_labels,
            skip_cache=skip_cache,
            on_progress=on_progress,
            on_status=stderr_console.print,
            on_warning=print_warning,
        )
    if as_json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    else:
        print_judge_test_report(report, against)
    return report.passed


async def run_deploy_command(settings: Settings, *, dry_run: bool, allow_wipe: bool) -> bool:
    """Deploy the judges, printing the plan and the result. Return True if no drift remains."""
    progress_bar = create_progress_bar()
    task_id = progress_bar.add_task("Deploying", total=None, note="")

    def on_plan(desired_state: DesiredState, plan: DeployPlan) -> None:
        print_deploy_plan(desired_state, plan, settings.judge_model)
        if plan.changes and not dry_run:
            # Started only after printing: an active bar redirects standard output to its console.
            progress_bar.reset(task_id, total=len(plan.changes), note="")
            progress_bar.start()

    def on_change(change: DeployChange) -> None:
        progress_bar.update(task_id, advance=1, note=change.handle)

    try:
        result = await deploy_judges(
            settings, dry_run=dry_run, allow_wipe=allow_wipe, on_plan=on_plan, on_change=on_change
        )
    finally:
        progress_bar.stop()
    print_deploy_result(result)
    return result.is_in_sync
