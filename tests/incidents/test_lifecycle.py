"""The rules by which symptoms open, join, worsen and end incidents."""

from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.health.core.conditions import SEVERITY_BY_KIND
from monitor.incidents.core.descriptions import describe_state
from monitor.incidents.core.grouping import CATEGORY_BY_KIND
from monitor.incidents.core.lifecycle import reconcile_incidents
from monitor.incidents.core.model import IncidentEvent, Symptom
from monitor.incidents.core.recovery import Observation
from monitor.stats.metrics import Metric

START = 1_000 * DAY


def build_drop(metric="resolution", started_at=START, **changes):
    drop = Symptom("drop", "critical", started_at, metric, metric=metric, expected=0.75, level=0.5)
    return replace(drop, **changes)


def build_condition(kind, started_at=START):
    return Symptom(kind, SEVERITY_BY_KIND[kind], started_at, kind)


def end_drop(drop, ended_at):
    return replace(drop, ended_at=ended_at, end_reason="recovered", is_live=False)


class IncidentStore:
    """Applies observations in memory. By default, sessions and verdicts keep arriving."""

    def __init__(self):
        self.now = START + HOUR
        self.incidents = {}
        self.notified_kinds = []
        self._ids = map(str, count())

    def observe(self, seconds, *symptoms, **changes):
        self.now += seconds
        defaults = {
            "metrics": {"resolution": Metric("resolution", {})},
            "tested_metrics": frozenset({"resolution", "tone"}),
            "last_session_at": self.now,
            "last_verdict_at": self.now,
        }
        observation = Observation(now=self.now, symptoms=list(symptoms), **defaults | changes)
        for change in self._reconcile(observation):
            self.incidents[change.incident.id] = change.incident
            for kind, message in change.events:
                if IncidentEvent("", 0, kind, self.now, message, change.incident).should_notify:
                    self.notified_kinds.append(kind)
        assert not self._reconcile(observation), "the same observation must change nothing"

    def _reconcile(self, observation):
        stored = list(self.incidents.values())
        return reconcile_incidents(1, stored, observation, self._ids.__next__)

    def list_states(self):
        return [describe_state(incident) for incident in self.incidents.values()]


@pytest.fixture
def store():
    return IncidentStore()


def test_every_condition_has_a_category():
    assert set(CATEGORY_BY_KIND) == {*SEVERITY_BY_KIND, "drop", "decline", "floor"}


def test_drops_of_one_release_are_one_incident_although_their_starts_move(store):
    store.observe(0, build_drop("tone"))
    drops = [build_drop("tone", START - HOUR), build_drop(started_at=START + 2 * HOUR)]
    store.observe(3 * HOUR, *drops)
    (incident,) = store.incidents.values()
    assert (incident.id, incident.title) == ("0", "resolution")
    ended = [end_drop(drop, store.now) for drop in drops]
    store.observe(29 * MINUTE, *ended)
    assert store.list_states() == ["Recovering"]
    store.observe(MINUTE, *ended)
    store.observe(DAY, *ended)
    assert (store.list_states(), store.notified_kinds) == (["Recovered"], ["opened", "ended"])


@pytest.mark.parametrize(
    ("second", "expected_count"),
    [
        (build_drop("tone", START + 5 * DAY), 2),
        (build_condition("traffic_stopped", START + 5 * HOUR), 2),
        (build_condition("handoffs_missed"), 2),
        (build_condition("traffic_collapsed", START + 10 * MINUTE), 1),
        (build_drop(started_at=START + 5 * DAY, kind="floor"), 1),
    ],
)
def test_symptom_joins_only_a_related_incident(store, second, expected_count):
    store.observe(0, build_drop())
    store.observe(6 * DAY, build_drop(), second)
    assert len(store.incidents) == expected_count


def test_silence_does_not_join_through_a_late_floor_breach(store):
    symptoms = [build_drop(), build_drop(started_at=START + 5 * HOUR, kind="floor")]
    store.observe(5 * HOUR, *symptoms)
    store.observe(HOUR, *symptoms, build_condition("traffic_stopped", START + 5 * HOUR))
    assert store.notified_kinds == ["opened", "opened"]


