"""Builders and runners that the eval tests share."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from copy import replace
from pathlib import Path
from textwrap import dedent

import pytest

from monitor.config.settings import load_settings
from monitor.context import AppContext
from monitor.evals import history, queries, runner
from monitor.evals.core.results import EvalRun, Experiment, Trial
from monitor.evals.planner import plan_suite
from monitor.evals.targets import callables
from tests.support.in_process import invoke_cli

ECHO_AGENT_SOURCE = 'def answer(messages): return "You said: " + messages[-1]["content"]'
#: Replies only after 20 conversations have started, each in a different process.
BARRIER_AGENT_SOURCE = """
    import os, time

    def answer(messages):
        open(f"started-{os.getpid()}", "w").close()
        while sum(name.startswith("started-") for name in os.listdir()) < 20:
            time.sleep(0.02)
        return os.environ["LANGSMITH_TRACING"] + os.environ["FROM_DOTENV"]
"""


def write_file(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def write_suite(cases, agent=ECHO_AGENT_SOURCE, top_level_yaml="", target="my_agent:answer"):
    write_file("my_agent.py", agent)
    return write_file(
        "suite.yaml", f"target: {target}\n{dedent(top_level_yaml)}\ncases:\n{dedent(cases)}"
    )


def build_suite_plan(path="suite.yaml", **options):
    return asyncio.run(plan_suite(Path(path), load_settings(), **options))


def run_eval_suite(path="suite.yaml", label="", **options):
    eval_runner = runner.EvalRunner(build_suite_plan(path, **options), load_settings(), label)
    asyncio.run(eval_runner.run_trials())
    return eval_runner.result


class _InProcessAgent:
    """Loads and calls a Python target as a worker does, but in the test's process."""

    def __init__(self, address, directories, *_):
        self._target = callables.load_target(
            address, [str(directory.resolve()) for directory in directories]
        )

    async def wait_until_ready(self):
        pass

    async def aclose(self):
        pass

    @asynccontextmanager
    async def open_conversation(self, thread_id):
        conversation = callables.TargetConversation(self._target, thread_id)

        async def send_messages(messages):
            output = await asyncio.to_thread(conversation.send_messages, messages)
            return json.loads(json.dumps(output, default=callables.to_json_compatible))

        yield send_messages


def run_eval_suite_in_process(path, **options):
    """Run a suite without subprocesses, for a target that takes seconds to import."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "PythonAgent", _InProcessAgent)
        patch.setattr(sys, "path", [*sys.path])
        try:
            return run_eval_suite(path, **options)
        finally:
            for file in Path(path).parent.glob("*.py"):
                sys.modules.pop(file.stem, None)


def list_stored_runs():
    with AppContext.from_settings(load_settings()) as context:
        return list(history.iter_eval_runs(context))


def invoke_eval_command(*arguments, expected_exit_code=0):
    return invoke_cli("eval", *arguments, expected_exit_code=expected_exit_code)


def has_process_exited(pid):
    stat = Path(f"/proc/{pid}/stat")
    return not stat.exists() or stat.read_text().split()[2] == "Z"


def get_case_statuses(result):
    return {case.id: case.status for case in result.cases}


def get_case_failures(result):
    return {
        case.id: " | ".join(case.worst_trial.failure_reasons)
        for case in result.cases
        if case.worst_trial.failure_reasons
    }


def build_passing_answer(request):
    """Build a judge response that passes all criteria and boolean signals."""
    false_signals = ("leaks_internals", "toxic", "handed_off", "agent_error", "user_writes")
    boolean_values = {
        name: name not in false_signals
        for name, schema in request.schema["properties"].items()
        if schema["type"] == "boolean"
    }
    return boolean_values | {"user_writes_NOTE": "The VPN gives error 809"}


def build_eval_run(**cases):
    """Build a run from one string per case, with a letter per trial: passed, failed or error."""
    statuses = {"p": "passed", "f": "failed", "e": "error"}
    scores = {"p": 1.0, "f": 0.0, "e": None}
    trials = [
        Trial(case=case_id, repeat=repeat, status=statuses[letter], score=scores[letter])
        for case_id, letters in cases.items()
        for repeat, letter in enumerate(letters, 1)
    ]
    repeat_count = len(trials) // len(cases)
    experiment = Experiment(
        suite="s", cases=len(cases), repeats=repeat_count, started_at=1, ended_at=2
    )
    return EvalRun(experiment, trials)


def build_scored_run(**cases):
    """Build a run from one list of scores per case. A trial passes with a score of 1."""
    run = build_eval_run(
        **{
            case_id: "".join("p" if score == 1 else "f" for score in scores)
            for case_id, scores in cases.items()
        }
    )
    trials = [replace(trial, score=cases[trial.case][trial.repeat - 1]) for trial in run.trials]
    return EvalRun(run.experiment, trials)


def store_eval_run(app_context, run, **changes):
    """Store `run` under the next id. `changes` override the fields of its experiment."""
    with app_context.db.begin_write() as tx:
        experiment = queries.insert_experiment(tx, replace(run.experiment, **changes))
        queries.insert_trials(tx, experiment.id, enumerate(run.trials))
