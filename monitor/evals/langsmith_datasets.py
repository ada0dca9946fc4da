"""Import of cases from a LangSmith dataset, and upload of runs as LangSmith experiments."""

from collections.abc import Sequence
from http import HTTPStatus
from itertools import count
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from msgspec import Raw, Struct

from monitor.config.settings import Settings
from monitor.domain.timestamps import format_iso_timestamp
from monitor.evals.core.exchanges import parse_agent_response, to_openai_messages
from monitor.evals.core.results import EvalRun, Experiment, Trial
from monitor.evals.core.suite import EvalCase
from monitor.sources.base import PermanentSourceError
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.errors import RequestRejectedError
from monitor.sources.registry import open_langsmith
from monitor.transcripts.payloads import find_request_messages, iter_messages_reversed

MAX_EXAMPLES = 10_000
_PAGE_SIZE = 100
_CASE_KEYS = frozenset(field.alias or name for name, field in EvalCase.model_fields.items())
#: The keys of a case that an example's inputs can set.
_INPUT_KEYS = frozenset({"history", "input", "turns", "user"})
#: The keys of a case that an example's outputs can set.
_OUTPUT_KEYS = _CASE_KEYS - _INPUT_KEYS - {"id", "source"}


class _Dataset(Struct):
    id: str
    name: str


class _Example(Struct):
    id: str
    inputs: dict[str, Any] | None = None
    outputs: dict[str, Any] | None = None


async def fetch_dataset_cases(settings: Settings, dataset_name: str) -> list[dict[str, Any]]:
    """Return each example as an unvalidated case whose `id` is the example's id."""
    async with open_langsmith(settings) as client:
        dataset = await _fetch_dataset(client, dataset_name)
        examples = await _fetch_examples(client, dataset)
    return [_convert_example(example) for example in examples]


async def upload_eval_run(settings: Settings, run: EvalRun) -> str:
    """Upload `run` as one experiment for each repeat, and return the dataset's name.

    The dataset is named after the suite, because LangSmith accepts uploaded experiments only in
    datasets that an upload created.
    """
    dataset_name = f"monitor: {run.experiment.suite}"
    async with open_langsmith(settings) as client:
        for repeat in sorted({trial.repeat for trial in run.trials}):
            trials = [trial for trial in run.trials if trial.repeat == repeat]
            body = _build_upload_body(dataset_name, run.experiment, repeat, trials)
            try:
                await client.send_request(
                    "POST", "/api/v1/datasets/upload-experiment", body=body, response_type=Raw
                )
            except RequestRejectedError as error:
                # A name conflict means that an earlier attempt succeeded.
                if error.status_code != HTTPStatus.CONFLICT:
                    raise
    return dataset_name


async def _fetch_dataset(client: LangSmithClient, name: str) -> _Dataset:
    datasets = await client.send_request(
        "GET", "/api/v1/datasets", response_type=list[_Dataset], params={"name": name}
    )
    for dataset in datasets:
        if dataset.name == name:
            return dataset
    raise PermanentSourceError(f"LangSmith has no dataset named {name!r}; check the name")


async def _fetch_examples(client: LangSmithClient, dataset: _Dataset) -> list[_Example]:
    examples_by_id: dict[str, _Example] = {}
    for offset in count(0, _PAGE_SIZE):
        params = {"dataset": dataset.id, "offset": offset, "limit": _PAGE_SIZE}
        page = await client.send_request(
            "GET", "/api/v1/examples", response_type=list[_Example], params=params
        )
        examples_by_id |= {example.id: example for example in page}
        if offset + len(page) > MAX_EXAMPLES:
            raise PermanentSourceError(
                f"the dataset {dataset.name!r} has over {MAX_EXAMPLES:,} examples; split it"
            )
        if len(page) < _PAGE_SIZE:
            break
    return list(examples_by_id.values())


