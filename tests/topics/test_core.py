"""Requests, clustering, figures, names and the choice of a model."""

import random
from collections import Counter

import numpy as np
import pytest

from monitor.config.settings import Settings
from monitor.domain.conversation import Message
from monitor.domain.tally import build_tally_keys
from monitor.judges.catalog import JudgeCatalog
from monitor.stats.rates import summarize_tally
from monitor.topics.core.assignment import assign_embeddings
from monitor.topics.core.figures import WindowCounts, classify_growth, estimate_unresolved_sessions
from monitor.topics.core.fitting import find_new_prototypes, fit_prototypes
from monitor.topics.core.keywords import build_keyword_name, is_general_name, rank_keywords
from monitor.topics.core.vectors import decode_embeddings, encode_embeddings, normalize_rows
from monitor.topics.local_model import BertEncoder, download_model
from monitor.topics.models import DEFAULT_HOSTED_MODEL, DEFAULT_LOCAL_MODEL, select_model
from monitor.topics.schedule import plan_fit
from monitor.topics.state import TopicState
from monitor.transcripts.redaction import Redactor
from monitor.transcripts.requests import extract_request

LOCAL_MODEL = f"local:{DEFAULT_LOCAL_MODEL}"


def generate_clusters(seed, sizes, noise=0.8):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(range(len(sizes)), sizes))
    centers = rng.standard_normal((len(sizes), 128))
    vectors = centers[labels] + noise * rng.standard_normal((len(labels), 128))
    return decode_embeddings(encode_embeddings(vectors)), labels


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            ["Hi", "I need some help please", "My VPN drops hourly", "On Linux"],
            "My VPN drops hourly",
        ),
        (["Hello there, reset my payroll password. Thanks!"], "reset my payroll password."),
        (["Printer", "That didn't work", "Tray jams", "Floor two"], "Printer Tray jams"),
        (["Hi, I'm [name:1a2b].", "你好", "我的打印机坏了"], "我的打印机坏了"),
        (["Good morning!", "ok thanks"], ""),
        (["word " * 10**5], "word " * 120),
        (["Hi, I'm Ann Lee.", "My name is Ann and my VPN drops hourly"], "my VPN drops hourly"),
        (["Hello this is Ann, badge reader broken"], "badge reader broken"),
        (["My name is misspelt on my payslip"], "My name is misspelt on my payslip"),
        (["I am Unable to open Outlook"], "I am Unable to open Outlook"),
    ],
    ids=range(10),
)
def test_request_omits_small_talk(texts, expected):
    messages = [Message("assistant", "Welcome to billing support")]
    assert extract_request(messages + [Message("user", text) for text in texts]) == expected


@pytest.mark.parametrize(
    ("sizes", "noise"),
    [
        ([400, 60, 40, 25], 0.8),
        ([30] * 12, 0.8),
        ([40, 30], 0.8),
        ([50, 9, 7, 5], 0),
        ([60], 0),
        ([9] * 14, 0),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_fit_recovers_the_clusters(seed, sizes, noise):
    vectors, labels = generate_clusters(seed, sizes, noise)
    prototypes = fit_prototypes(vectors, [""] * len(vectors))
    pairs = set(zip(labels, assign_embeddings(vectors, prototypes), strict=True))
    assert len(prototypes) == len(pairs) == len(sizes)
    assert not find_new_prototypes(vectors, [""] * len(vectors), prototypes)


def test_unrelated_requests_form_no_topic():
    vectors = normalize_rows(np.random.default_rng(0).standard_normal((100, 384)))
    assert not fit_prototypes(vectors, [""] * 100)


def generate_related_clusters(sizes, distance):
    """Return shuffled vectors and their labels. Only clusters 0 and 1 are near each other."""
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((len(sizes), 128))
    centers[1] = (1 - distance**2) ** 0.5 * centers[0] + distance * centers[1]
    labels = rng.permutation(np.repeat(range(len(sizes)), sizes))
    return normalize_rows(centers[labels] + 0.6 * rng.standard_normal((len(labels), 128))), labels


@pytest.mark.parametrize(
    ("first", "second", "topic_count"),
    [
        ("I need to order a laptop for London", "Can I order two laptops for Oslo?", 4),
        ("I need to add a user", "I need to remove a user", 5),
        ("Please update my address", "Please update my phone", 5),
        ("My laptop screen is cracked", "My laptop screen flickers", 5),
        ("Quiero cambiar mi clave", "Quiero cancelar mi pedido", 5),
    ],
)
def test_similar_clusters_merge_only_for_the_same_action_and_object(first, second, topic_count):
    vectors, labels = generate_related_clusters([30] * 5, distance=0.7)
    # Cluster 2 has the words of cluster 0, but is not similar to it.
    requests = np.array([first, second, first, "", ""])[labels].tolist()
    prototypes = fit_prototypes(vectors, requests)
    assert len(prototypes) == topic_count
    assert len(set(zip(labels, assign_embeddings(vectors, prototypes), strict=True))) == 5


@pytest.mark.parametrize(("distance", "added_count"), [(0.6, 1), (0, 0)], ids=["new", "surge"])
def test_recent_requests_inside_a_topic_are_added_only_if_they_differ(distance, added_count):
    vectors, labels = generate_related_clusters([40, 40, 90, 90], distance)
    order = np.argsort(labels == 1, kind="stable")
    old_vectors, requests = vectors[labels != 1], [""] * len(vectors)
    prototypes = fit_prototypes(old_vectors, requests)
    assert (assign_embeddings(vectors, prototypes) >= 0).all()
    added = find_new_prototypes(vectors[order], requests, prototypes)
    assert len(added) == added_count
    is_moved = assign_embeddings(vectors, prototypes + added) >= len(prototypes)
    assert (is_moved == (labels == 1) * added_count).all()


def test_interval_of_unresolved_sessions_covers_the_truth_under_sampling():
    signals = JudgeCatalog(Settings(), None).get_judge("support").signals
    rng = random.Random(0)
    covered_count = 0
    for _ in range(100):
        tally = Counter()
        for resolution, count in (("unresolved", 150), ("confirmed", 50), ("no_request", 50)):
            keys = build_tally_keys("judged", "no", 0.1, "v1", {"resolution": resolution})
            sampled_count = rng.binomialvariate(count, 0.1)
            tally.update({key._replace(probability=0.1): sampled_count for key in keys})
        resolution = summarize_tally(tally, signals).metrics["resolution"]
        estimate = estimate_unresolved_sessions(tally, resolution)
        covered_count += estimate.low <= 150 <= estimate.high
    assert covered_count >= 92


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((20, 200, 0, 1000), "new"),
        ((60, 200, 100, 1000), "surging"),
        ((3, 200, 0, 1000), "steady"),
        ((6, 200, 12, 1000), "steady"),
        ((200, 2000, 100, 1000), "steady"),
        ((20, 200, 0, 0), "steady"),
    ],
)
def test_growth_is_by_share_of_traffic(counts, expected):
    assert classify_growth([WindowCounts(*counts)]) == expected


