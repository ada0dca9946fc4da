import json

import pytest
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st

from monitor.evals.core.checks import run_checks
from monitor.evals.core.exchanges import parse_agent_response, to_openai_messages
from monitor.evals.core.suite import DeterministicChecks
from tests.support.servers import serve_app


def build_tool_output(*calls):
    calls = [(call, {}) if isinstance(call, str) else call for call in calls]
    tool_calls = [{"name": name, "args": args, "id": name} for name, args in calls]
    return [{"role": "assistant", "content": "Done.", "tool_calls": tool_calls}]


def passes_checks(checks, *outputs):
    findings = run_checks(
        DeterministicChecks.model_validate(checks),
        [parse_agent_response(output) for output in outputs],
    )
    assert findings
    return all(finding.passed for finding in findings)


QUEUE_SCHEMA = {"type": "object", "required": ["queue"], "properties": {"queue": {"enum": ["vpn"]}}}


@pytest.mark.parametrize(
    ("checks", "passing_output", "failing_output"),
    [
        ({"contains": "client version"}, "Which Client\nversion?", "Which client?"),
        ({"contains": 809}, "Error 809", "Error 808"),
        ({"not_contains": "search_kb"}, "I searched.", "I ran SEARCH_KB."),
        ({"matches": r"IT-\d{4}"}, "See IT-1234", "See IT-12"),
        ({"schema": QUEUE_SCHEMA}, '{"queue": "vpn"}', '{"queue": "other"}'),
        ({"schema": QUEUE_SCHEMA}, {"queue": "vpn", "answer": "Hi"}, "Not JSON"),
        ({"state": {"a": {"b": 1}}}, {"a": {"b": 1, "c": 2}}, {"a": {"b": True}}),
        ({"state": {"a": None}}, {"a": None}, "no state"),
        ({"tools": ["a", "b"]}, build_tool_output("b", "c", "a"), build_tool_output("a")),
        ({"tools": ["a", "a"]}, build_tool_output("a", "a"), build_tool_output("a")),
        (
            {"tools": ["a", {"name": "a", "arguments": {"n": 1}}]},
            build_tool_output(("a", {"n": 1}), ("a", {"n": 2})),
            build_tool_output(("a", {"n": 3}), ("a", {"n": 2})),
        ),
        (
            {"forbidden_tools": {"name": "sql", "matching": {"q": "(?i)drop"}}},
            build_tool_output(("sql", {"q": "select 1"})),
            build_tool_output(("sql", {"q": "DROP TABLE t"})),
        ),
        (
            {"tool_order": ["check", "act"]},
            build_tool_output("check", "x", "act"),
            build_tool_output("check"),
        ),
        (
            {"tool_order": ["check", "act"]},
            build_tool_output("check", "act"),
            build_tool_output("act", "check", "act"),
        ),
    ],
)
def test_check_accepts_matching_output_and_rejects_other_output(
    checks, passing_output, failing_output
):
    assert passes_checks(checks, passing_output)
    assert not passes_checks(checks, failing_output)


def test_contains_checks_last_turn_and_other_checks_cover_all_turns():
    assert not passes_checks({"contains": "tag"}, "Your tag?", "Thanks")
    assert not passes_checks({"not_contains": "tag"}, "Your tag?", "Thanks")
    assert passes_checks({"tools": "a"}, build_tool_output("a"), "Thanks")


def test_remote_schema_reference_is_not_fetched():
    app = FastAPI()
    requested_paths = []

    @app.get("/{path}")
    def get_schema(path: str):
        requested_paths.append(path)
        return {}

    with serve_app(app) as url:
        checks = DeterministicChecks.model_validate({"schema": {"$ref": f"{url}/schema.json"}})
        (finding,) = run_checks(checks, [parse_agent_response("{}")])
    assert requested_paths == []
    assert "cannot be resolved within the schema" in finding.reason


@pytest.mark.parametrize("user_text", ["And?", "Reworded by the agent"])
def test_repeated_history_is_excluded_from_reply(user_text):
    messages = [("user", "Hi"), ("assistant", "Old"), ("user", "And?"), ("assistant", "New")]
    output = [{"role": role, "content": text} for role, text in messages]
    assert parse_agent_response(output, user_text).reply_text == "New"


@pytest.mark.parametrize("history", [[], [("user", "Hi")]])
def test_messages_before_agent_generated_user_message_belong_to_turn(history):
    output = [
        *history,
        *build_tool_output("delete"),
        ("user", "Check your answer."),
        ("ai", "Checked."),
    ]
    response = parse_agent_response(json.loads(json.dumps(output)), "Hi")
    assert [call.name for call in response.messages[0].tool_calls] == ["delete"]
    assert response.final_reply_text == "Checked."


@pytest.mark.parametrize(
    "output",
    [
        None,
        "",
        " \n",
        [],
        {"messages": []},
        [("user", "Hi")],
        {"type": "ai", "content": "", "id": "1"},
    ],
)
def test_empty_output_has_no_messages(output):
    assert parse_agent_response(output).messages == []


def test_tool_calls_round_trip_through_openai_format():
    result = {"role": "tool", "tool_call_id": "a", "content": "7"}
    messages = parse_agent_response([*build_tool_output(("a", {"n": 1})), result]).messages
    assert parse_agent_response(to_openai_messages(messages)).messages == messages


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(["messages", "role", "content", "type", "x"]), children)
    ),
    max_leaves=8,
)


@given(json_values)
def test_checks_accept_any_json_output(output):
    checks = DeterministicChecks.model_validate({"contains": "a", "state": {"x": 1}, "tools": "t"})
    findings = run_checks(checks, [parse_agent_response(json.loads(json.dumps(output)))])
    assert [finding.key for finding in findings] == ["contains", "state", "tools"]
