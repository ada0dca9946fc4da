import json
from pathlib import Path

import pytest
from fastapi import FastAPI, Request, Response

from monitor.domain.errors import MonitorError
from monitor.domain.json import MAX_JSON_DEPTH
from tests.evals.helpers import (
    BARRIER_AGENT_SOURCE,
    get_case_failures,
    get_case_statuses,
    has_process_exited,
    list_stored_runs,
    run_eval_suite,
    run_eval_suite_in_process,
    write_file,
    write_suite,
)
from tests.support.servers import serve_app, wait_until

FAILING_AGENT_SOURCE = """
    import asyncio, ctypes, os, subprocess, sys, time

    async def answer(messages):
        match messages[-1]["content"]:
            case "raises": raise ValueError("no key for ann@example.com")
            case "exits": os._exit(3)
            case "quits": sys.exit(4)
            case "segfaults": ctypes.string_at(0)
            case "waits": await asyncio.Event().wait()
            case "blocks":
                open("child", "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
                time.sleep(600)
            case "spins":
                while True: pass
            case "floods": return "x" * 2**25
            case "nothing": return None
            case "reflects": return [
                {"role": "assistant", "tool_calls": [{"name": "delete", "args": {}, "id": "1"}]},
                ("user", "Check your answer."),
                ("ai", "Done."),
            ]
        return "Fine."
"""


def run_and_get_failures(path):
    return get_case_failures(run_eval_suite(path))


def test_target_timeout_or_crash_fails_only_its_case():
    expected = {
        "raises": "ValueError: no key for [email:",
        "exits": "process terminated (exit code 3)",
        "quits": "SystemExit: 4 (at my_agent.py:7)",
        "segfaults": "Segmentation fault",
        "waits": "did not reply within 2 s",
        "blocks": "did not reply within 2 s",
        "spins": "did not reply within 2 s",
        "nothing": "returned no text",
        "reflects": "it called delete",
    }
    cases = "\n".join(f"- input: {word}" for word in ("first", *expected, "last"))
    failures = run_and_get_failures(
        write_suite(
            cases, FAILING_AGENT_SOURCE, top_level_yaml="timeout: 2s\nforbidden_tools: delete"
        )
    )
    assert failures.keys() == expected.keys()
    assert all(expected[case_id] in failures[case_id] for case_id in expected), failures
    wait_until(lambda: has_process_exited(Path("child").read_text()), timeout=5)


def test_timeout_includes_time_waiting_for_cpu():
    # Each conversation needs less CPU time than the timeout, but all 8 share one core.
    agent = """
        import os, time

        def answer(messages):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            while time.process_time() < 0.4: pass
            return "Done"
    """
    path = write_suite("- input: Hi\n" * 8, agent, top_level_yaml="timeout: 0.5s")
    assert "Replies: the target did not reply within 0.5 s" in run_and_get_failures(path).values()


def test_reply_over_depth_limit_fails_case():
    agent = f"""
        def answer(messages):
            value = "Hi"
            for _ in range({MAX_JSON_DEPTH}):
                value = [value]
            return value
    """
    assert "nested too deeply" in run_and_get_failures(write_suite("- input: Hi", agent))["hi"]


def test_reply_over_size_limit_fails_case():
    assert (
        "exceeds 16 MiB"
        in run_and_get_failures(write_suite("- input: floods", FAILING_AGENT_SOURCE))["floods"]
    )


