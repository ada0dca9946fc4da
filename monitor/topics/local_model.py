"""The local embedding model: a BERT encoder with mean pooling, run on numpy."""

import json
from collections.abc import Sequence
from itertools import batched, groupby
from pathlib import Path

lazy import huggingface_hub
lazy import numpy as np
lazy import safetensors.numpy
lazy import tokenizers

lazy from monitor.judges.backends.local.weights import limit_hub_timeout
lazy from monitor.topics.core.vectors import Vectors, normalize_rows

MAX_TOKEN_COUNT = 128
#: Larger batches no longer fit the CPU's cache.
_BATCH_TOKEN_COUNT = 512
_MODEL_FILES = ("config.json", "tokenizer.json", "model.safetensors")


def find_model_directory(model_name: str) -> Path | None:
    """Return the directory of a path or a cached Hugging Face model, or None. Uses no network."""
    path = Path(model_name).expanduser()
    if path.is_dir() or model_name.startswith((".", "/", "~")):
        return path
    paths = [huggingface_hub.try_to_load_from_cache(model_name, name) for name in _MODEL_FILES]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def download_model(model_name: str) -> Path:
    """Return the directory of the model, after downloading it if necessary."""
    if directory := find_model_directory(model_name):
        return directory
    limit_hub_timeout()
    paths = [huggingface_hub.hf_hub_download(model_name, name) for name in _MODEL_FILES]
    return Path(paths[0]).parent


class BertEncoder:
    """A sentence-transformers model in `directory`. Raises ValueError unless it is a BERT model."""

    def __init__(self, directory: Path) -> None:
        config_path, tokenizer_path, weights_path = (directory / name for name in _MODEL_FILES)
        self._config = json.loads(config_path.read_bytes())
        architecture = self._config.get("model_type"), self._config.get("hidden_act")
        if architecture != ("bert", "gelu"):
            raise ValueError(f"expected model_type bert with gelu, got {architecture}")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path)).compile()
        self._weights = {
            name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
            for name, tensor in safetensors.numpy.load_file(weights_path).items()
        }

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, from its first MAX_TOKEN_COUNT tokens."""
        token_ids = {text: self._tokenize_text(text) for text in texts}
        vectors: dict[str, Vectors] = {}
        # Each batch has texts of one length, so it needs neither padding nor an attention mask.
        sorted_texts = sorted(token_ids, key=lambda text: len(token_ids[text]))
        for length, group in groupby(sorted_texts, key=lambda text: len(token_ids[text])):
            for batch in batched(group, _BATCH_TOKEN_COUNT // length, strict=False):
                batch_vectors = self._encode_batch(np.array([token_ids[text] for text in batch]))
                vectors.update(zip(batch, batch_vectors, strict=True))
        return normalize_rows(np.array([vectors[text] for text in texts]))

    def _tokenize_text(self, text: str) -> list[int]:
        ids = list(self._tokenizer.encode(text, padding=None, truncation=None).ids)
        return ids if len(ids) <= MAX_TOKEN_COUNT else [*ids[: MAX_TOKEN_COUNT - 1], ids[-1]]

    def _encode_batch(self, token_ids: Vectors) -> Vectors:
        text_count, length = token_ids.shape
        states = self._weights["embeddings.word_embeddings.weight"][token_ids]
        states += self._weights["embeddings.position_embeddings.weight"][:length]
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states = self._normalize_layer(states.reshape(text_count * length, -1), "embeddings")
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            attended = self._apply_attention(states, f"{layer}.attention.self", length)
            states += self._apply_linear(attended, f"{layer}.attention.output.dense")
            states = self._normalize_layer(states, f"{layer}.attention.output")
            hidden = _apply_gelu(self._apply_linear(states, f"{layer}.intermediate.dense"))
            states += self._apply_linear(hidden, f"{layer}.output.dense")
            states = self._normalize_layer(states, f"{layer}.output")
        pooled: Vectors = states.reshape(text_count, length, -1).mean(axis=1)
        return pooled

    def _apply_attention(self, states: Vectors, prefix: str, length: int) -> Vectors:
        shape = (len(states) // length, length, self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._apply_linear(states, f"{prefix}.{name}").reshape(shape).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = queries @ keys.swapaxes(2, 3) * queries.shape[-1] ** -0.5
        scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
        scores /= scores.sum(axis=-1, keepdims=True)
        attended: Vectors = (scores @ values).swapaxes(1, 2).reshape(states.shape)
        return attended

    def _apply_linear(self, states: Vectors, prefix: str) -> Vectors:
        output: Vectors = states @ self._weights[f"{prefix}.weight"].T
        output += self._weights[f"{prefix}.bias"]
        return output

    def _normalize_layer(self, states: Vectors, prefix: str) -> Vectors:
        states -= states.mean(axis=1, keepdims=True)
        states /= np.sqrt((states * states).mean(1, keepdims=True) + self._config["layer_norm_eps"])
        states *= self._weights[f"{prefix}.LayerNorm.weight"]
        states += self._weights[f"{prefix}.LayerNorm.bias"]
        return states


def _apply_gelu(values: Vectors) -> Vectors:
    """Return the tanh approximation of GELU, which is several times as fast as `erf`."""
    output = values * values
    output *= 0.0356774081
    output += 0.7978845608
    output *= values
    np.tanh(output, out=output)
    output += 1
    output *= values
    output *= 0.5
    return output
