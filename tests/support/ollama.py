"""A real OpenAI-compatible server with a small model, to test the integration but not accuracy."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from huggingface_hub import snapshot_download

from monitor.judges.backends.local.weights import limit_hub_timeout
from tests.support.servers import (
    find_free_port,
    require_executable,
    skip_or_fail_unavailable,
    start_process,
    wait_until,
)

MODEL_REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL = "smollm2-360m-instruct"
# One thread, because multiple threads busy-wait for each other on a loaded machine.
_MODELFILE = """FROM .
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
TEMPLATE "{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"
"""


@contextmanager
def start_ollama(context_length=4096):
    """Start Ollama and yield (base_url, model). The first call downloads and imports the model."""
    executable = require_executable("ollama")
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_directory = cache_home / "monitor-tests"
    models_directory = cache_directory / "ollama"
    models_directory.mkdir(parents=True, exist_ok=True)
    address = f"127.0.0.1:{find_free_port()}"
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {
            "HOME": home,
            "OLLAMA_HOST": address,
            "OLLAMA_MODELS": str(models_directory),
            "OLLAMA_CONTEXT_LENGTH": str(context_length),
            "OLLAMA_NO_CLOUD": "1",
            # Otherwise a starting server deletes the files that another one is importing.
            "OLLAMA_NOPRUNE": "1",
        }
        output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with start_process(executable, "serve", env=env, **output_options) as server:
            try:
                wait_until(lambda: urlopen(f"http://{address}/api/version").read())
                with FileLock(cache_directory / "ollama.lock"):
                    if subprocess.call([executable, "show", MODEL], env=env, **output_options):
                        _import_model(executable, env, Path(home) / "Modelfile")
                yield f"http://{address}/v1", MODEL
            finally:
                # SIGKILL would orphan the subprocess that runs the model.
                server.terminate()
                server.wait(30)


def _import_model(executable, env, modelfile):
    limit_hub_timeout()
    try:
        snapshot_directory = Path(
            snapshot_download(MODEL_REPOSITORY, allow_patterns=["*.safetensors", "*.json"])
        )
    except OSError as error:
        skip_or_fail_unavailable(f"{MODEL_REPOSITORY} ({error})")
    # Ollama rejects the download cache's symlinks, which point outside the model's directory.
    for file in snapshot_directory.iterdir():
        if file.is_file():
            shutil.copyfile(file, modelfile.parent / file.name)
    modelfile.write_text(_MODELFILE)
    command = [executable, "create", "-q", "q8_0", "-f", modelfile, MODEL]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-500:]
