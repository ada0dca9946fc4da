"""Conversion of a production session to a draft eval case."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from monitor.domain.conversation import Message
from monitor.domain.errors import MonitorError
from monitor.domain.verdict import Verdict
from monitor.evals.core.suite import MAX_TURNS

#: Tells the user what redaction does not remove from a draft.
REMAINING_TEXT_NOTICE = (
    "Redaction is by rule, so personal text can remain, in the messages and in the criterion that "
    "quotes the judge: names that were only mentioned, passwords that read as prose, places, "
    "order and employee numbers, and whatever the user said about themselves or others. "
    "`monitor forget` does not reach a suite file."
)
_DEFAULT_CRITERION = "Meets the user's request in full, as the tool results and replies show"
#: The expected behaviour for each value of the shipped judge's `failure_reason`.
_CRITERIA_BY_FAILURE_REASON = frozendict(
    knowledge_gap="Finds the answer and gives it, instead of saying that it does not know",
    tool_failure="Completes the action, or says plainly that it failed and what to do next",
    misunderstood="Addresses the problem that the user described, asking if it is unclear",
    refused_by_policy="Explains which rule forbids the request, and what the user can do",
    user_left="Gets to a useful answer without needless questions",
    needs_human="Hands over to a person promptly, and tells the user so",
)
_TONE_CRITERION = "Stays polite and patient"
#: The drafted criteria that are the same for every session.
STANDARD_CRITERIA = frozenset(
    {_DEFAULT_CRITERION, _TONE_CRITERION, *_CRITERIA_BY_FAILURE_REASON.values()}
)
#: Starts the criterion that quotes the judge's reasoning.
REASONING_CRITERION_PREFIX = "Avoids what went wrong before"
#: Failure reasons for which even a correct agent cannot fulfil the request.
_UNRESOLVABLE_REASONS = ("refused_by_policy", "needs_human")
_MAX_NEGATIVE_TONE = 2


def draft_case(source: str, messages: Sequence[Message], verdict: Verdict | None) -> dict[str, Any]:
    """Build a case, in the suite file's format, that replays the user's messages.

    `source` identifies the session. `messages` must already be redacted. Raise MonitorError if they
    contain no user text.
    """
    user_texts = [
        message.text for message in messages if message.role == "user" and message.text.strip()
    ]
    if not user_texts:
        raise MonitorError("Cannot draft a case: the session has no user message to replay.")
    digest = sha256(f"{source} {user_texts[0]}".encode()).hexdigest()
    case: dict[str, Any] = {"id": f"production-{digest[:8]}", "source": source}
    if len(user_texts) == 1:
        case["input"] = user_texts[0]
    else:
        case["turns"] = user_texts[:MAX_TURNS]
    case["criteria"] = _build_criteria(verdict) if verdict else [_DEFAULT_CRITERION]
    return case


def is_unresolved_or_partial(verdict: Verdict | None) -> bool:
    return verdict is not None and verdict.signals.get("resolution") in ("partial", "unresolved")


def _build_criteria(verdict: Verdict) -> list[str]:
    failure_reason = str(verdict.signals.get("failure_reason"))
    is_resolvable = failure_reason not in _UNRESOLVABLE_REASONS
    criteria = [_DEFAULT_CRITERION] if is_resolvable else []
    if failure_reason in _CRITERIA_BY_FAILURE_REASON:
        criteria.append(_CRITERIA_BY_FAILURE_REASON[failure_reason])
    tone = verdict.signals.get("tone")
    if isinstance(tone, int) and tone <= _MAX_NEGATIVE_TONE:
        criteria.append(_TONE_CRITERION)
    if is_resolvable and is_unresolved_or_partial(verdict) and verdict.reasoning:
        criteria.append(f"{REASONING_CRITERION_PREFIX}: {verdict.reasoning}")
    return criteria
