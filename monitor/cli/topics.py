"""The `topics` command and its subcommands."""

import math
from typing import Annotated
lazy import asyncio

import typer

from monitor.cli.options import (
    JsonOption,
    ProjectOption,
    RecentSinceOption,
    UntilOption,
    exit_with_status,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.render.topics import print_topic_json, print_topic_report
lazy from monitor.cli.terminal import create_progress_bar, render_plain_text, stderr_console
lazy from monitor.context import AppContext
lazy from monitor.domain.periods import Period, describe_period
lazy from monitor.domain.project import Project
lazy from monitor.topics import editing
lazy from monitor.topics.report import build_topic_report, has_sessions
lazy from monitor.topics.update import update_topics

commands = typer.Typer()

TopicArgument = Annotated[int, typer.Argument(metavar="ID", help="A topic's id.")]


@commands.callback(invoke_without_command=True)
def list_topics(
    command: typer.Context,
    since: RecentSinceOption = None,
    until: UntilOption = None,
    project: ProjectOption = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Fit the topics from scratch. Edited topics stay.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Update the topics, and list them in the order to fix them."""
    if command.invoked_subcommand:
        return
    with open_context() as context:
        now = context.now()
        requested_period = parse_period_options(since, until, now)
        reports = {}
        is_success = True
        for stored_project in context.list_projects(project):
            is_success &= _update_project(context, stored_project, refit)
            period = requested_period
            if since is None and not has_sessions(context, stored_project, *period):
                period = Period(-math.inf, period.until)  # As for a file of old conversations.
            report = build_topic_report(context, stored_project, *period)
            reports[stored_project.name] = report
            if not as_json:
                print_topic_report(stored_project.name, describe_period(period, now), report)
    if as_json:
        print_topic_json(reports)
    elif not reports:
        _print_notice("There are no sessions yet. Run `monitor run` or `monitor score FILE`.")
    exit_with_status(is_success)


@commands.command("rename")
def rename_topic(
    topic_id: TopicArgument, name: Annotated[str, typer.Argument(help="The new name.")]
) -> None:
    """Rename a topic. Prometheus and notifications get this name too."""
    with open_context() as context:
        editing.rename_topic(context, editing.find_topic_project(context, topic_id), topic_id, name)
    _print_notice(f"Renamed topic {topic_id}.")


@commands.command("merge")
def merge_topics(
    topic_id: TopicArgument,
    target_id: Annotated[
        int,
        typer.Argument(metavar="TARGET_ID", help="The id of the topic that receives the sessions."),
    ],
) -> None:
    """Move a topic's present and future sessions to another topic. This cannot be undone."""
    with open_context() as context:
        project = editing.find_topic_project(context, topic_id)
        editing.merge_topics(context, project, topic_id, target_id)
    _print_notice(f"Merged topic {topic_id} into topic {target_id}.")


@commands.command("pin")
def pin_topic(
    topic_id: TopicArgument,
    undo: Annotated[bool, typer.Option("--undo", help="Remove the pin.")] = False,
) -> None:
    """Keep a topic as it is through every refit."""
    with open_context() as context:
        project = editing.find_topic_project(context, topic_id)
        editing.pin_topic(context, project, topic_id, not undo)
    _print_notice(f"{'Unpinned' if undo else 'Pinned'} topic {topic_id}.")


def _update_project(context: AppContext, project: Project, refit: bool) -> bool:
    """Update the topics of `project`. Return False if that failed, or if `refit` did not run."""
    with create_progress_bar() as progress:
        task = progress.add_task("Updating topics", total=None, note="")
        status = asyncio.run(
            update_topics(
                context,
                project,
                refit=refit,
                on_status=_print_notice,
                on_progress=lambda count: progress.update(task, note=f"{count:,} sessions"),
            )
        )
    if status == "busy":
        _print_notice(
            f"{project.name}: another process is updating the topics, so these are the stored "
            "ones. Try again in a few minutes."
        )
        return not refit
    return status != "failed"


def _print_notice(text: str) -> None:
    stderr_console.print(render_plain_text(text))
