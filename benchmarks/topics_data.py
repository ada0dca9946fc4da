"""Labelled requests for the topic benchmarks, with their embeddings cached on disk."""

import json
import shelve
import time
from pathlib import Path
from random import Random
from tempfile import gettempdir
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from monitor.demo import scripts
from monitor.domain.conversation import Message
from monitor.topics.core.vectors import decode_embeddings, encode_embeddings
from monitor.topics.local_model import BertEncoder, download_model
from monitor.transcripts.redaction import Redactor
from monitor.transcripts.requests import extract_request

CACHE_DIRECTORY = Path(gettempdir(), "monitor-topic-embeddings")
#: Model-written first messages, which `prepend_greetings` puts before the request.
GREETINGS = ("Hi", "hello?", "Good morning, I need some help", "Hi, I'm Dana.", "Hey there!")
DEMO_SESSION_COUNT = 1500


class Dataset(NamedTuple):
    requests: np.ndarray
    labels: np.ndarray
    vectors: np.ndarray

    def select_rows(self, indexes):
        return Dataset(*(column[indexes] for column in self))


def read_conversations(path):
    """Yield the label and the user's messages of each conversation that has one label."""
    for row in map(json.loads, Path(path).read_text().splitlines()):
        names = [row["labels"]["topic"]] if "topic" in row["labels"] else row["meta"]["tasks"]
        if len(names) == 1:
            yield names[0], [item["content"] for item in row["messages"] if item["role"] == "user"]


def generate_demo_conversations():
    """Yield visits to the demo's help desk, labelled with the topic of their script."""
    rng, library = Random(0), scripts.load_script_library()
    departments, weights = zip(*scripts.DEPARTMENT_WEIGHTS.items(), strict=True)
    for department in rng.choices(departments, weights, k=DEMO_SESSION_COUNT):
        visit = library.choose_visit(rng, department, None)
        scenario, topic = visit.scenario, visit.topic
        turns = scripts.generate_turns(rng, scenario, topic, scripts.generate_template_values(rng))
        # Other scenarios, such as spam, do not ask about the topic.
        if any(turn.user == "opening" for turn in scenario.turns):
            yield topic["opening"][0], [turn.request["content"] for turn in turns]


def prepend_greetings(conversations):
    rng = Random(0)
    return [(label, [rng.choice(GREETINGS), *texts]) for label, texts in conversations]


def build_dataset(conversations, model):
    """Redact, extract, embed and quantize each request, as the daemon does before a fit."""
    redact = Redactor(b"benchmark".ljust(32))
    labels, transcripts = zip(*conversations, strict=True)
    requests = [
        extract_request(Message("user", redact(text)) for text in texts) for texts in transcripts
    ]
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with shelve.open(CACHE_DIRECTORY / model.replace("/", "_")) as cache:
        if missing := [request for request in set(requests) if request not in cache]:
            encoder = BertEncoder(download_model(model))
            start_time = time.process_time()
            encoded = encode_embeddings(encoder.embed_texts(missing))
            milliseconds = (time.process_time() - start_time) / len(missing) * 1000
            print(f"embedded {len(missing)} requests in {milliseconds:.1f} ms of CPU each")
            cache.update(zip(missing, encoded, strict=True))
        vectors = decode_embeddings([cache[request] for request in requests])
    return Dataset(np.array(requests), np.array(labels), vectors)


def select_all(labels, rng):
    return rng.permutation(len(labels))


def select_uneven(labels, rng):
    """Return indexes among which the label of rank r has 1/r of the size of the largest."""
    groups = [np.flatnonzero(labels == name) for name in rng.permutation(np.unique(labels))]
    groups.sort(key=len, reverse=True)
    sizes = [max(2, len(groups[0]) // rank) for rank in range(1, len(groups) + 1)]
    selected = [rng.permutation(group)[:size] for group, size in zip(groups, sizes, strict=True)]
    return rng.permutation(np.concatenate(selected))


def select_labels(labels, rng, label_count):
    names = rng.permutation(np.unique(labels))[:label_count]
    return rng.permutation(np.flatnonzero(np.isin(labels, names)))


#: Each returns row indexes in random order, given the labels and a random generator.
SUBSETS = {
    "all": select_all,
    "uneven": select_uneven,
    "half of the labels": lambda labels, rng: select_labels(labels, rng, len(set(labels)) // 2),
    "4 labels": lambda labels, rng: select_labels(labels, rng, 4),
    "300 requests": lambda labels, rng: select_all(labels, rng)[:300],
}


def compute_accuracy(labels, clusters):
    """Return the share of items in the best one-to-one match of clusters to labels."""
    counts = contingency_matrix(labels, clusters)
    return counts[linear_sum_assignment(-counts)].sum() / len(labels)
