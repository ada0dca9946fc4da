"""`monitor compare` on a database."""

import json
import re

import pytest

from monitor.comparisons.comparison import EmptySideError, compare_segments
from monitor.comparisons.descriptions import describe_verdict
from monitor.comparisons.selectors import InvalidComparisonError, parse_selector
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.durations import DAY
from monitor.domain.errors import MonitorError
from monitor.domain.signals import Choice
from monitor.storage.topics import Topic, insert_topic
from tests.comparisons.helpers import (
    MONDAY,
    build_judged,
    build_sessions,
    load_signals,
    store_sessions,
)
from tests.support.in_process import invoke_cli

RELEASES = ("release=v1", "release=v2")


class ComparisonHarness:
    def __init__(self, context):
        self.context = context
        intent = Choice(type="choice", question="Intent?", choices={"buy": "buy", "fix": "fix"})
        self.project = context.configure_project("support", {**load_signals(), "intent": intent})

    def add_topics(self, *names):
        with self.context.db.begin_write() as tx:
            return [insert_topic(tx, Topic(0, self.project.id, name, "user")) for name in names]

    def add_releases(self, baseline, candidate):
        store_sessions(self.context, self.project, baseline, release="v1")
        store_sessions(self.context, self.project, candidate, release="v2")


@pytest.fixture
def harness(request, sqlite_url, monkeypatch):
    url = sqlite_url
    if getattr(request, "param", "") == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    monkeypatch.setenv("MONITOR_DATABASE_URL", url)
    with AppContext.from_settings(Settings()) as context:
        yield ComparisonHarness(context)


def compare_json(*arguments):
    return json.loads(invoke_cli("compare", *arguments, "--json"))


def build_simpson_releases(easy, hard):
    """Return two releases whose raw difference is -16 points, and +20 in each group."""
    return (
        build_judged(140, 60, **easy) + build_judged(5, 45, **hard),
        build_judged(45, 5, **easy) + build_judged(60, 140, **hard),
    )


@pytest.mark.parametrize("harness", ["sqlite", "postgresql"], indirect=True)
def test_default_adjustment_is_by_topic(harness):
    easy_id, hard_id = harness.add_topics("Passwords", "VPN [bold]errors")
    harness.add_releases(*build_simpson_releases({"topic_id": easy_id}, {"topic_id": hard_id}))
    result = compare_json(*RELEASES, "--fail-if-worse")
    resolution = result["metrics"]["resolution"]
    assert (result["project"], result["adjusted_for"], result["warnings"]) == (
        "support",
        ["topic"],
        [],
    )
    assert resolution["baseline"]["value"] == pytest.approx(0.58)
    assert resolution["difference"]["value"] == pytest.approx(-0.16)
    assert resolution["adjusted"]["value"] == pytest.approx(0.2)
    assert resolution["verdict"] == "better"
    raw_output = invoke_cli(
        "compare", *RELEASES, "--adjust-for", "none", "--fail-if-worse", expected_exit_code=1
    )
    assert "VPN [bold]errors" in raw_output
    assert "release=v2 is worse in resolution" in raw_output
    by_name = compare_json("topic=passwords", f"topic={hard_id}")
    assert (by_name["baseline"]["sessions"], by_name["adjusted_for"]) == (250, [])


@pytest.mark.parametrize(
    "easy, hard, options",
    [
        ({"metadata": {"plan": "a"}}, {"metadata": {"plan": "b"}}, ["--adjust-for", "plan"]),
        ({"metadata": {"topic": "a"}}, {"metadata": {"topic": "b"}}, []),
        ({"signals": {"intent": "buy"}}, {"signals": {"intent": "fix"}}, ["--adjust-for=intent"]),
    ],
)
def test_adjustment_by_metadata_or_a_choice_signal(harness, easy, hard, options):
    harness.add_releases(*build_simpson_releases(easy, hard))
    resolution = compare_json(*RELEASES, *options)["metrics"]["resolution"]
    assert resolution["adjusted"]["value"] == pytest.approx(0.2)