def test_history_sends_nothing_until_live_traffic_confirms_it(store):
    past = [end_drop(build_drop(name, START - 9 * DAY), START - 8 * DAY) for name in ("a", "b")]
    store.observe(0, *past, build_drop(is_live=False))
    assert (store.list_states(), store.notified_kinds) == (["Recovered", "Open in history"], [])
    store.observe(HOUR, *past, build_drop())
    assert (store.list_states(), store.notified_kinds) == (["Recovered", "Open"], ["opened"])


@pytest.mark.parametrize(
    "missing_data",
    [
        {"last_verdict_at": START},
        {"tested_metrics": frozenset()},
        {"is_clock_suspect": True},
        {"pending_symptoms": [build_condition("source_stalled", START + DAY)]},
    ],
)
def test_drop_that_disappears_with_its_data_stays_open(store, missing_data):
    store.observe(0, build_drop())
    for _ in range(3):
        store.observe(10 * DAY, **missing_data)
    assert store.list_states() == ["Waiting for data"]
    store.observe(HOUR)
    store.observe(HOUR)
    assert store.notified_kinds == ["opened", "ended"]


def test_recovery_does_not_count_while_failures_are_unjudgeable(store):
    store.observe(0, build_drop())
    recovered = end_drop(build_drop(), START + DAY)
    store.observe(2 * DAY, recovered, build_drop("unjudgeable", START + DAY))
    assert store.list_states() == ["Recovering", "Open"]


@pytest.mark.parametrize(("absent_minutes", "expected_openings"), [(20, 1), (60, 2), (180, 3)])
def test_intermittent_condition_does_not_flap(store, absent_minutes, expected_openings):
    for _ in range(20):
        store.observe(10 * MINUTE, build_condition("traffic_stopped", store.now))
        for _ in range(absent_minutes // 10):
            store.observe(10 * MINUTE)
    assert len(store.incidents) == 1
    assert store.notified_kinds.count("opened") == expected_openings


def test_pending_symptom_opens_nothing_but_keeps_an_incident_open(store):
    condition = build_condition("judge_failing")
    store.observe(0, pending_symptoms=[condition])
    assert not store.incidents
    store.observe(HOUR, condition)
    store.observe(DAY, pending_symptoms=[condition])
    assert store.list_states() == ["Open"]


def test_only_a_large_further_fall_worsens_and_only_once(store):
    store.observe(0, build_drop(level=0.1))
    store.observe(HOUR, build_drop(), build_condition("agent_failing", store.now))
    store.observe(HOUR, build_drop(deepened_level=0.45))
    assert store.notified_kinds == ["opened"]
    store.incidents["0"] = replace(store.incidents["0"], acknowledged_at=store.now)
    for level in (0.3, 0.1):
        store.observe(HOUR, build_drop(deepened_level=level))
    assert (store.list_states(), store.notified_kinds) == (["Open"], ["opened", "worsened"])


def test_warning_that_becomes_critical_worsens(store):
    store.observe(0, build_condition("judge_failing"))
    store.observe(10 * MINUTE, build_condition("verdicts_stopped"))
    assert store.notified_kinds == ["opened", "worsened"]


@pytest.mark.parametrize("seed", range(10))
def test_openings_and_ends_alternate_and_everything_ends(store, seed):
    rng = Random(seed)
    for _ in range(60):
        kinds = rng.sample(list(SEVERITY_BY_KIND), rng.choice((0, 0, 0, 1, 2)))
        seconds = rng.choice((MINUTE, HOUR, DAY))
        store.observe(seconds, *(build_condition(kind, store.now + seconds) for kind in kinds))
        open_incidents = [item for item in store.incidents.values() if item.ended_at is None]
        notified = store.notified_kinds
        assert notified.count("opened") - notified.count("ended") == len(open_incidents)
        open_keys = [symptom.key for incident in open_incidents for symptom in incident.symptoms]
        assert len(open_keys) == len(set(open_keys))
        assert set(kinds) <= {kind for kind, _ in open_keys}
    store.observe(DAY)
    store.observe(DAY)
    assert set(store.list_states()) == {"Recovered"}
