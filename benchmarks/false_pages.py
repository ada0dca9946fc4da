"""False pages of a whole project, on all its metrics, in the simulator and through `monitor score`.

uv run python -m benchmarks.false_pages simulate [--months N] [--scenario NAME] [--equal-thresholds]
uv run python -m benchmarks.false_pages score [--histories N]

The thresholds were chosen on seeds under 100.
"""

import argparse
import asyncio
import io
import json
import re
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
from structlog.testing import capture_logs

from benchmarks.drop_traffic import SessionProfiles
from benchmarks.drops import (
    HISTORY_SECONDS,
    MONTH_SECONDS,
    SIGNALS,
    SimulatedProject,
    TrafficModel,
    process_buckets,
)
from monitor.cli.ingestion import score_files
from monitor.config.settings import Settings
from monitor.domain.durations import DAY
from monitor.domain.timestamps import format_iso_timestamp
from monitor.domain.verdict import PermanentJudgeError, Usage, Verdict
from monitor.drops.core import detector
from monitor.drops.core.detector import DropDetector

SCENARIOS = {
    "200 a day": TrafficModel(200),
    "2,000 a day": TrafficModel(2000),
    "20,000 a day, weekends differ": TrafficModel(20_000, has_weekend_seasonality=True),
}
SCORED_HISTORY_SECONDS = 20 * DAY
PROFILES = SessionProfiles()


class ScriptedBackend:
    """A judge that returns the signals of the profile whose index is in the transcript."""

    model = "scripted"
    concurrency = 64

    async def judge_transcript(self, judge, messages):
        signals = PROFILES.sessions[int(re.search(r"\d+", messages[0].text)[0])].signals
        if signals is None:
            raise PermanentJudgeError("refusal", "scripted")
        return Verdict(judge_version=judge.version, signals=signals, reasoning="")

    def estimate_usage(self, judge, character_count):
        return Usage()

    def get_download_notice(self):
        return None

    async def check_readiness(self):
        pass

    async def aclose(self):
        pass


def draw_history(rng, traffic, duration_seconds):
    """Return the bucket starts, and the session counts by bucket and profile."""
    parameters = SimulatedProject(rng, traffic).compute_bucket_parameters(0, duration_seconds)
    return parameters.starts, PROFILES.draw_counts(rng, parameters)


def detect_drops(starts, counts):
    drop_detector = DropDetector(SIGNALS)
    process_buckets(drop_detector, PROFILES.generate_buckets(starts, counts))
    return drop_detector.drops


def score_history(directory, starts, counts):
    """Run `monitor score` on a file of the sessions, and return the drops of its JSON report."""
    path = directory / "history.jsonl"
    with path.open("w") as file:
        for row, profile in zip(*np.nonzero(counts), strict=True):
            timestamp = format_iso_timestamp(float(starts[row] + 60))
            call = {"id": "1", "function": {"name": "transfer", "arguments": "{}"}}
            is_handed_off = PROFILES.sessions[profile].handoff == "yes"
            messages = [
                {"role": "user", "content": f"Profile {profile}", "timestamp": timestamp},
                {"role": "assistant", "content": "Done.", "timestamp": timestamp}
                | ({"tool_calls": [call]} if is_handed_off else {}),
            ]
            for index in range(counts[row, profile]):
                print(
                    json.dumps({"id": f"{row}-{profile}-{index}", "messages": messages}), file=file
                )
    settings = Settings(
        _env_file=None, database_url=f"sqlite:///{directory}/monitor.db", handoff_tools="transfer"
    )
    with (
        patch("monitor.judges.startup.open_backend", return_value=ScriptedBackend()),
        redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output,
        redirect_stderr(io.StringIO()),
        capture_logs(),
    ):
        asyncio.run(score_files(settings, [path], "files", as_json=True))
    report = json.loads(output.buffer.getvalue())["projects"]["files"]
    assert report["sessions"] == counts.sum()
    return report["drops"]


def print_simulated_pages(rng, month_count, scenario_names):
    print("| Sessions | False pages a month | By metric | False declines |\n|---|---|---|---|")
    for name in scenario_names:
        traffic = SCENARIOS[name]
        pages, decline_count = Counter(), 0
        for _ in range(month_count):
            starts, counts = draw_history(rng, traffic, HISTORY_SECONDS + MONTH_SECONDS)
            for drop in detect_drops(starts, counts):
                if drop.kind == "decline":
                    decline_count += 1
                elif drop.detected_at > starts[0] + HISTORY_SECONDS:
                    pages[drop.metric] += 1
        rate = f"{pages.total() / month_count:.3f} ({pages.total()} in {month_count})"
        by_metric = ", ".join(f"{metric} {count}" for metric, count in pages.most_common())
        print(f"| {name} | {rate} | {by_metric} | {decline_count} |", flush=True)


def print_scored_pages(rng, history_count):
    page_count = match_count = 0
    for _ in range(history_count):
        starts, counts = draw_history(rng, TrafficModel(200), SCORED_HISTORY_SECONDS)
        with tempfile.TemporaryDirectory() as directory:
            drops = score_history(Path(directory), starts, counts)
        page_count += sum(drop["kind"] == "sudden" for drop in drops)
        match_count += [(drop["metric"], drop["detected_at"]) for drop in drops] == [
            (drop.metric, format_iso_timestamp(drop.detected_at))
            for drop in detect_drops(starts, counts)
        ]
    print(f"{page_count} false pages in {history_count} histories of 20 days at 200 a day.")
    print(f"The simulator found the same drops in {match_count} of them.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["simulate", "score"])
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--months", type=int, default=100)
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    parser.add_argument("--histories", type=int, default=22)
    parser.add_argument(
        "--equal-thresholds", action="store_true", help="give every metric those of resolution"
    )
    arguments = parser.parse_args()
    if arguments.equal_thresholds:
        detector.THRESHOLD_INCREASES, detector.DEFAULT_THRESHOLD_INCREASE = {}, 0.0
    rng = np.random.default_rng(arguments.seed)
    if arguments.mode == "simulate":
        print_simulated_pages(rng, arguments.months, arguments.scenario or SCENARIOS)
    else:
        print_scored_pages(rng, arguments.histories)
    print(f"Total CPU time: {time.process_time():.0f} s.")


if __name__ == "__main__":
    main()
