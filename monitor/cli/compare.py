"""The `compare` command."""

from typing import Annotated

import typer

from monitor.cli.options import (
    JsonOption,
    ProjectOption,
    SinceOption,
    UntilOption,
    exit_with_status,
    open_context,
    parse_period_options,
)
lazy from monitor.cli.render.compare import print_comparison
lazy from monitor.comparisons.comparison import compare_segments, select_project
lazy from monitor.comparisons.selectors import parse_selector
lazy from monitor.domain.errors import MonitorError

commands = typer.Typer()


@commands.command("compare")
def compare_sides(
    baseline: Annotated[
        str,
        typer.Argument(
            help="KEY=VALUE, such as release=v1, or a period START..END, such as 14d..7d or "
            "2026-03-02..2026-03-09."
        ),
    ],
    candidate: Annotated[str, typer.Argument(help="The same for the other side.")],
    project: ProjectOption = None,
    adjust_for: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY",
            help="Hold this key's traffic mix equal, or `none`. Can be repeated.",
            show_default="topic",
        ),
    ] = None,
    since: SinceOption = "all",
    until: UntilOption = None,
    fail_if_worse: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help="Exit with 1 if any metric is worse, in total or in one topic, and with 2 if the "
            "sides cannot be compared.",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare two releases, segments or periods."""
    with open_context() as context:
        now = context.now()
        period = parse_period_options(since, until, now)
        baseline_selector, candidate_selector = (
            parse_selector(text, now).limit_period(*period) for text in (baseline, candidate)
        )
        comparison = compare_segments(
            context,
            select_project(context, project),
            baseline_selector,
            candidate_selector,
            adjust_for or None,
        )
    print_comparison(comparison, as_json=as_json)
    if fail_if_worse:
        if comparison.verdict != "worse" and comparison.incomparable_reason:
            raise MonitorError("--fail-if-worse: the sides cannot be compared. See the warning.")
        exit_with_status(comparison.verdict != "worse")
