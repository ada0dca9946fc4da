from random import Random

import pytest

from monitor.sessions.core.missed_handoffs import HandoffEvidence, attribute_missed_handoffs


def generate_evidence(seed, missed_rates_by_tool, *, false_positive_rate=0.02, count=500):
    """Every session calls `search`, half call `lookup`, and some call a hand-off tool."""
    rng = Random(seed)
    evidence = []
    for index in range(count):
        handoff_tools = [tool for tool, rate in missed_rates_by_tool.items() if rng.random() < rate]
        tools = ["search", *["lookup"] * (index % 2), *handoff_tools]
        is_handed_off = rng.random() < (0.9 if handoff_tools else false_positive_rate)
        evidence.append(HandoffEvidence(index, tools, is_handed_off))
    return evidence


@pytest.mark.parametrize("rates", [{"page": 0.03}, {"page": 0.8}, {"page": 0.3, "ticket": 0.1}])
def test_only_the_handoff_tools_are_named(rates):
    for seed in range(20):
        assert set(attribute_missed_handoffs(generate_evidence(seed, rates)).tools) == set(rates)


def test_judge_errors_are_not_reported():
    assert not any(attribute_missed_handoffs(generate_evidence(seed, {})) for seed in range(50))


def test_handoffs_without_a_tool_are_reported_without_one():
    missed = attribute_missed_handoffs(generate_evidence(0, {}, false_positive_rate=0.7))
    assert missed.tools == () and missed.judged_count == 500
