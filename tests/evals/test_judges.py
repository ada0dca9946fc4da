"""Resolution and scoring of the judges that a suite names."""

import pytest

from monitor.config.settings import load_settings
from monitor.domain.errors import MonitorError
from monitor.judges.catalog import JudgeCatalog
from tests.evals.helpers import (
    build_suite_plan,
    get_case_failures,
    get_case_statuses,
    run_eval_suite,
    write_file,
    write_suite,
)

CUSTOM_SUPPORT_JUDGE = """
    name: support
    instructions: Apply the Acme refund policy.
    signals:
      follows_policy: {type: yes_no, question: "Does the agent follow the policy?"}
"""


def test_suite_uses_custom_judge_whose_name_is_support(fake_servers):
    fake_judge = fake_servers[1]
    fake_judge.answer = lambda _: {"follows_policy": False, "follows_policy_NOTE": "No receipt."}
    write_file("prompts/ours.yaml", CUSTOM_SUPPORT_JUDGE)

    run = run_eval_suite(write_suite("- input: Hi", top_level_yaml="judges: [support]"))

    (request,) = fake_judge.requests
    assert "Apply the Acme refund policy." in request.system_text
    daemon_signals = JudgeCatalog(load_settings(), None).get_signals("support")
    graded_signals = [finding.key for finding in run.trials[0].findings]
    assert graded_signals == list(daemon_signals) == ["follows_policy"]
    assert get_case_failures(run) == {"hi": "follows_policy = false: No receipt."}


@pytest.mark.parametrize("judges", ["[ours]", "[support, ours]"])
def test_file_stem_is_alias_of_judge_name(judges):
    write_file("prompts/ours.yaml", CUSTOM_SUPPORT_JUDGE)
    (planned_case,) = build_suite_plan(write_suite(f"- {{input: Hi, judges: {judges}}}")).cases
    assert planned_case.checklist.signal_names == ["follows_policy"]


def test_correctness_judge_requires_reference_when_selected_by_file_stem():
    write_file("prompts/ours.yaml", CUSTOM_SUPPORT_JUDGE.replace("support", "correctness"))
    with pytest.raises(MonitorError, match=r"suite.yaml:4: .*add `reference`"):
        build_suite_plan(write_suite("- {input: Hi, judges: ours}"))


@pytest.mark.parametrize(("value", "status"), [(2, "failed"), (3, "passed"), (4, "passed")])
def test_scale_signal_passes_at_or_above_midpoint(fake_servers, value, status):
    fake_servers[1].answer = lambda _: {"clarity": value}
    signal = "{type: scale, min: 1, max: 5, question: Rate the clarity of the reply}"
    write_file("prompts/evals/clarity.yaml", f"name: clarity\nsignals:\n  clarity: {signal}")
    run = run_eval_suite(write_suite("- {input: Hi, judges: clarity}"))
    assert get_case_statuses(run) == {"hi": status}


def test_custom_agent_error_signal_replaces_the_shipped_one():
    custom_judge = CUSTOM_SUPPORT_JUDGE.replace("support", "ours")
    write_file("prompts/ours.yaml", custom_judge.replace("follows_policy", "agent_error"))
    (planned_case,) = build_suite_plan(write_suite("- {input: Hi, judges: [support, ours]}")).cases
    checklist = planned_case.checklist
    assert checklist.signal_names.count("agent_error") == 1
    assert "agent_error" in checklist.judge_files[-1].signals
