"""The export format of eval runs: one flat row for each trial."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from monitor.domain.errors import MonitorError
from monitor.domain.json import decode_json
from monitor.domain.timestamps import format_iso_timestamp, parse_iso_timestamp
from monitor.evals.core.results import EvalRun, Experiment, Trial
from monitor.text_files import open_text_file

_EXPERIMENT_PREFIX = "run_"
_TIMESTAMP_COLUMNS = ("run_started_at", "run_ended_at", "started_at")
_USAGE_COLUMNS = ("input_tokens", "output_tokens", "usd")
_LIST_COLUMNS = ("findings", "messages")
TRIAL_EXPORT_COLUMNS = (
    *(_EXPERIMENT_PREFIX + name for name in Experiment.__struct_encode_fields__),
    *(name for name in Trial.__struct_encode_fields__ if name != "usage"),
    *_USAGE_COLUMNS,
)


def serialize_trial_rows(run: EvalRun) -> Iterator[dict[str, Any]]:
    """Yield one row for each trial of `run`, with the keys in `TRIAL_EXPORT_COLUMNS`."""
    experiment_columns = {
        _EXPERIMENT_PREFIX + name: value
        for name, value in msgspec.to_builtins(run.experiment).items()
    }
    for trial in run.trials:
        row = experiment_columns | msgspec.to_builtins(trial)
        row |= row.pop("usage")
        for column in _TIMESTAMP_COLUMNS:
            if row[column]:
                row[column] = format_iso_timestamp(row[column])
        for column in _LIST_COLUMNS:
            row[column] = list(row[column])
        yield row


def read_exported_run(path: Path) -> EvalRun:
    """Read a JSON Lines export. Raise MonitorError unless it contains exactly one valid run."""
    trials_by_experiment: dict[Experiment, list[Trial]] = {}
    with open_text_file(path) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                experiment, trial = _parse_trial_row(line)
            except ValueError, KeyError, TypeError:
                raise MonitorError(
                    f"{path}:{line_number}: expected an exported trial in JSON Lines format. "
                    "Create the file with `monitor eval export RUN`."
                ) from None
            trials_by_experiment.setdefault(experiment, []).append(trial)
    if len(trials_by_experiment) != 1:
        raise MonitorError(
            f"{path} contains {len(trials_by_experiment)} runs, expected 1. Export a single run."
        )
    experiment, trials = trials_by_experiment.popitem()
    return EvalRun(experiment, trials)


def _parse_trial_row(line: str) -> tuple[Experiment, Trial]:
    row = msgspec.convert(decode_json(line.encode()), dict[str, Any])
    for column in _TIMESTAMP_COLUMNS:
        if row[column]:
            row[column] = parse_iso_timestamp(row[column])
    experiment_fields = {
        column.removeprefix(_EXPERIMENT_PREFIX): value
        for column, value in row.items()
        if column.startswith(_EXPERIMENT_PREFIX)
    }
    trial_fields = row | {"usage": {column: row[column] for column in _USAGE_COLUMNS}}
    return msgspec.convert(experiment_fields, Experiment), msgspec.convert(trial_fields, Trial)