def test_containment_is_adjusted_if_only_sampled_sessions_have_a_topic(harness):
    easy_id, hard_id = harness.add_topics("Easy", "Hard")

    def build_topic(topic_id, contained_count, handoff_count):
        return (
            build_judged(contained_count // 5, 0, topic_id=topic_id, probability=0.2)
            + build_sessions(contained_count * 4 // 5, state="unsampled", probability=0.2)
            + build_judged(0, handoff_count, topic_id=topic_id, handoff="yes")
        )

    harness.add_releases(
        build_topic(easy_id, 360, 40) + build_topic(hard_id, 50, 50),
        build_topic(easy_id, 90, 10) + build_topic(hard_id, 200, 200),
    )
    result = compare_json(*RELEASES)
    assert (result["verdict"], result["warnings"]) == ("undecided", [])
    for name in ("resolution", "containment"):
        assert result["metrics"][name]["difference"]["value"] == pytest.approx(-0.24)
        assert result["metrics"][name]["adjusted"]["value"] == pytest.approx(0)


def test_candidate_without_topics_is_not_compared_with_the_baselines_outliers(harness):
    [topic_id] = harness.add_topics("Passwords")
    baseline = build_judged(190, 10, topic_id=topic_id) + build_judged(0, 50)
    harness.add_releases(baseline, build_judged(125, 125))
    result = compare_json(*RELEASES)
    assert (result["verdict"], result["adjusted_for"]) == ("worse", [])
    assert "100% of the candidate's have no topic" in result["warnings"][0]


def test_periods_exclude_their_end_and_since_limits_both_sides(harness):
    harness.add_releases(build_judged(8, 2), build_judged(3, 3, ended_at=MONDAY + 7 * DAY))
    result = compare_json("2026-03-02..2026-03-09", "2026-03-09..")
    assert (result["baseline"]["sessions"], result["candidate"]["sessions"]) == (10, 6)
    assert result["metrics"]["resolution"]["sessions_needed"]["candidate"] > 0
    assert "more sessions of release=v2" in " ".join(invoke_cli("compare", *RELEASES).split())
    assert "both sides" in compare_json("..2026-04-01", "release=v2")["warnings"][-1]
    with pytest.raises(EmptySideError, match="release=v1"):
        compare_json(*RELEASES, "--since", "2026-03-05")


@pytest.mark.parametrize(
    "candidate, message",
    [
        (build_judged(5, 45, judge_version="j2"), "Different judge versions.*monitor rejudge"),
        (build_judged(5, 45, judge_version="j2") + build_judged(1, 0), "omits 98%"),
        (build_sessions(50, state="due"), "most sessions of a side is unknown"),
    ],
)
def test_gate_does_not_pass_when_it_cannot_see_a_regression(harness, candidate, message):
    harness.add_releases(build_judged(45, 5), candidate)
    result = compare_json(*RELEASES)
    assert (result["verdict"], result["is_comparable"]) == ("undecided", False)
    assert re.search(message, result["warnings"][0])
    with pytest.raises(MonitorError, match="cannot be compared"):
        invoke_cli("compare", *RELEASES, "--fail-if-worse")


def test_invalid_arguments_name_the_cause(harness):
    harness.add_releases(build_judged(1, 1, metadata={"plan": "pro"}), build_judged(1, 1))
    for arguments, error_type, message in [
        (["v1", "v2"], InvalidComparisonError, "KEY=VALUE"),
        (["7d..14d", "7d.."], InvalidComparisonError, "START must be before END"),
        (["soon..", "7d.."], InvalidComparisonError, "not a duration"),
        (["release=v1", "release=v1"], InvalidComparisonError, "both 'release=v1'"),
        (["release=v1", "release=v22"], EmptySideError, "Did you mean 'v2'"),
        (["relase=v1", "relase=v2"], EmptySideError, "Did you mean 'release'"),
        ([*RELEASES, "--adjust-for=plna"], InvalidComparisonError, "Did you mean 'plan'"),
        ([*RELEASES, "--adjust-for=release"], InvalidComparisonError, "selects a side"),
        ([*RELEASES, "--adjust-for=tone"], InvalidComparisonError, "is an outcome"),
        ([*RELEASES, "--adjust-for=failure_reason"], InvalidComparisonError, "is an outcome"),
        ([*RELEASES, "--adjust-for=topic"], InvalidComparisonError, "monitor topics"),
    ]:
        with pytest.raises(error_type, match=message):
            invoke_cli("compare", *arguments)


@pytest.mark.parametrize("has_topic", [True, False])
def test_gate_fails_for_one_broken_small_topic(harness, has_topic):
    *topic_ids, small_id = harness.add_topics(*"ABCDEF", "okafor, payslip")

    def build_side(resolved_count, small_resolved_count):
        sessions = build_judged(
            small_resolved_count,
            25 - small_resolved_count,
            topic_id=small_id if has_topic else None,
        )
        for index, topic_id in enumerate(topic_ids):
            # Each large topic moves by more sessions than the small one, and they cancel out.
            count = resolved_count if index % 2 else 400 - resolved_count
            sessions += build_judged(count, 400 - count, topic_id=topic_id)
        return sessions

    harness.add_releases(build_side(188, 23), build_side(212, 2))
    result = json.loads(
        invoke_cli(
            "compare", *RELEASES, "--json", "--fail-if-worse", expected_exit_code=int(has_topic)
        )
    )
    assert result["verdict"] == ("worse" if has_topic else "undecided")
    assert result["metrics"]["resolution"]["verdict"] == "undecided"
    assert result["metrics"]["resolution"]["moved_most"][5]["verdict"] == "worse"
    if has_topic:
        assert "for topic “okafor, payslip”" in " ".join(invoke_cli("compare", *RELEASES).split())
        selectors = (parse_selector(text, MONDAY) for text in RELEASES)
        sentence = describe_verdict(compare_segments(harness.context, harness.project, *selectors))
        assert sentence.endswith(f"for topic {small_id}.")


def test_topics_are_compared_at_an_equal_mix_of_the_adjustment_key(harness):
    for topic_id in harness.add_topics("Passwords", "VPN"):
        easy, hard = (
            {"topic_id": topic_id, "metadata": {"channel": name}} for name in ("web", "phone")
        )
        harness.add_releases(
            build_judged(90, 10, **easy) + build_judged(1, 9, **hard),
            build_judged(9, 1, **easy) + build_judged(10, 90, **hard),
        )
    assert compare_json(*RELEASES)["verdict"] == "worse"
    assert compare_json(*RELEASES, "--adjust-for", "channel")["verdict"] == "undecided"
