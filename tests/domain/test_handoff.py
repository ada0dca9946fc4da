import pytest
from pydantic import ValidationError

from monitor.domain.conditions import ConditionContext, matches_any_condition
from monitor.domain.conversation import Turn
from monitor.domain.handoff import detect_handoff
from monitor.domain.project_config import ProjectConfig


def build_context(*tools, ratings=None, **turn_fields):
    return ConditionContext([Turn(**turn_fields)], set(tools), ratings or {})


@pytest.mark.parametrize(
    "tool",
    [
        "transfer_to_human_agents",
        "handoff_to_human",
        "escalateToHuman",
        "human-handover",
        "request_human_agent",
        "connect_to_live_agent",
        "zendesk.transfer_chat_to_representative",
        "escalate",
    ],
)
def test_builtin_patterns_detect_handoff_tools(tool):
    assert detect_handoff(build_context("search", tool), ProjectConfig()) == "yes"


@pytest.mark.parametrize(
    "tool",
    [
        "transfer_to_billing_agent",
        "handoff_to_researcher",
        "transfer_to_human_resources_agent",
        "transfer_funds",
        "transfer_money_to_person",
        "check_human_handoff_availability",
        "request_human_approval",
        "get_escalation_policy",
        "page_the_desk",
    ],
)
def test_other_tool_names_produce_unknown_status(tool):
    assert detect_handoff(build_context(tool), ProjectConfig()) == "unknown"


def test_project_rules_decide_every_session():
    config = ProjectConfig(
        handoff_tools="Page_*", handoff_when=["tag:escalated", "metadata:to_human"]
    )
    assert detect_handoff(build_context("page_the_desk"), config) == "yes"
    assert detect_handoff(build_context(tags=("escalated",)), config) == "yes"
    assert detect_handoff(build_context(metadata={"to_human": "true"}), config) == "yes"
    assert detect_handoff(build_context("search", metadata={"to_human": "false"}), config) == "no"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("error", True),
        ("metadata:env = PROD", True),
        ("metadata:env=staging", False),
        ("rating:thumbs<=0", True),
        ("rating:thumbs > 0", False),
        ("rating:stars<3", False),
        ("tool:refund*", True),
    ],
)
def test_condition_is_evaluated_on_session_context(condition, expected):
    context = build_context(
        "refund_order", ratings={"thumbs": 0}, failed=True, metadata={"env": "prod"}
    )
    assert matches_any_condition([condition], context) is expected


@pytest.mark.parametrize("condition", ["errors", "tag:", "rating:thumbs", "env=prod"])
def test_invalid_condition_error_lists_valid_forms(condition):
    with pytest.raises(ValidationError, match="is not a condition; expected error, tool:NAME"):
        ProjectConfig(always_judge=[condition])
