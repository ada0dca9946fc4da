"""The digest of scripted sessions, which are model-written."""

import time
from copy import replace

import pytest

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.digest.builder import WEEK, build_digest
from monitor.digest.document import build_digest_sections, render_markdown
from monitor.digest.queries import ValueUsage
from monitor.digest.releases import select_release_key, select_release_pairs
from monitor.domain.durations import DAY
from monitor.domain.session import Session
from monitor.judges.catalog import JudgeCatalog
from monitor.storage import sessions, topics
from monitor.storage.topics import Topic
from tests.support.in_process import invoke_cli
from tests.support.notifications import FakeSlack, serve_receiver


class DigestHarness:
    def __init__(self, context):
        self.context = context
        self.until = time.time() // DAY * DAY
        signals = JudgeCatalog(context.settings, None).get_judge("support").signals
        self.project = context.configure_project("support", signals)
        self._session_count = 0

    def add_topic(self, name, name_source="model"):
        with self.context.db.begin_write() as tx:
            return topics.insert_topic(tx, Topic(0, self.project.id, name, name_source))

    def add_sessions(self, weeks_ago, count, resolved_count, release="v1", **fields):
        """Store `count` judged sessions, spread over the week that ended `weeks_ago`."""
        start = self.until - (weeks_ago + 1) * WEEK
        times = [start + WEEK * (index + 0.5) / count for index in range(count)]
        first_id = self._session_count + 1
        self._session_count += count
        with self.context.db.lock_project(self.project.id) as (tx, project):
            open_sessions = [
                Session(
                    first_id + index,
                    project.id,
                    f"thread-{first_id + index}",
                    "file",
                    *[timestamp] * 4,
                    0,
                )
                for index, timestamp in enumerate(times)
            ]
            sessions.insert_sessions(tx, open_sessions)
            values = {
                "state": "judged",
                "probability": 1.0,
                "handoff": "no",
                "judge_version": "first",
                "metadata": {"release": release},
                **fields,
            }
            changes = []
            for index, session in enumerate(open_sessions):
                is_resolved = index * resolved_count % count < resolved_count
                signals = {
                    "resolution": "confirmed" if is_resolved else "unresolved",
                    "failure_reason": "none" if is_resolved else "tool_failure",
                }
                changes.append((session, replace(session, signals=signals, **values)))
            sessions.update_sessions(tx, project, changes)

    def build_digest(self):
        return build_digest(self.context, self.context.list_projects()[0], self.until)

    def build_sections(self):
        sections = build_digest_sections(self.build_digest())
        return {section.heading: section.lines for section in sections}


@pytest.fixture
def harness(sqlite_url, monkeypatch):
    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    with AppContext.from_settings(Settings(handoff_cost_usd=5)) as context:
        yield DigestHarness(context)


@pytest.mark.parametrize(
    ("resolved_count", "fields", "expected"),
    [
        (140, {}, "no clear change from 75.0% the week before."),
        (80, {}, "worse than 75.0% the week before (-35.0 points)."),
        (196, {}, "better than 75.0% the week before (+23.0 points)."),
        (80, {"judge_version": "second"}, "not comparable with the week before."),
    ],
)
def test_only_a_significant_difference_is_called_a_change(
    harness, resolved_count, fields, expected
):
    harness.add_sessions(1, 200, 150)
    harness.add_sessions(0, 200, resolved_count, **fields)
    line = harness.build_sections()["Rates"][0]
    assert line.startswith(f"Resolution: {resolved_count / 200:.1%} (")
    assert line.endswith(expected)


