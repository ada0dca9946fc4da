"""Real agents, tracing SDKs, the daemon and Prometheus, through LangSmith and through OTLP."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import Client, tracing_context

from tests.receiver.traced_agent import FRAMEWORKS, USER_TEXTS_BY_THREAD, transfer_to_human
from tests.support.commands import export_sessions, fetch_url, start_daemon_process
from tests.support.ollama import start_ollama
from tests.support.openai import build_tool_call_message
from tests.support.prometheus import start_prometheus
from tests.support.servers import find_free_port, wait_until

REPOSITORY_ROOT = Path(__file__).parents[1]


def generate_agent_reply(request):
    if request.messages[-1]["role"] == "tool":
        return "A colleague will take over."
    if "person" in request.text:
        return build_tool_call_message("transfer_to_human", reason="asked")
    return "Restart it."


@pytest.fixture(scope="module")
def real_model():
    """Module-scoped, so that the download precedes `fake_servers`, which skips CA loading."""
    with start_ollama() as url_and_model:
        yield url_and_model


@pytest.mark.long
def test_traced_agent_is_judged_by_real_model_and_scraped_by_prometheus(
    real_model, fake_servers, tmp_path
):
    langsmith, agent_model = fake_servers
    agent_model.answer = generate_agent_reply
    agent = create_agent(
        ChatOpenAI(model="gpt-5-mini"), [transfer_to_human], checkpointer=InMemorySaver()
    )
    client = Client(api_url=langsmith.url, api_key=langsmith.api_key)
    with tracing_context(enabled=True, client=client, project_name="support"):
        for thread_id, texts in USER_TEXTS_BY_THREAD.items():
            for text in texts:
                agent.invoke(
                    {"messages": [("user", text)]}, {"configurable": {"thread_id": thread_id}}
                )
    client.flush()

    base_url, model = real_model
    port = find_free_port()
    with (
        start_daemon_process(
            MONITOR_PROJECTS="support",
            MONITOR_INACTIVITY="1s",
            MONITOR_POLL_INTERVAL="1s",
            MONITOR_HANDOFF_TOOLS="transfer_to_human",
            MONITOR_METRICS_PORT=port,
            MONITOR_JUDGE_MODEL=model,
            OPENAI_BASE_URL=base_url,
        ),
        start_prometheus(tmp_path, port) as prometheus,
    ):

        def query_values(promql):
            return [value for _, value in prometheus.run_query(promql)]

        wait_until(lambda: query_values('monitor_coverage_ratio{window="1h"}') == [1], timeout=150)
        containment = query_values('monitor_containment_ratio{window="1h"}')
        resolution = query_values('monitor_resolution_ratio{window="1h"}')
        assert query_values('monitor_judge_tokens_total{direction="output"}')[0] > 0

    sessions = export_sessions()
    assert [[message["role"] for message in session["messages"]] for session in sessions] == [
        ["user", "assistant", "user", "assistant"],
        ["user", "assistant", "user", "assistant", "tool", "assistant"],
    ]
    # A model this small tests the integration, not accuracy, so compare the rate with its verdicts.
    assert (sessions[1]["handed_off"], sessions[1]["handoff_decided_by"]) == (True, "rule")
    assert containment == [0.0 if sessions[0]["signals"]["handed_off"] else 0.5]
    outcomes = [session["signals"]["resolution"] for session in sessions]
    request_count = sum(outcome != "no_request" for outcome in outcomes)
    resolved_count = sum(outcome in ("confirmed", "assumed") for outcome in outcomes)
    assert resolution == ([resolved_count / request_count] if request_count else [])


@pytest.mark.long
def test_frameworks_export_otlp_to_the_receiver_and_prometheus_scrapes_their_rates(
    fake_servers, tmp_path, monkeypatch
):
    _, openai = fake_servers
    monkeypatch.delenv("LANGSMITH_API_KEY")

    def answer_as_judge_or_agent(request):
        if request.schema:
            return {"resolution": "confirmed" if "fixed it" in request.text else "unresolved"}
        return generate_agent_reply(request)

    openai.answer = answer_as_judge_or_agent
    metrics_port, otlp_port, token = find_free_port(), find_free_port(), "5d1c9e7a30b84f62"
    agent_variables = os.environ | {
        "PYTHONPATH": str(REPOSITORY_ROOT),
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{otlp_port}",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{token}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    }
    with (
        start_daemon_process(
            MONITOR_SOURCE="otlp",
            MONITOR_PROJECTS=",".join(FRAMEWORKS),
            MONITOR_OTLP_PORT=otlp_port,
            MONITOR_OTLP_TOKEN=token,
            MONITOR_INACTIVITY="1s",
            MONITOR_POLL_INTERVAL="1s",
            MONITOR_HANDOFF_TOOLS="transfer_to_human",
            MONITOR_METRICS_PORT=metrics_port,
        ),
        start_prometheus(tmp_path, metrics_port) as prometheus,
    ):

        def query_values(promql):
            return {labels["project"]: value for labels, value in prometheus.run_query(promql)}

        wait_until(lambda: fetch_url(f"http://127.0.0.1:{metrics_port}/readyz")[0] == 200)
        for name in FRAMEWORKS:
            command = [sys.executable, "-m", "tests.receiver.traced_agent", name]
            subprocess.run(command, env=agent_variables | {"OTEL_SERVICE_NAME": name}, check=True)
        judged_query = 'monitor_sessions{window="1h",state="judged"}'
        wait_until(lambda: query_values(judged_query) == dict.fromkeys(FRAMEWORKS, 2))
        for metric in ("resolution", "containment"):
            rates = query_values(f'monitor_{metric}_ratio{{window="1h"}}')
            assert rates == dict.fromkeys(FRAMEWORKS, 0.5)

    expected_texts = {
        "fixed": ["My VPN is down.", "Restart it.", "That fixed it, thanks.", "Restart it."],
        "stuck": [
            *("My VPN is down.", "Restart it."),
            *("Get me a person.", "", "Queued.", "A colleague will take over."),
        ],
    }
    sessions = export_sessions()
    assert len(sessions) == 2 * len(FRAMEWORKS)
    for session in sessions:
        texts = [message.get("text", "") for message in session["messages"]]
        assert texts == expected_texts[session["thread_id"]], session["project"]
        assert session["revision"] == 1 and session["agent_usage"]["output_tokens"] > 0
