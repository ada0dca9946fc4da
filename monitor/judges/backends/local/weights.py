"""Locating the embedded judge's model, and converting safetensors to an 8-bit GGUF file."""

import json
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import gguf
lazy import huggingface_hub
lazy import numpy as np
lazy from gguf.utility import SafetensorsLocal

from monitor.domain.durations import DAY

# Only these files are downloaded. Repositories also contain ONNX copies and training state, at
# several times the size.
_CONFIG_FILES = ("config.json", "tokenizer_config.json", "tokenizer.json")
_WEIGHTS_FILE = "model.safetensors"

_UNSUPPORTED_MODEL_MESSAGE = (
    "only SmolLM2 models can be converted from safetensors, so specify a .gguf file of this model"
)


def find_model_file(model_name: str) -> Path | None:
    """Return the path of the model's weights, or None if they must be downloaded.

    Uses no network. If `model_name` is a path, the result may not exist.
    """
    path = Path(model_name).expanduser()
    if path.is_dir():
        return min(path.glob("*.gguf"), default=path / _WEIGHTS_FILE)
    if path.exists() or model_name.startswith((".", "/", "~")):
        return path

    repository, filenames = _parse_hub_name(model_name)
    try:
        cached_paths = [
            huggingface_hub.try_to_load_from_cache(repository, filename) for filename in filenames
        ]
    except ValueError:
        return path  # It is not a valid repository id.
    if all(isinstance(cached_path, str) for cached_path in cached_paths):
        return Path(str(cached_paths[-1]))
    return None


def prepare_gguf_file(model_name: str) -> Path:
    """Return a GGUF file of the model, after downloading and converting it if necessary."""
    source = find_model_file(model_name) or _download_model(model_name)
    if not source.is_file():
        raise FileNotFoundError(f"there is no file {source}")
    if source.suffix == ".gguf":
        return source

    fingerprint = source.resolve(), source.stat().st_size, source.stat().st_mtime_ns
    cache_directory = huggingface_hub.cached_assets_path("monitor")
    target = cache_directory / f"{sha256(str(fingerprint).encode()).hexdigest()[:16]}.q8_0.gguf"
    if not target.exists():
        # The rename is atomic, so a concurrent or interrupted conversion leaves no partial file.
        with TemporaryDirectory(dir=cache_directory) as temporary_directory:
            temporary_path = Path(temporary_directory, target.name)
            _convert_to_gguf(source, temporary_path)
            temporary_path.replace(target)
    return target


def _parse_hub_name(model_name: str) -> tuple[str, tuple[str, ...]]:
    """Return the Hugging Face repository id and the files to download, with the weights last."""
    if model_name.endswith(".gguf") and model_name.count("/") >= 2:
        owner, repository, filename = model_name.split("/", 2)
        return f"{owner}/{repository}", (filename,)
    return model_name, (*_CONFIG_FILES, _WEIGHTS_FILE)


def limit_hub_timeout() -> None:
    """Cap `HF_HUB_ETAG_TIMEOUT` at a day. Above 24 days, httpcore2 raises `OverflowError`."""
    constants = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, DAY)


def _download_model(model_name: str) -> Path:
    limit_hub_timeout()
    repository, filenames = _parse_hub_name(model_name)
    for filename in filenames:
        path = Path(huggingface_hub.hf_hub_download(repository, filename))
        if filename == _CONFIG_FILES[-1]:
            # Reject an unsupported model before downloading gigabytes of weights.
            _load_model_config(path.parent)
    return path


def _load_model_config(directory: Path) -> tuple[Any, Any]:
    """Return the model's config and tokenizer. Raises ValueError if it is not supported."""
    config, tokenizer_config, tokenizer = (
        json.loads((directory / filename).read_bytes()) for filename in _CONFIG_FILES
    )
    pre_tokenizers = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or [pre_tokenizer["type"] for pre_tokenizer in pre_tokenizers] != ["Digits", "ByteLevel"]
    ):
        raise ValueError(_UNSUPPORTED_MODEL_MESSAGE)
    if not tokenizer_config.get("chat_template"):
        raise ValueError("it has no chat template, so specify its Instruct version")
    return config, tokenizer


def _convert_to_gguf(source: Path, target: Path) -> None:
    config, tokenizer = _load_model_config(source.parent)
    writer = gguf.GGUFWriter(target, "llama")
    _add_hyperparameters(writer, config)
    _add_vocabulary(writer, tokenizer, source.parent)
    _add_tensors(writer, config, source)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any, model_directory: Path) -> None:
    special_token_ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    token_ids = tokenizer["model"]["vocab"] | special_token_ids
    tokens = sorted(token_ids, key=token_ids.get)
    token_types = [
        gguf.TokenType.CONTROL if token in special_token_ids else gguf.TokenType.NORMAL
        for token in tokens
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    gguf.SpecialVocab(model_directory, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_tensors(writer: gguf.GGUFWriter, config: Any, source: Path) -> None:
    """Add the tensors of the safetensors file `source`, with matrices quantized to 8 bits."""
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    data_types = gguf.GGMLQuantizationType
    with SafetensorsLocal(source) as tensors:
        for source_name, tensor in tensors.items():
            name = name_map.get_name(source_name, try_suffixes=(".weight",))
            if not name:
                raise ValueError(_UNSUPPORTED_MODEL_MESSAGE)
            data = np.asarray(tensor.mmap_bytes())
            weights = gguf.dequantize(data, data_types[tensor.dtype]).reshape(tensor.shape)
            if head_count := head_counts.get(name.split(".")[-2]):
                # For rotary embeddings, llama.cpp pairs adjacent rows of a head, whereas
                # transformers pairs the rows of its two halves.
                halves = weights.reshape(head_count, 2, -1, tensor.shape[1])
                weights = halves.swapaxes(1, 2).reshape(tensor.shape)
            data_type = data_types.Q8_0 if weights.ndim == 2 else data_types.F32
            writer.add_tensor(name, gguf.quantize(weights, data_type), raw_dtype=data_type)