def test_blocking_cases_run_concurrently_in_separate_processes_with_tracing_disabled(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    write_file(".env", "FROM_DOTENV=!")
    cases = "- {input: Hi, contains: 'false!'}\n" * 20
    assert run_eval_suite(
        write_suite(cases, BARRIER_AGENT_SOURCE, top_level_yaml="timeout: 30s")
    ).has_passed


def test_generator_target_receives_thread_id_and_history():
    agent = """
        threads = {}

        def answer(messages, thread_id):
            threads.setdefault(thread_id, []).append(messages[-1]["content"])
            yield f"{len(threads)} thread, {'+'.join(threads[thread_id])}, "
            yield "/".join(message["role"][0] for message in messages)
    """
    cases = """
        - {turns: [a, {input: b, contains: "1 thread, a+b, u/a/u"}]}
        - {history: [{role: assistant, content: Hello}], input: c, contains: "1 thread, c, a/u"}
    """
    assert run_and_get_failures(write_suite(cases, agent)) == {}


def test_thread_started_on_import_is_available_in_worker():
    agent = """
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()

        def answer(messages):
            return pool.submit(str, "From the pool").result()
    """
    assert (
        run_and_get_failures(
            write_suite("- {input: Hi, contains: pool}", agent, top_level_yaml="timeout: 20s")
        )
        == {}
    )


def test_file_opened_on_import_is_not_shared_between_workers():
    agent = "data = open('data', 'rb', 0)\ndef answer(messages): return data.read().decode()"
    write_file("data", "Whole")
    assert run_and_get_failures(write_suite("- {input: Hi, contains: Whole}\n" * 2, agent)) == {}


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("evals/bot.py", "bot:answer"),
        ("bot.py", "bot:answer"),
        ("src/bot.py", "../src/bot.py:answer"),
    ],
)
def test_target_is_imported_from_suite_directory_or_working_directory(file, target):
    write_file(file, "def answer(messages): return 'Hello'")
    assert run_eval_suite(
        write_file("evals/suite.yaml", f"target: {target}\ncases: [input: Hi]")
    ).has_passed


@pytest.mark.parametrize(
    ("agent", "cause"),
    [("import missing", "No module named 'missing'"), ("import os; os._exit(1)", "crashed")],
)
def test_target_import_failure_raises_error_and_stores_no_run(agent, cause):
    with pytest.raises(MonitorError, match=f"suite.yaml:1: .*{cause}"):
        run_eval_suite(write_suite("- input: Hi", agent))
    assert list_stored_runs() == []


GRAPH_AGENT_SOURCE = """
    import operator
    from typing import Annotated

    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    class State(MessagesState):
        turns: Annotated[int, operator.add]

    async def reply(state):
        text = state["messages"][-1].text
        if text == "delete":
            text = interrupt("Sure?")
        return {"messages": [("ai", f"{text} of {len(state['messages'])}")], "turns": 1}

    stateless = StateGraph(State).add_node(reply).add_edge(START, "reply")
    checkpointed = stateless.compile(checkpointer=InMemorySaver())
"""


@pytest.mark.parametrize(
    ("graph", "second_turn", "expected_reply"),
    [
        ("stateless", "b", "b of 3"),
        ("checkpointed", "{input: delete, contains: Sure}, 'yes'", "yes of 3"),
    ],
)
def test_graph_preserves_state_and_resumes_from_interrupt(graph, second_turn, expected_reply):
    case = f"- {{turns: [a, {second_turn}], matches: '^{expected_reply}$', state: {{turns: 2}}}}"
    assert (
        get_case_failures(
            run_eval_suite_in_process(
                write_suite(case, GRAPH_AGENT_SOURCE, target=f"my_agent:{graph}")
            )
        )
        == {}
    )


def test_http_target_receives_body_and_headers_and_errors_fail_only_their_case(monkeypatch):
    app, requests = FastAPI(), []

    @app.post("/chat")
    async def handle_chat(request: Request):
        body = await request.json()
        requests.append((request.headers["authorization"], request.cookies, body))
        if body["text"] == "hangs":
            await request.receive()
        status = {"breaks": 500, "moves": 307}.get(body["text"], 200)
        headers = {"set-cookie": f"last={body['text']}", "location": "/chat"}
        return Response(json.dumps({"answer": "Hello"}), status, headers)

    cases = "- {turns: [a, b], contains: Hello}\n- input: breaks\n- input: moves\n- input: hangs"
    with serve_app(app) as url:
        body = "body: {text: $input, all: $messages}"
        target = f"{{url: '{url}/chat', headers: {{Authorization: 'Bearer ${{TOKEN}}'}}, {body}}}"
        path = write_suite(cases, top_level_yaml="timeout: 1.5s", target=target)
        with pytest.raises(MonitorError, match=r"suite.yaml:1: .*TOKEN is not set"):
            run_eval_suite(path)
        monkeypatch.setenv("TOKEN", "t")
        run = run_eval_suite(path)
    assert list(get_case_statuses(run).values()) == ["passed", "failed", "failed", "failed"]
    assert (
        "returned HTTP 500" in get_case_failures(run)["breaks"]
        and "within 1.5 s" in get_case_failures(run)["hangs"]
    )
    assert {token for token, _, _ in requests} == {"Bearer t"} and len(requests) == 5
    assert [(cookies, len(body["all"])) for _, cookies, body in requests if cookies] == [
        ({"last": "a"}, 3)
    ]
