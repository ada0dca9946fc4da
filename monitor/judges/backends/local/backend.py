"""The embedded judge: a small open model on this machine, with no API key and no server."""

import asyncio
import json
import subprocess
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import blake2b
from importlib.util import find_spec
from typing import Any

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.verdict import (
    CHARACTERS_PER_TOKEN,
    InvalidResponseError,
    PermanentJudgeError,
    ProviderConfigurationError,
    ProviderError,
    Usage,
    Verdict,
)
from monitor.judges.backends.local import runtime, weights
from monitor.judges.core.local_evaluation import evaluate_signals, find_local_rule_errors
from monitor.judges.core.local_prompt import (
    ABSTENTION_KIND,
    MAX_CONTEXT_LENGTH,
    MAX_EXCERPT_LENGTH,
    ChatMessages,
    build_excerpt,
    build_local_prompt,
    extract_transcript_features,
    find_abstention_reason,
)

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_LOCAL_EXTRA_PACKAGES = ("xllamacpp", "gguf", "huggingface_hub")
_TOKENS_PER_QUESTION = 15
_MAX_CACHED_ANSWER_COUNT = 10_000
#: If "yes" and "no" together are less probable than this, the model is not answering the question.
_MIN_ANSWER_PROBABILITY = 0.01


class LocalBackend:
    """Runs the model in a child process. `model` is a Hugging Face name, directory or GGUF file."""

    concurrency = 1

    def __init__(self, model: str = DEFAULT_LOCAL_MODEL) -> None:
        self.model_name = model
        self.model = f"local:{model}"
        #: The CPU time that the child process has used since it started.
        self.cpu_seconds = 0.0
        #: The most recent child process. None until the model is first loaded.
        self.process: subprocess.Popen[bytes] | None = None
        self._stop_process: Callable[[], object] = lambda: None
        self._lock = asyncio.Lock()
        #: The probability of yes by the digest of a prompt, least recently used first.
        self._cached_answers: OrderedDict[bytes, float] = OrderedDict()

    def get_download_notice(self) -> str | None:
        """Return a message if the model must be downloaded. Uses no network.

        Returns None without the `local` extra, because `check_readiness` then fails first.
        """
        if not _is_extra_installed() or weights.find_model_file(self.model_name) is not None:
            return None
        size = "3.4 GB" if self.model_name == DEFAULT_LOCAL_MODEL else "its weights"
        return f"Downloading {self.model_name} from Hugging Face ({size}, once)."

    async def check_readiness(self) -> None:
        """Download and load the model. Raises ProviderConfigurationError if that fails."""
        async with self._lock:
            await self._ensure_process()

    async def judge_transcript(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        """Return the verdict on `messages`, or raise JudgeError. Calls run one at a time."""
        for signal_name, message in find_local_rule_errors(judge.signals):
            raise ProviderConfigurationError(
                "judge_file", f"In the `local` section of the signal `{signal_name}`, {message}."
            )
        if reason := find_abstention_reason(messages):
            raise PermanentJudgeError(
                ABSTENTION_KIND,
                f"The embedded judge cannot read this conversation: {reason}. "
                "Set MONITOR_JUDGE_MODEL to a hosted model, and run `monitor rejudge`.",
            )
        async with self._lock:
            await self._ensure_process()
            return await self._run_in_thread(lambda: self._compute_verdict(judge, messages))

    def estimate_usage(self, judge: Judge, character_count: int) -> Usage:
        """Estimate the tokens of one verdict, assuming one question for each signal."""
        question_count = len(judge.answered_signals)
        excerpt_tokens = min(character_count, MAX_EXCERPT_LENGTH) // CHARACTERS_PER_TOKEN
        return Usage(excerpt_tokens + question_count * _TOKENS_PER_QUESTION, question_count)

    async def aclose(self) -> None:
        self._stop_process()

    async def _ensure_process(self) -> None:
        """Start the child process and wait for it to load the model, unless it is running."""
        if self.process and self.process.poll() is None:
            return
        if not _is_extra_installed():
            raise ProviderConfigurationError(
                "unknown_model",
                "The embedded judge is not installed. Install monitor with its `local` extra "
                "(`uv sync --extra local`), or set MONITOR_JUDGE_MODEL to a hosted model.",
            )
        self._stop_process()
        # -P excludes the working directory from the child's import path.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", runtime.__name__, self.model_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._stop_process = weakref.finalize(self, _kill_process, self.process)
        response = await self._run_in_thread(self._exchange_message)
        if "ready" not in response:
            self._stop_process()
            cause = response.get(
                "error", "its process exited, probably because it ran out of memory"
            )
            raise ProviderConfigurationError(
                "unknown_model",
                f"Cannot load the embedded judge's model {self.model_name}: {cause.rstrip('.')}. "
                "Check the name and the connection to Hugging Face, or set "
                "MONITOR_JUDGE_MODEL=local:PATH to a chat model's directory or GGUF file.",
            )

    async def _run_in_thread[Result](self, function: Callable[[], Result]) -> Result:
        try:
            return await asyncio.to_thread(function)
        except asyncio.CancelledError:
            # This unblocks the thread, and no later request can read the cancelled one's response.
            self._stop_process()
            raise

    def _exchange_message(self, request: ChatMessages | None = None) -> dict[str, Any]:
        """Send `request`, if any, and return the child's next response, or {} if it exited."""
        process = self.process
        assert process and process.stdin and process.stdout
        try:
            if request:
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
            response: dict[str, Any] = json.loads(process.stdout.readline())
        except OSError, ValueError:
            return {}
        self.cpu_seconds = response["cpu"]
        return response

    def _compute_verdict(self, judge: Judge, messages: Sequence[Message]) -> Verdict:
        excerpt, truncation_note = build_excerpt(messages)
        if not excerpt:
            raise PermanentJudgeError("empty", "The conversation contains no text to judge.")
        if len(judge.context.strip()) > MAX_CONTEXT_LENGTH:
            context_note = f"context cut to {MAX_CONTEXT_LENGTH:,} characters"
            truncation_note = "; ".join(filter(None, (context_note, truncation_note)))
        usages: list[Usage] = []

        def ask_question(question: str) -> float:
            return self._get_yes_probability(build_local_prompt(judge, excerpt, question), usages)

        features = extract_transcript_features(messages)
        values, probabilities = evaluate_signals(judge.signals, ask_question, features)
        answers = " ".join(
            f"{question} {probability:.0%}." for question, probability in probabilities.items()
        )
        tool_note = "A tool's last result reads as a failure. " if features.tool_failed else ""
        return Verdict(
            judge_version=judge.version,
            signals=values,
            reasoning=f"{tool_note}The embedded model's probability of yes: {answers}",
            shortened=truncation_note,
            usage=sum(usages, Usage()),
        )

    def _get_yes_probability(self, prompt: ChatMessages, usages: list[Usage]) -> float:
        """Query the model unless it has answered `prompt` before, as for an identical excerpt."""
        key = blake2b(json.dumps(prompt).encode(), digest_size=16).digest()
        if key not in self._cached_answers:
            self._cached_answers[key] = self._query_yes_probability(prompt, usages)
            if len(self._cached_answers) > _MAX_CACHED_ANSWER_COUNT:
                self._cached_answers.popitem(last=False)
        self._cached_answers.move_to_end(key)
        return self._cached_answers[key]

    def _query_yes_probability(self, prompt: ChatMessages, usages: list[Usage]) -> float:
        """Return P(yes) / (P(yes) + P(no)) for `prompt`, and append its usage to `usages`."""
        response = self._exchange_message(prompt)
        if not response:
            self._stop_process()
            message = "The embedded judge's process exited. Check that it has enough memory."
            raise ProviderError("crashed", message, sum(usages, Usage()))
        if "error" in response:
            message = (
                f"{self.model_name} could not process the prompt ({response['error']}). "
                "Shorten the examples and the context, or use another chat model."
            )
            raise InvalidResponseError("invalid_reply", message, sum(usages, Usage()))
        usages.append(Usage(response["tokens"], 1))
        answer_probability = response["yes"] + response["no"]
        if answer_probability < _MIN_ANSWER_PROBABILITY:
            message = f"{self.model_name} answered neither yes nor no. Use a chat model."
            raise InvalidResponseError("invalid_reply", message, sum(usages, Usage()))
        return float(response["yes"] / answer_probability)


def _is_extra_installed() -> bool:
    return all(find_spec(package) for package in _LOCAL_EXTRA_PACKAGES)


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
