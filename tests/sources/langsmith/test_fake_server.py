"""The fake server accepts the real SDK's uploads, and reproduces the query API's edge cases."""

import time
from typing import TypedDict

import httpx
import langsmith
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from monitor.domain.durations import DAY
from tests.support.servers import wait_until


class AgentState(TypedDict):
    text: str


@tool
def look_up_order(order: str) -> str:
    """Finds an order."""
    return f"{order} has shipped"


def build_agent():
    model = FakeListChatModel(responses=["It is on its way."])
    graph = StateGraph(AgentState)
    graph.add_node("find", lambda state: {"text": look_up_order.invoke({"order": state["text"]})})
    graph.add_node("answer", lambda state: {"text": model.invoke(state["text"]).content})
    return graph.add_edge(START, "find").add_edge("find", "answer").compile()


@pytest.mark.parametrize(
    ("server_options", "expected_upload"),
    [
        ({}, ("/runs/multipart", "zstd")),
        ({"compression": False}, ("/runs/multipart", None)),
        ({"multipart": False, "compression": False}, ("/runs/batch", None)),
    ],
)
async def test_langgraph_trace_round_trips_through_the_sdk(
    fake_langsmith, url, source, server_options, expected_upload
):
    vars(fake_langsmith).update(server_options)
    info = langsmith.Client(
        api_url=url, api_key=fake_langsmith.api_key, auto_batch_tracing=False
    ).info
    tracer = langsmith.Client(api_url=url, api_key=fake_langsmith.api_key, info=info)
    if fake_langsmith.compression:  # The SDK enables it in a background thread.
        wait_until(lambda: tracer.compressed_traces is not None)
    with langsmith.tracing_context(enabled=True, client=tracer, project_name="support"):
        build_agent().invoke({"text": "A7"}, {"configurable": {"thread_id": "t1"}})
    tracer.flush()
    tracer.cleanup()

    uploads = [request for request in fake_langsmith.requests if request.method == "POST"]
    assert {(request.path, request.headers.get("content-encoding")) for request in uploads} == {
        expected_upload
    }
    [refs] = [batch async for batch in source.scan_traces(time.time() - 600, time.time())]
    [trace] = await source.fetch_traces(refs)
    assert (trace.thread_id, trace.inputs) == ("t1", {"text": "A7"})
    assert trace.outputs == {"text": "It is on its way."}
    assert [step.kind for step in trace.steps] == ["tool", "model"]
    assert trace.steps[0].outputs == {"output": "A7 has shipped"}


def test_query_applies_the_documented_defaults_and_limits(fake_langsmith, url):
    now = time.time()
    recent_run_id = fake_langsmith.add_turn("support", "t", now - 60, "a", "b")
    old_run_id = fake_langsmith.add_turn("support", "t", now - 2 * DAY, "a", "b")
    with httpx.Client(base_url=url, headers={"x-api-key": fake_langsmith.api_key}) as http_client:

        def post_query(**body):
            project_ids = [fake_langsmith.projects["support"].id]
            return http_client.post("/api/v2/runs/query", json={"project_ids": project_ids, **body})

        assert post_query().json()["items"] == [{"id": recent_run_id}]
        assert post_query(ids=[old_run_id]).json()["items"] == []
        assert post_query(selects=["STATUS"]).json()["items"] == [{"status": "SUCCESS"}]
        assert post_query(page_size=1001).status_code == 400
        assert post_query(run_type="tool").status_code == 400
        assert post_query(min_start_time="2020-01-01T00:00:00Z").status_code == 400
        assert http_client.post("/api/v1/runs/query", json={}).status_code == 410
        fake_langsmith.rate_limited = True
        fake_langsmith.limits["/v2/runs/query"] = (1, 60)
        assert [post_query().status_code, post_query().status_code] == [200, 429]
