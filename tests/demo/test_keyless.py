"""The demo without an API key. A stub replaces the model, and its input is bounded instead."""

import re

import pytest

from monitor.cli.demo import run_demo
from monitor.config.settings import Settings
from monitor.judges.backends.local.backend import LocalBackend

#: The model reads about 35 tokens a second on two cores, so this many excerpts take about a minute.
MAX_EXCERPT_COUNT = 18
MAX_TOTAL_EXCERPT_LENGTH = 3500
FAILURE_PATTERN = re.compile(r"Error|transferring|exception|look harder")


@pytest.fixture
def excerpts(monkeypatch):
    """The distinct excerpts that the model was asked about."""
    seen_excerpts = set()

    async def skip_start(_backend):
        pass

    def answer_question(_backend, prompt, _usages):
        excerpt, _, question = prompt[-1]["content"].rpartition("\n\n")
        seen_excerpts.add(excerpt)
        if "get what they asked for" in question:
            return 0.1 if FAILURE_PATTERN.search(excerpt) else 0.95
        return 0.95 if "to a human" in question and "transferring" in excerpt else 0.1

    monkeypatch.setattr(LocalBackend, "get_download_notice", lambda _: None)
    monkeypatch.setattr(LocalBackend, "_ensure_process", skip_start)
    monkeypatch.setattr(LocalBackend, "_query_yes_probability", answer_question)
    return seen_excerpts


@pytest.mark.long
async def test_few_model_calls_show_the_resolution_drop_and_both_topics(excerpts, capsys):
    assert await run_demo(Settings(embedding_model="local"), run_once=True)
    assert 0 < len(excerpts) <= MAX_EXCERPT_COUNT
    assert sum(map(len, excerpts)) <= MAX_TOTAL_EXCERPT_LENGTH

    final_display = capsys.readouterr().out.rpartition("last 14 days")[2]
    # It can be redrawn in place only if it fits in the terminal, with its two first lines.
    assert len(final_display.splitlines()) <= 22
    text = " ".join(final_display.split())
    low, high = map(float, re.search(r"resolution \S+ \((\S+)% to (\S+)%\)", text).groups())
    assert high - low < 20
    assert "Drop in resolution" in text and "release=2.7.0 explains" in text
    assert re.search(r'The topic "[^"]*(locked|account)[^"]*" explains', text)
    assert re.search(r'New topic: "[^"]*(parking|permit|garage)', text)