def test_request_omits_redaction_placeholders():
    redacted = Redactor(b"k" * 32)("Send the invoice to ann@example.com")
    assert extract_request([Message("user", redacted)]) == "Send the invoice to"


def build_name(requests, used_names=()):
    return build_keyword_name(rank_keywords({1: requests})[1], used_names)


def test_name_has_a_detail_only_to_be_unique():
    requests = [f"Order a laptop for {city}" for city in ("Bern", "Lima", "Oslo", "Rome") * 3]
    assert build_name(requests) == "laptop, order"
    assert build_name(requests, ["laptop, order"]) == "laptop, order, bern"


def test_keywords_keep_hyphenated_words():
    requests = ["Wi-Fi drops 10-11", "wi\u2011fi drops 10-11", "No Wi-Fi - it drops 10-11"]
    assert build_name(requests + ["wifi"] * 3) == "drops, wi-fi"
    assert not is_general_name("Wi-Fi at Smith-jones", [*requests, "Wi-Fi at Smith-jones"])


def test_names_omit_words_of_single_customers():
    requests = ["Reset my password", "Password reset for Okafor", "reset password 4411223"]
    assert build_name(requests) == "password, reset"
    assert is_general_name("Password reset requests", requests)
    for name in ("Okafor password", "Account 4411223", "See https://example.com", "", "a " * 9):
        assert not is_general_name(name, requests)


@pytest.mark.parametrize(
    ("variables", "stored_model", "expected"),
    [
        ({"OPENAI_API_KEY": "key"}, "", DEFAULT_HOSTED_MODEL),
        ({}, "", LOCAL_MODEL),
        ({}, DEFAULT_HOSTED_MODEL, DEFAULT_HOSTED_MODEL),
        ({"OPENAI_API_KEY": "key"}, LOCAL_MODEL, LOCAL_MODEL),
        ({"OPENAI_API_KEY": "key", "MONITOR_JUDGE_MODEL": "local"}, "hosted", LOCAL_MODEL),
        ({"OPENAI_API_KEY": "key", "MONITOR_SAMPLE_RATE": "0"}, "", LOCAL_MODEL),
        ({"OPENAI_API_KEY": "key", "OPENAI_BASE_URL": "http://localhost/v1"}, "", LOCAL_MODEL),
        ({"MONITOR_EMBEDDING_MODEL": "None"}, LOCAL_MODEL, ""),
        ({"MONITOR_EMBEDDING_MODEL": "nomic:v2"}, LOCAL_MODEL, "nomic:v2"),
    ],
)
def test_model_selection(monkeypatch, variables, stored_model, expected):
    monkeypatch.delenv("MONITOR_EMBEDDING_MODEL")
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert select_model(Settings(), None, stored_model) == expected


@pytest.mark.long
def test_local_model_matches_its_reference_implementation():
    encoder = BertEncoder(download_model(DEFAULT_LOCAL_MODEL))
    vectors = encoder.embed_texts(["That fixed it", "word " * 500, "That did not fix it"])
    # The model's ONNX export gives this similarity.
    assert vectors[0] @ vectors[2] == pytest.approx(0.78, abs=0.01)
    assert vectors[0] == pytest.approx(encoder.embed_texts(["That fixed it"])[0], abs=1e-5)


@pytest.mark.parametrize(
    ("fitted_count", "added_count", "seconds", "is_command", "expected"),
    [
        (100, 100, 0, False, "refit"),
        (100, 10, 0, False, "search"),
        (100, 2, 7200, False, None),
        (3000, 1000, 60, False, None),
        (3000, 1000, 60, True, "search"),
        (3000, 10, 3600, False, "search"),
    ],
)
def test_fit_schedule(fitted_count, added_count, seconds, is_command, expected):
    state = TopicState(
        fitted_count=fitted_count, searched_count=fitted_count, added_count=added_count
    )
    assert plan_fit(state, fitted_count + added_count, seconds, is_command=is_command) == expected
