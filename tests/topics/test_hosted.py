"""Embeddings, names and summaries from the fake provider, and the daemon's child process."""

import json
import multiprocessing

import pytest

from monitor.domain.verdict import PermanentJudgeError
from monitor.topics.diagnosis import diagnose_topics
from monitor.topics.embedders import HostedEmbedder
from monitor.topics.process import TopicProcess
from tests.support.in_process import invoke_cli
from tests.support.servers import wait_until

HOSTED_SETTINGS = {"embedding_model": "text-embedding-3-small", "judge_model": "gpt-6-luna"}


@pytest.fixture
def openai(fake_servers):
    return fake_servers[1]


@pytest.fixture
def hosted(openai, create_harness):
    harness = create_harness(**HOSTED_SETTINGS)
    harness.embedder = None
    return harness


def answer_prompt(request):
    data = json.loads(request.text)
    if "sessions" in data:
        return {"summary": f"The tool fails (#{data['sessions'][0]['id']}) and more #999999."}
    subject = data["requests"][0].split()[1]
    return {"name": "Write to eve@example.com" if subject == "printer" else f"Help with {subject}"}


async def test_provider_gets_only_sampled_sessions_and_counts_are_weighted(hosted, openai):
    openai.answer = answer_prompt
    hosted.add_three_topics(resolution="unresolved", probability=0.25)
    hosted.add_sessions("other", 180, text="Unsampled secret", state="unsampled", probability=0.25)

    assert await hosted.update_topics() == "complete"

    requests = openai.embedding_requests + openai.requests
    assert "secret" not in json.dumps([request.body for request in requests])
    vpn, payslip, printer = hosted.build_report().topics
    assert (vpn.session_count, vpn.unresolved_sessions.value) == (120, pytest.approx(120))
    assert vpn.unresolved_sessions.high > 150
    assert (vpn.public_name, payslip.name) == ("Help with vpn", "Help with payslip")
    assert "printer" in printer.name
    assert printer.public_name == f"Topic {printer.id}"
    assert vpn.summary == f"The tool fails (#{vpn.cited_session_ids[0]}) and more."
    call_count = openai.call_count
    await hosted.update_topics()
    assert openai.call_count == call_count == 6


async def test_exhausted_budget_stops_embedding(openai, create_harness):
    harness = create_harness(**HOSTED_SETTINGS, daily_budget_tokens=10)
    harness.embedder = None
    harness.add_three_topics()
    assert await harness.update_topics() == "failed"
    assert not openai.embedding_requests
    assert "budget" in harness.build_report().notice.lower()


async def test_rejected_text_costs_only_its_own_embedding(hosted, monkeypatch):
    embedder = HostedEmbedder(hosted.context, "model")

    async def fetch_rows(texts):
        if "bad" in texts:
            raise PermanentJudgeError("bad_request", "Rejected.")
        return [[1.0, 0.0] for _ in texts]

    monkeypatch.setattr(embedder, "_fetch_rows", fetch_rows)
    vectors = await embedder.embed_texts(["a", "b", "bad", "c", "a"])
    assert vectors[:, 0].tolist() == [1, 1, 0, 1, 1]


async def test_doctor_reports_an_unusable_model_as_a_note(create_harness):
    [(status, detail)] = await diagnose_topics(create_harness(embedding_model="local:./x").context)
    assert status == "note"
    assert "Cannot load the embedding model ./x" in detail


def test_command_lists_old_sessions_without_verdicts(hosted, sqlite_url, monkeypatch):
    hosted.add_three_topics(state="failed")
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    monkeypatch.setenv("MONITOR_EMBEDDING_MODEL", HOSTED_SETTINGS["embedding_model"])

    topics = json.loads(invoke_cli("topics", "--json"))["projects"]["support"]["topics"]
    assert [topic["sessions"] for topic in topics] == [30, 20, 10]
    assert topics[0]["unresolved_sessions"]["value"] is None
    invoke_cli("topics", "rename", str(topics[0]["id"]), "[bold]Remote")
    invoke_cli("topics", "pin", str(topics[0]["id"]))
    assert "[bold]Remote [pinned]" in invoke_cli("topics")
    assert "No session in this period" in invoke_cli("topics", "--since", "1h")


@pytest.mark.long
async def test_child_process_fits_and_then_exits(hosted):
    process = TopicProcess(hosted.context)
    children = set(multiprocessing.active_children())
    await process.update_topics(hosted.project)
    assert set(multiprocessing.active_children()) <= children
    hosted.add_three_topics()

    assert not await process.update_topics(hosted.project)

    assert len(hosted.build_report().topics) == 3
    wait_until(lambda: set(multiprocessing.active_children()) <= children)