def _convert_example(example: _Example) -> dict[str, Any]:
    return {
        "id": example.id,
        **_convert_outputs(_drop_null_values(example.outputs)),
        **_convert_inputs(_drop_null_values(example.inputs)),
    }


def _drop_null_values(values: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (values or {}).items() if value is not None}


def _convert_outputs(outputs: dict[str, Any]) -> dict[str, Any]:
    """Return a case's expectations. Outputs that are not case keys become its `reference`."""
    expectations = {key: value for key, value in outputs.items() if key in _OUTPUT_KEYS}
    other_outputs = {key: value for key, value in outputs.items() if key not in _OUTPUT_KEYS}
    if other_outputs:
        reference = parse_agent_response(other_outputs).final_reply_text
        expectations.setdefault("reference", reference or None)
    return expectations


def _convert_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """Return a case's user input, or an empty dict if `inputs` does not end with a user message."""
    has_simulated_user = isinstance(inputs.get("user"), dict) and "goal" in inputs["user"]
    if "turns" in inputs or has_simulated_user:
        return {key: value for key, value in inputs.items() if key in _INPUT_KEYS}
    request = find_request_messages(inputs)
    if not request and len(inputs) == 1:
        request = find_request_messages(*inputs.values())
    messages = [
        message
        for message in iter_messages_reversed(request or [])
        if message.role != "tool" and message.text
    ]
    messages.reverse()
    if not messages or messages[-1].role != "user":
        return {}
    history = [{"role": message.role, "content": message.text} for message in messages[:-1]]
    return {"history": history, "input": messages[-1].text}


def _build_upload_body(
    dataset_name: str, experiment: Experiment, repeat: int, trials: Sequence[Trial]
) -> dict[str, Any]:
    run_start_time = format_iso_timestamp(int(experiment.started_at))
    name = f"{experiment.suite} {experiment.title} {run_start_time}"
    started_at = min(trial.started_at for trial in trials)
    ended_at = max(trial.started_at + trial.seconds for trial in trials)
    return {
        "experiment_name": f"{name} #{repeat}" if experiment.repeats > 1 else name,
        "experiment_start_time": format_iso_timestamp(started_at),
        "experiment_end_time": format_iso_timestamp(ended_at),
        "dataset_name": dataset_name,
        "experiment_metadata": {
            "label": experiment.label,
            "commit": experiment.commit,
            "branch": experiment.branch,
            "dirty": experiment.dirty,
            "judge_model": experiment.judge_model,
        },
        "results": [_build_result_row(dataset_name, trial) for trial in trials],
    }


def _build_result_row(dataset_name: str, trial: Trial) -> dict[str, Any]:
    first_input = next((message.text for message in trial.messages if message.role == "user"), "")
    row = {
        "row_id": str(uuid5(NAMESPACE_URL, f"{dataset_name}/{trial.case}/{trial.case_version}")),
        "inputs": {"case": trial.case, "input": first_input},
        "actual_outputs": {"messages": to_openai_messages(trial.messages)},
        "evaluation_scores": _build_scores(trial),
        "start_time": format_iso_timestamp(trial.started_at),
        "end_time": format_iso_timestamp(trial.started_at + trial.seconds),
        "run_name": trial.case,
        "run_metadata": {"judge_version": trial.judge_version},
    }
    if trial.error:
        row["error"] = trial.error
    return row


def _build_scores(trial: Trial) -> list[dict[str, Any]]:
    scores: list[dict[str, Any]] = []
    for finding in trial.findings:
        if finding.passed is not None and finding.is_on_path(trial.path):
            comment = f"{finding.text}: {finding.reason}".rstrip(": ")
            scores.append({"key": finding.key, "score": int(finding.passed), "comment": comment})
    if trial.score is not None:
        scores.append({"key": "passed", "score": int(trial.status == "passed")})
        scores.append({"key": "score", "score": round(trial.score, 4)})
    return scores
