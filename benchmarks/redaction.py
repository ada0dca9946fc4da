"""Missed values, lost values and CPU time of redaction, beside Presidio on the same cases."""

import argparse
import json
import random
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.conversations import (
    CONVERSATION_COUNT,
    PAYLOAD_FORMATS,
    build_traces,
    measure_min_milliseconds,
)
from benchmarks.redaction_cases import Case, load_cases
from monitor.domain.conversation import Message, ToolCall, Trace
from monitor.transcripts.assembly import assemble_transcript
from monitor.transcripts.metadata import flatten_metadata
from monitor.transcripts.redaction import (
    PLACEHOLDER_PATTERN,
    Redactor,
    needs_thread_redaction,
    redact_messages,
    redact_thread,
)
from monitor.transcripts.turns import parse_turn


def build_message(role: str, text: str) -> Message:
    if role == "C":
        return Message("assistant", tool_calls=(ToolCall("tool", text),))
    return Message({"U": "user", "A": "assistant", "T": "tool"}[role], text)


def redact_parts(parts: Sequence[tuple[str, str]], redactor: Redactor) -> list[str]:
    """Return the redacted text of each (role prefix, text) in `parts`."""
    if parts[0][0] == "M":
        metadata = flatten_metadata(json.loads(parts[0][1]), redactor)
        return [" ".join(metadata.values())]
    messages = redact_messages([build_message(*part) for part in parts], redactor)
    return [message.text or message.tool_calls[0].arguments for message in messages]


def print_scores(
    name: str, cases: Sequence[Case], outputs: Sequence[Sequence[str]], *, is_verbose: bool
) -> None:
    missed_count = lost_count = 0
    for case, output in zip(cases, outputs, strict=True):
        missed, lost = case.list_missed_values(output), case.list_lost_values(output)
        missed_count += len(missed)
        lost_count += len(lost)
        if is_verbose and (missed or lost):
            print(f"    missed {missed}, lost {lost}: {' ¶ '.join(output)}")
    sensitive_count = sum(len(case.list_values("«»")) for case in cases)
    needed_count = sum(len(case.list_values("⟦⟧")) for case in cases)
    print(
        f"  {name:42} missed {missed_count:3} of {sensitive_count}"
        f" ({1 - missed_count / sensitive_count:.1%} caught), lost {lost_count:3} of {needed_count}"
        f" ({1 - lost_count / needed_count:.1%} kept)"
    )


