"""Deterministic checks of an agent's responses. They run on unredacted text."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from monitor.domain import json
from monitor.domain.conversation import ToolCall
from monitor.evals.core.exchanges import AgentResponse
from monitor.evals.core.results import CheckResult
from monitor.evals.core.suite import DeterministicChecks, ToolCallMatcher
from monitor.transcripts.message_formats import to_text
lazy from monitor.evals.core.schemas import find_schema_violation


def run_checks(
    checks: DeterministicChecks, responses: Sequence[AgentResponse], prefix: str = ""
) -> list[CheckResult]:
    """Run `checks` on `responses`, one response per turn. `prefix` starts each result's text.

    `not_contains` and the tool checks cover all turns. The others cover the last turn.
    """
    tool_calls = [*message.tool_calls for response in responses for message in response.messages]
    results = (
        *_check_replies(checks, responses),
        *_check_output(checks, responses[-1]),
        *_check_tool_calls(checks, tool_calls),
    )
    return [
        CheckResult(result.key, prefix + result.text, result.passed, result.reason)
        for result in results
    ]


def _build_result(key: str, text: str, failure_reason: str) -> CheckResult:
    """Build a result that passes if `failure_reason` is empty."""
    return CheckResult(key, text, not failure_reason, failure_reason)


def _check_replies(
    checks: DeterministicChecks, responses: Sequence[AgentResponse]
) -> Iterator[CheckResult]:
    replies = [response.reply_text for response in responses]
    last_reply = replies[-1]
    mismatch_reason = f"the reply was: {last_reply}"
    for text in checks.contains:
        reason = "" if _contains_text(last_reply, text) else mismatch_reason
        yield _build_result("contains", f'Says "{text}"', reason)
    for text in checks.not_contains:
        matching_replies = [reply for reply in replies if _contains_text(reply, text)]
        reason = f"it said: {matching_replies[0]}" if matching_replies else ""
        yield _build_result("not_contains", f'Never says "{text}"', reason)
    for pattern in checks.matches:
        reason = "" if re.search(pattern, last_reply) else mismatch_reason
        yield _build_result("matches", f"Matches /{pattern}/", reason)


def _check_output(checks: DeterministicChecks, response: AgentResponse) -> Iterator[CheckResult]:
    if checks.output_schema is not None:
        parsed_reply = _parse_json_or_none(response.final_reply_text)
        value = response.output if parsed_reply is None else parsed_reply
        reason = find_schema_violation(checks.output_schema, value)
        yield _build_result("schema", "Fits the schema", reason)
    state = response.output if isinstance(response.output, dict) else {}
    for key, expected in checks.state.items():
        if key not in state:
            reason = "the target returned no such key"
        elif _matches_value(state[key], expected):
            reason = ""
        else:
            reason = f"it is {to_text(state[key]) or None}"
        yield _build_result("state", f"Ends with {key} = {json.encode_json(expected)}", reason)


def _check_tool_calls(
    checks: DeterministicChecks, calls: Sequence[ToolCall]
) -> Iterator[CheckResult]:
    call_names = [call.name for call in calls]
    all_calls_reason = f"it called {', '.join(call_names) or 'no tool'}"
    unmatched_indexes = _find_unmatched_indexes(checks.tools, calls)
    for index, matcher in enumerate(checks.tools):
        reason = ""
        if index in unmatched_indexes:
            same_name_calls = [call for call in calls if call.name == matcher.name]
            reason = _describe_calls(same_name_calls) or all_calls_reason
        yield _build_result("tools", f"Calls {_describe_matcher(matcher)}", reason)
    for matcher in checks.forbidden_tools:
        reason = _describe_calls([call for call in calls if _matches_call(call, matcher)])
        yield _build_result("forbidden_tools", f"Never calls {_describe_matcher(matcher)}", reason)
    if checks.tool_order:
        reason = "" if _is_in_order(call_names, checks.tool_order) else all_calls_reason
        yield _build_result("tool_order", f"Calls {', then '.join(checks.tool_order)}", reason)


def _find_unmatched_indexes(
    matchers: Sequence[ToolCallMatcher], calls: Sequence[ToolCall]
) -> set[int]:
    """Return the indexes of the `matchers` that cannot be assigned a distinct call.

    This is maximum bipartite matching by augmenting paths. A greedy assignment could give a general
    matcher the only call that satisfies a more specific one.
    """
    candidate_indexes = [
        [index for index, call in enumerate(calls) if _matches_call(call, matcher)]
        for matcher in matchers
    ]
    matcher_by_call: dict[int, int] = {}

    def assign_call(matcher_index: int, visited_calls: set[int]) -> bool:
        for call_index in candidate_indexes[matcher_index]:
            if call_index in visited_calls:
                continue
            visited_calls.add(call_index)
            current_matcher = matcher_by_call.get(call_index)
            if current_matcher is None or assign_call(current_matcher, visited_calls):
                matcher_by_call[call_index] = matcher_index
                return True
        return False

    return {index for index in range(len(matchers)) if not assign_call(index, set())}


def _is_in_order(call_names: Sequence[str], expected_order: Sequence[str]) -> bool:
    """Return whether `expected_order` is a subsequence of `call_names`, and of the first calls.

    The second condition makes [act, check, act] fail the order [check, act].
    """
    remaining_names = iter(call_names)
    if not all(name in remaining_names for name in expected_order):
        return False
    first_indexes = [call_names.index(name) for name in dict.fromkeys(expected_order)]
    return all(earlier < later for earlier, later in pairwise(first_indexes))


def _matches_call(call: ToolCall, matcher: ToolCallMatcher) -> bool:
    if call.name != matcher.name:
        return False
    arguments = _parse_json_or_none(call.arguments)
    if not isinstance(arguments, dict):
        arguments = {}
    return _matches_value(arguments, matcher.arguments) and all(
        name in arguments and re.search(pattern, to_text(arguments[name]))
        for name, pattern in matcher.matching.items()
    )


def _matches_value(actual: Any, expected: Any) -> bool:
    """Compare JSON values. Objects in `actual` may have extra keys, and true does not equal 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(
            key in actual and _matches_value(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            return False
        return all(map(_matches_value, actual, expected, strict=True))
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)


def _contains_text(reply: str, text: str) -> bool:
    """Return whether `text` occurs in `reply`, ignoring case and differences in whitespace."""
    return " ".join(text.casefold().split()) in " ".join(reply.casefold().split())


def _parse_json_or_none(text: str) -> Any:
    try:
        return json.decode_json(text.encode())
    except ValueError:
        return None


def _describe_matcher(matcher: ToolCallMatcher) -> str:
    arguments = [f"{name}={json.encode_json(value)}" for name, value in matcher.arguments.items()]
    arguments += [f"{name}=/{pattern}/" for name, pattern in matcher.matching.items()]
    return f"{matcher.name}({', '.join(arguments)})" if arguments else matcher.name


def _describe_calls(calls: Sequence[ToolCall]) -> str:
    """Describe `calls` as a failure reason. Return an empty string if there are none."""
    if not calls:
        return ""
    return "it called " + ", ".join(f"{call.name}({call.arguments})" for call in calls)
