"""The child process that runs the embedded model. Requests and responses are JSON lines.

llama.cpp holds the GIL while it loads a model, and neither loading nor a download can be
interrupted. In a thread they would block the daemon and its handling of Ctrl-C.
"""

import json
import math
import os
import secrets
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

lazy import xllamacpp  # type: ignore[import-untyped]

from monitor.judges.backends.local.weights import prepare_gguf_file

#: Enough for the examples, the judge's context and an excerpt, in any writing system.
_CONTEXT_WINDOW_TOKENS = 4096
#: A small model is limited by memory bandwidth, so more threads would only occupy cores.
_MAX_THREADS = 8
_MAX_ERROR_LENGTH = 300


def load_model(path: Path) -> Any:
    """Load the GGUF file at `path`. Raises ValueError if llama.cpp rejects it."""
    # Spin-waiting threads make a loaded machine many times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")

    options = xllamacpp.CommonParams()
    options.model.path = str(path)
    options.n_ctx = _CONTEXT_WINDOW_TOKENS
    # One slot caches the last prompt for the next question. Older prompts are not cached.
    options.n_parallel = 1
    options.cache_ram_mib = 0
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
    options.cpuparams.n_threads = thread_count
    options.cpuparams_batch.n_threads = thread_count
    options.warmup = False
    options.verbosity = 0
    # The library always opens a port. It is called in-process, so a random key locks the port.
    options.hostnames = ["127.0.0.1"]
    options.port = 0
    options.ui = False
    options.api_keys = [secrets.token_hex()]
    try:
        return xllamacpp.Server(options)
    except RuntimeError:
        raise ValueError(f"{path} is not a model that llama.cpp can load") from None


def _answer_question(model: Any, messages: list[dict[str, str]]) -> dict[str, object]:
    """Return the probabilities of "yes" and "no" as the next token, and the uncached tokens."""
    completion = model.handle_chat_completions(
        {
            "messages": messages,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 20,
            "chat_template_kwargs": {"enable_thinking": False},
        }
    )
    if "error" in completion:
        # The error's message could quote the conversation, so only its type is returned.
        return {"error": completion["error"]["type"]}
    probabilities = {"yes": 0.0, "no": 0.0}
    logprobs = completion["choices"][0].get("logprobs") or {}
    for position in logprobs.get("content", ()):
        for candidate in position["top_logprobs"]:
            token = candidate["token"].strip().lower()
            if token in probabilities:
                probabilities[token] += math.exp(candidate["logprob"])
    usage = completion["usage"]
    uncached_tokens = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return {**probabilities, "tokens": uncached_tokens}


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(1)


def main(model_name: str) -> None:
    """Load `model_name`, report readiness, then answer each request on stdin."""
    # Ctrl-C is sent to the whole process group, but the parent decides when this process stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Redirect stdout to stderr, so that a library's output cannot be parsed as a response.
    response_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send_response(**fields: object) -> None:
        print(json.dumps({**fields, "cpu": time.process_time()}), file=response_stream, flush=True)

    try:
        model = load_model(prepare_gguf_file(model_name))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        send_response(error=first_line[:_MAX_ERROR_LENGTH] or type(error).__name__)
        return
    send_response(ready=True)
    for line in sys.stdin:
        try:
            send_response(**_answer_question(model, json.loads(line)))
        except Exception as error:
            send_response(error=type(error).__name__)


if __name__ == "__main__":
    main(sys.argv[1])
