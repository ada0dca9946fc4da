"""The `monitor` command.

Command modules import features with `lazy import`, so that `--help` loads none of them.
"""

import atexit
import gc
import io
import sys

import typer

from monitor.cli import (
    calibration,
    compare,
    daemon,
    digest,
    drops,
    evals,
    incidents,
    ingestion,
    judges,
    notify,
    privacy,
    reports,
    scoring,
    sessions,
    topics,
)
lazy from monitor.domain.errors import MonitorError

app = typer.Typer(
    help="Tells you whether your AI service agent really solves people's problems.",
    epilog="Exit codes: 0 success; 1 incomplete or failed (see the output); 2 could not start.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    daemon,
    ingestion,
    reports,
    compare,
    digest,
    sessions,
    drops,
    calibration,
    privacy,
    judges,
    scoring,
):
    app.add_typer(module.commands)

_judges_app = typer.Typer(help="Check, test and deploy judges.", no_args_is_help=True)
for module in (judges, scoring):
    _judges_app.add_typer(module.judge_commands)
app.add_typer(_judges_app, name="judges")
app.add_typer(topics.commands, name="topics")
app.add_typer(incidents.commands, name="incidents")
app.add_typer(
    notify.commands, name="notify", help="Test the notification destinations.", no_args_is_help=True
)
app.add_typer(evals.commands, name="eval", help="Run offline evals.", no_args_is_help=True)


def main() -> None:
    """Run the CLI. A `MonitorError` or `OSError` is printed in one line, with exit code 2."""
    # At the default threshold, garbage collection of imported modules takes up to 10% of the time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Skips the collection of all imported objects at exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="monitor")
    except Exception as error:
        # Not in the `except` clause, which would resolve the lazy import on every `SystemExit`.
        if not isinstance(error, MonitorError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