def compare_systems(
    cases: Sequence[Case], presidio_python: str | None, *, is_verbose: bool
) -> None:
    inputs = [case.parts for case in cases]
    # Neither system is charged for loading its data. A new redactor has an empty cache.
    for parts in inputs:
        redact_parts([(role, f"{text} ") for role, text in parts], Redactor(b"warm-up"))
    redactor = Redactor(b"benchmark")
    start = time.process_time()
    outputs = [redact_parts(parts, redactor) for parts in inputs]
    results = {"monitor": (outputs, time.process_time() - start)}
    if presidio_python:
        process = subprocess.run(
            [presidio_python, "-P", str(Path(__file__).with_name("redaction_presidio.py"))],
            input=json.dumps([text for parts in inputs for _, text in parts]),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        for name, (texts, cpu_seconds) in json.loads(process.stdout).items():
            remaining_texts = iter(texts)
            grouped = [list(islice(remaining_texts, len(parts))) for parts in inputs]
            results[name] = (grouped, cpu_seconds)
    for title, is_held_out in (("Development", False), ("Held out", True)):
        indexes = [index for index, case in enumerate(cases) if case.is_held_out == is_held_out]
        if indexes:
            print(f"{title}: {len(indexes)} cases")
            for name, (outputs, _) in results.items():
                print_scores(
                    name,
                    [cases[index] for index in indexes],
                    [outputs[index] for index in indexes],
                    is_verbose=is_verbose and name == "monitor",
                )
    for name, (_, cpu_seconds) in results.items():
        print(f"{name:44} {cpu_seconds / len(cases) * 1000:.3f} ms of CPU a case")


def list_replaced_values(original: str, redacted: str) -> list[tuple[str, str]]:
    """Return the category and the original text of each placeholder in `redacted`."""
    categories = [tag[1:].partition(":")[0] for tag in PLACEHOLDER_PATTERN.findall(redacted)]
    pattern = "(.+?)".join(map(re.escape, PLACEHOLDER_PATTERN.split(redacted)))
    match = re.fullmatch(pattern, original, re.DOTALL) if categories else None
    return list(zip(categories, match.groups(), strict=True)) if match else []


def audit_file(path: Path) -> None:
    """Print every value that is redacted in a JSON Lines file of OpenAI-format conversations."""
    redactor = Redactor(b"benchmark")
    counts: dict[str, Counter[str]] = {}
    cpu_seconds = character_count = 0.0
    lines = path.read_text(encoding="utf-8").splitlines()
    for line in lines:
        parts = []
        for message in json.loads(line)["messages"]:
            if message["content"] and message["role"] != "system":
                parts.append((message["role"][0].upper(), message["content"]))
            calls = message.get("tool_calls") or ()
            parts += [("C", call["function"]["arguments"]) for call in calls]
        start = time.process_time()
        outputs = redact_parts(parts, redactor)
        cpu_seconds += time.process_time() - start
        for (_, text), output in zip(parts, outputs, strict=True):
            character_count += len(text)
            for category, value in list_replaced_values(text, output):
                counts.setdefault(category, Counter())[value] += 1
    print(
        f"{path.name}: {len(lines)} conversations of {character_count / len(lines):,.0f} "
        f"characters, {cpu_seconds / len(lines) * 1000:.2f} ms of CPU each"
    )
    for category, values in counts.items():
        print(f"  {category}: {values.total()} replaced: {dict(values.most_common())}")


class PassThroughRedactor(Redactor):
    def start_recording(self, known_digests: Iterable[str] = ()) -> Redactor:
        return self

    def __call__(self, text: str) -> str:
        return text


def assemble_threads(threads: list[list[Trace]], redactor: Redactor) -> None:
    for traces in threads:
        turns = [parse_turn(trace, redactor) for trace in traces]
        if not isinstance(redactor, PassThroughRedactor) and any(
            map(needs_thread_redaction, turns)
        ):
            turns = redact_thread(turns, redactor)
        assemble_transcript(turns)


def print_added_cost() -> None:
    """Print the CPU time that redaction adds to the conversations of `benchmarks.conversations`."""
    rng = random.Random(1)
    for payload_format in PAYLOAD_FORMATS:
        threads = [build_traces(payload_format, rng) for _ in range(CONVERSATION_COUNT)]
        without, with_redaction = (
            measure_min_milliseconds(partial(assemble_threads, threads, redactor), 5)
            for redactor in (PassThroughRedactor(b""), Redactor(b""))
        )
        added = (with_redaction - without) / CONVERSATION_COUNT
        print(f"{payload_format:32} redaction adds {added:.2f} ms a conversation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presidio", metavar="PYTHON", help="a Python that has presidio-analyzer")
    parser.add_argument("--development", action="store_true", help="skip the held-out cases")
    parser.add_argument("--verbose", action="store_true", help="print each failed case")
    parser.add_argument(
        "--audit", type=Path, nargs="+", help="list what is redacted in these files"
    )
    parser.add_argument("--cost", action="store_true", help="measure the CPU time a conversation")
    arguments = parser.parse_args()
    if arguments.cost:
        print_added_cost()
        return
    if arguments.audit:
        for path in arguments.audit:
            audit_file(path)
        return
    cases = [case for case in load_cases() if not (arguments.development and case.is_held_out)]
    compare_systems(cases, arguments.presidio, is_verbose=arguments.verbose)


if __name__ == "__main__":
    main()
