"""`monitor eval run` as a whole command, beside the langsmith SDK's `aevaluate`.

Each case waits 6 s in the agent and 2 s in the judge, which is a loopback fake of OpenAI. So
one after the other, 20 cases take at least 160 s, and each speed-up is relative to that time. Every
run starts with an empty database. `aevaluate` uploads nothing, and is given a slot and a thread for
each case. The `cpu` job has no judge, and computes for 0.5 s a case.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.openai import FakeOpenAI
from tests.support.servers import serve_app

AGENT_LATENCY, JUDGE_LATENCY = 6, 2
CRITERION = "Asks which client version is installed"

TARGETS_SOURCE = f"""
import asyncio, time

async def waiting(messages):
    await asyncio.sleep({AGENT_LATENCY})
    return "Which version is installed?"

def blocking(messages):
    time.sleep({AGENT_LATENCY})
    return "Which version is installed?"

def computing(messages):
    until = time.thread_time() + 0.5
    while time.thread_time() < until:
        pass
    return "Which version is installed?"
"""

PEER_SOURCE = f"""
import asyncio, json, sys, uuid
from concurrent.futures import ThreadPoolExecutor
import openai, targets
from langsmith import aevaluate, schemas

kind, count = sys.argv[1], int(sys.argv[2])
client = openai.AsyncOpenAI()
shape = {{"type": "object", "properties": {{"criterion_1": {{"type": "boolean"}}}}}}

async def target(inputs):
    agent = getattr(targets, kind)
    reply = agent(inputs) if kind == "waiting" else asyncio.to_thread(agent, inputs)
    return {{"output": await reply}}

async def criterion(outputs):
    reply = await client.chat.completions.create(
        model="gpt-6-luna",
        messages=[{{"role": "user", "content": "{CRITERION}? " + outputs["output"]}}],
        response_format={{"type": "json_schema", "json_schema": {{"name": "v", "schema": shape}}}},
    )
    return json.loads(reply.choices[0].message.content)["criterion_1"]

async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(count + 8))
    data = [
        schemas.Example(id=uuid.uuid4(), dataset_id=uuid.UUID(int=1), inputs={{"input": str(n)}})
        for n in range(count)
    ]
    judges = [] if kind == "computing" else [criterion]
    results = await aevaluate(
        target, data=data, evaluators=judges, max_concurrency=count, upload_results=False
    )
    rows = [row async for row in results]
    scores = [each.score for row in rows for each in row["evaluation_results"]["results"]]
    assert len(rows) == count and scores == [True] * count * len(judges), scores

asyncio.run(main())
"""

#: The target, the number of cases, and the options of `monitor eval run`.
JOBS = {
    "async": ("waiting", 20, []),
    "blocking": ("blocking", 20, []),
    "async-500": ("waiting", 500, ["--concurrency", "500"]),
    "blocking-500": ("blocking", 500, ["--concurrency", "500"]),
    "cpu": ("computing", 20, ["--checks-only"]),
}


def time_eval_command(command: list[str], target: str, case_count: int, url: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "targets.py").write_text(TARGETS_SOURCE)
        (directory / "peer.py").write_text(PEER_SOURCE)
        lines = (
            f"  - {{input: Ticket {index}, criteria: [{CRITERION}]}}\n"
            for index in range(case_count)
        )
        (directory / "suite.yaml").write_text(f"target: targets:{target}\ncases:\n{''.join(lines)}")
        setting_prefixes = ("MONITOR_", "LANGSMITH_", "LANGCHAIN_", "OPENAI_", "AZURE_OPENAI_")
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith(setting_prefixes)
        } | {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "sk-fake",
            "LANGSMITH_ENDPOINT": url,
        }
        start = time.perf_counter()
        process = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; all by default")
    parser.add_argument(
        "--rounds", type=int, default=1, help="report the median of this many rounds"
    )
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    judge = FakeOpenAI(
        latency_seconds=JUDGE_LATENCY,
        answer=lambda _: {"criterion_1": True},
        should_record_requests=False,
    )
    with serve_app(judge.app) as url:
        for job in options.jobs or JOBS:
            target, case_count, flags = JOBS[job]
            sequential_seconds = case_count * (
                0.5 if target == "computing" else AGENT_LATENCY + JUDGE_LATENCY
            )
            commands = {"monitor": ["-m", "monitor", "eval", "run", "suite.yaml", *flags]}
            if not options.no_peer:
                commands["aevaluate"] = ["peer.py", target, str(case_count)]
            for tool, arguments in commands.items():
                command = [sys.executable, *arguments]
                duration = median(
                    time_eval_command(command, target, case_count, url)
                    for _ in range(options.rounds)
                )
                load = f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
                print(
                    f"{job:<13}{tool:<10}{duration:6.2f} s "
                    f"{sequential_seconds / duration:6.1f}x sequential ({load})"
                )


if __name__ == "__main__":
    main()