def test_change_of_topic_mix_is_named_and_is_not_attributed_to_the_release(harness):
    easy_id, difficult_id = harness.add_topic("Passwords"), harness.add_topic("Refunds")
    for weeks_ago, release, easy_count in ((1, "v1", 250), (0, "v2", 50)):
        difficult_count = 300 - easy_count
        harness.add_sessions(weeks_ago, easy_count, easy_count * 9 // 10, release, topic_id=easy_id)
        harness.add_sessions(
            weeks_ago, difficult_count, difficult_count * 3 // 10, release, topic_id=difficult_id
        )
    sections = harness.build_sections()
    assert sections["Rates"][0].endswith("mostly because the mix of topics changed.")
    assert sections["Releases"][0].startswith("Undecided")


def test_digest_has_topics_releases_and_costs_and_no_customer_text(harness):
    topic_ids = [harness.add_topic(name) for name in ("[VPN](https://x.test) @here", "Pay", "Tax")]
    topic_ids.insert(1, harness.add_topic("quoted, keywords", "keywords"))
    harness.add_sessions(1, 200, 180, "v9", topic_id=topic_ids[2])
    for topic_id, count in zip(topic_ids, (80, 60, 40, 20), strict=True):
        harness.add_sessions(
            0, count, count // 2, "v10", topic_id=topic_id, agent_cost_usd=0.02, handoff="yes"
        )
    sections = harness.build_sections()
    assert [line.split(", with")[0] for line in sections["Topics to fix first"]] == [
        '"[VPN](https://x.test) @here": about 40 unresolved sessions',
        f'"Topic {topic_ids[1]}": about 30 unresolved sessions',
        '"Pay": about 20 unresolved sessions',
        "A numbered topic is named by customers' words, which only the console shows.",
    ]
    assert "VPN" in sections["New topics"][0]
    assert "Pay" not in str(sections["New topics"])
    assert sections["Releases"][0].startswith("Compared with release=v9, release=v10 is worse")
    assert {"Agent: $4.00 in total.", "Cost of hand-offs: $1,000.00 for 200."} <= {
        *sections["Cost"]
    }
    markdown = render_markdown(harness.build_digest(), "http://console")
    for private_text in ("quoted", "thread-", "[VPN](", "@here", "https://x.test"):
        assert private_text not in markdown


def test_releases_without_topics_have_no_operator_hint(harness):
    harness.add_sessions(1, 100, 80, "v1")
    harness.add_sessions(0, 100, 30, "v2")
    [line] = harness.build_sections()["Releases"]
    assert "Resolution: -50.0 points" in line
    assert "topic" not in line


def test_week_without_sessions_does_not_look_healthy(harness):
    harness.add_sessions(1, 20, 15)
    sections = harness.build_sections()
    assert sections["Summary"][0].startswith("No session was recorded")
    assert "Rates" not in sections


def test_command_prints_markdown_and_sends_only_on_request(harness, monkeypatch):
    harness.add_sessions(0, 20, 15)
    with serve_receiver(FakeSlack()) as slack:
        monkeypatch.setenv("MONITOR_SLACK_WEBHOOK_URL", slack.url)
        assert invoke_cli("digest").startswith("# Weekly digest for support: ")
        assert "- 20 sessions, against none the period" in invoke_cli("digest", "--since", "9d")
        invoke_cli("digest", "--since", "all", expected_exit_code=2)
        assert slack.messages == []
        slack.faults.append(500)
        invoke_cli("digest", "--send", expected_exit_code=1)
        invoke_cli("digest", "--send")
    assert len(slack.messages) == 1


@pytest.mark.parametrize(
    ("segment_keys", "metadata_keys", "expected"),
    [
        (["team", "prompt_version"], ["release"], "prompt_version"),
        ([], ["ls_version", "sdk_version", "revision_id"], "revision_id"),
        (["team"], ["langgraph_version", "conversion"], ""),
    ],
)
def test_release_key_selection(segment_keys, metadata_keys, expected):
    assert select_release_key(segment_keys, metadata_keys) == expected


def test_each_recent_release_is_paired_with_its_predecessor():
    usages = [
        ValueUsage("v10", 0, 50, 0),
        ValueUsage("v9", 60, 50, 0),
        ValueUsage("trial", 2 * DAY, 2, 0),
        ValueUsage("f00d", 8 * DAY, 50, 50),
        ValueUsage("beef", 9 * DAY, 50, 50),
    ]
    assert select_release_pairs(usages) == [("f00d", "beef"), ("v10", "f00d")]
