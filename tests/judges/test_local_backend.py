"""The real runtime with the smallest model. Accuracy is measured by the benchmark, not here."""

import asyncio
import json
import re
import subprocess
import sys

import pytest

from monitor.domain.conversation import Message
from monitor.domain.judge import Judge
from monitor.domain.signals import YesNo
from monitor.domain.verdict import (
    InvalidResponseError,
    PermanentJudgeError,
    ProviderConfigurationError,
)
from monitor.judges.backends.local import backend as backend_module
from monitor.judges.backends.local import weights as local_weights
from monitor.judges.backends.local.backend import LocalBackend
from monitor.judges.loader import load_judge_files
from tests.support.servers import skip_or_fail_unavailable

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [Message("user", "My VPN drops."), Message("assistant", "Switch it to TCP.")]


def build_judge(*questions, **fields):
    signals = {
        f"s{index}": YesNo(type="yes_no", question=question, **fields)
        for index, question in enumerate(questions)
    }
    return Judge(model="local:small", instructions="", signals=signals)


@pytest.fixture(scope="module")
def gguf_path():
    try:
        return local_weights.prepare_gguf_file(SMALL_MODEL)
    except Exception as error:
        skip_or_fail_unavailable(f"{SMALL_MODEL} ({error})")


@pytest.fixture(scope="module")
def backend(gguf_path):
    backend = LocalBackend(SMALL_MODEL)
    yield backend
    asyncio.run(backend.aclose())


async def test_shipped_judge_returns_every_embedded_signal_without_output(backend, capfd):
    assert backend.get_download_notice() is None
    judge = Judge.from_files(load_judge_files(None), backend.model)
    verdict = await backend.judge_transcript(judge, MESSAGES)
    assert backend.model == f"local:{SMALL_MODEL}"
    assert verdict.judge_version == judge.version
    assert verdict.signals.keys() == judge.signals.keys() - {"tone", "agent_error"}
    assert all(value in judge.signals[name].values for name, value in verdict.signals.items())
    assert verdict.usage.output_tokens == len(re.findall(r"\? \d+%", verdict.reasoning)) > 1
    assert capfd.readouterr() == ("", "")


async def test_excerpt_is_processed_once_for_all_questions(backend):
    long_messages = [Message("user", "My VPN drops again and again. " * 15)]
    one_question_verdict = await backend.judge_transcript(
        build_judge("Is it solved?"), long_messages
    )
    await backend.judge_transcript(build_judge("Is it solved?"), MESSAGES)
    three_question_verdict = await backend.judge_transcript(
        build_judge("Is it solved?", "Is it rude?", "Is it late?"), long_messages
    )
    assert one_question_verdict.usage.input_tokens > 100
    assert (
        100
        < three_question_verdict.usage.input_tokens
        < one_question_verdict.usage.input_tokens + 40
    )


async def test_failed_call_does_not_affect_later_calls(backend):
    with pytest.raises(PermanentJudgeError):
        await backend.judge_transcript(build_judge("Is it solved?"), [Message("user")])
    rules = [{"value": True, "ask": "Is it solved?"}]
    examples = [{"chat": "7" * 500, "answers": {"A?": True}}] * 10
    oversized_judge = build_judge(
        "Q?", local={"rules": rules, "otherwise": False, "examples": examples}
    )
    with pytest.raises(InvalidResponseError, match="Shorten the examples"):
        await backend.judge_transcript(oversized_judge, MESSAGES)
    with pytest.raises(ProviderConfigurationError, match="`maybe` is not a value"):
        await backend.judge_transcript(
            build_judge("Q?", local={"rules": rules, "otherwise": "maybe"}), MESSAGES
        )
    assert (
        await backend.judge_transcript(build_judge("Is it over?"), MESSAGES)
    ).usage.output_tokens == 1


async def test_identical_excerpts_share_a_call(backend):
    judge = build_judge("Is it done?")
    first = await backend.judge_transcript(judge, MESSAGES)
    repeated = await backend.judge_transcript(judge, list(MESSAGES))
    different = await backend.judge_transcript(judge, MESSAGES[:1])
    assert [verdict.usage.output_tokens for verdict in (first, repeated, different)] == [1, 0, 1]
    assert (repeated.signals, repeated.reasoning) == (first.signals, first.reasoning)


async def test_cancelled_load_kills_process_and_next_call_restarts_it(gguf_path, tmp_path):
    (tmp_path / "mine.gguf").symlink_to(gguf_path)
    backend = LocalBackend(str(tmp_path))
    load_task = asyncio.create_task(backend.check_readiness())
    await asyncio.sleep(0)
    process = backend.process
    load_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await load_task
    assert process.poll() is not None
    assert "s0" in (await backend.judge_transcript(build_judge("Is it solved?"), MESSAGES)).signals
    await backend.aclose()
    assert backend.process.poll() is not None


RUNTIME_SCRIPT = """
import pathlib, sys, urllib.error, urllib.request
from monitor.judges.backends.local.runtime import load_model
model = load_model(pathlib.Path(sys.argv[1]))
request = {"prompt": "Monday, Tuesday, Wednesday, Thursday,", "max_tokens": 3, "temperature": 0}
print(model.handle_completions(request)["choices"][0]["text"])
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
try:
    opener.open(f"{model.listening_address}/slots")
except urllib.error.HTTPError as error:
    print(model.listening_address, error.code)
"""


def test_converted_model_completes_text_and_port_requires_a_key(gguf_path):
    output = subprocess.check_output([sys.executable, "-c", RUNTIME_SCRIPT, gguf_path], text=True)
    assert "Friday, Saturday" in output
    assert re.search(r"http://127\.0\.0\.1:\d+ 401", output)


async def test_missing_or_corrupt_model_error_names_the_cause(tmp_path):
    with pytest.raises(ProviderConfigurationError, match=r"there is no file .*local:PATH"):
        await LocalBackend(str(tmp_path)).check_readiness()
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    with pytest.raises(ProviderConfigurationError, match=r"not a model that llama\.cpp can load"):
        await LocalBackend(str(tmp_path)).check_readiness()


async def test_offline_hub_error_names_the_fix(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    backend = LocalBackend("nobody/nothing")
    assert "Downloading nobody/nothing" in backend.get_download_notice()
    with pytest.raises(
        ProviderConfigurationError, match=r"nobody/nothing.*connection to Hugging Face"
    ):
        await backend.check_readiness()


def test_unsupported_safetensors_architecture_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda _: tmp_path)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text(json.dumps({"model_type": "gemma"}))
    with pytest.raises(ValueError, match=r"specify a \.gguf file"):
        local_weights.prepare_gguf_file(str(tmp_path))


async def test_missing_extra_error_names_the_fix(monkeypatch):
    monkeypatch.setattr(backend_module, "find_spec", lambda _: None)
    assert LocalBackend().get_download_notice() is None
    with pytest.raises(ProviderConfigurationError, match="`local` extra"):
        await LocalBackend().check_readiness()


def test_importing_backend_does_not_import_the_extra():
    program = "import sys, monitor.judges.backends.local.backend; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"xllamacpp", "gguf", "numpy", "huggingface_hub"} & set(module_names)
