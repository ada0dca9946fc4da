from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.durations import DAY
from monitor.domain.project import Project
from monitor.domain.signals import Choice, YesNo
from monitor.sessions.filters import SearchCursor, SessionFilter
from monitor.web import urls
from tests.support.pipeline import START_TIME
from tests.web.factories import JUDGE

SIGNALS = JUDGE.signals | {
    "state": Choice(type="choice", question="Where?", choices=["Ohio", "Washington, D.C."]),
    "urgent": YesNo(type="yes_no", question="Urgent?"),
}


def parse_query(query):
    return urls.parse_session_filter(parse_qsl(query, keep_blank_values=True), SIGNALS, START_TIME)


@pytest.mark.parametrize(
    "since",
    [
        "1d",
        "24H",
        "2026-03-01T06:00:00Z",
        "2026-03-01t06:00",
        "2026-03-01 06:00",
        "2026-03-01T08:00:00+02:00",
        "2026-03-01T08:00:00.000%2B02:00",
        "1772344800000",
    ],
)
def test_time_parameter_accepts_duration_iso_time_and_milliseconds(since):
    assert parse_query(f"since={since}").since == START_TIME - DAY


def test_empty_parameters_are_ignored():
    assert (
        parse_query("project=&since=&until=&segment=&segment==&segment=team=&tone=&q=+")
        == SessionFilter()
    )


def test_values_are_comma_separated_and_case_insensitive():
    assert parse_query("tone=1,2&tone=5&resolution=Unresolved&handed_off=TRUE") == SessionFilter(
        signals={"resolution": ["unresolved"], "tone": [1, 2, 5]}, handed_off=True
    )


def test_signal_named_topic_keeps_its_parameter():
    signals = {"topic": Choice(type="choice", question="Which?", choices=["7", "billing"])}
    expected = SessionFilter(signals={"topic": ["7"]}, topic_ids=[3])
    query = urlsplit(urls.build_sessions_url(Project(1, "p", signals=signals), expected)).query
    assert query == "project=p&%40topic=3&topic=7"
    assert urls.parse_session_filter(parse_qsl(query), signals, START_TIME) == expected


def build_values_strategy(name):
    return st.lists(st.sampled_from(SIGNALS[name].values), min_size=1, unique=True)


TEXT_STRATEGY = st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20
)


@given(
    st.builds(
        SessionFilter,
        since=st.integers(0, 10**9).map(float),
        segments=st.dictionaries(st.just("team"), st.lists(TEXT_STRATEGY, min_size=1, max_size=2)),
        signals=st.fixed_dictionaries(
            {}, optional={name: build_values_strategy(name) for name in ("tone", "state", "urgent")}
        ),
        states=st.sampled_from([[], ["due", "open"], urls.COUNTED_STATES]),
        handed_off=st.none() | st.booleans(),
        automated=st.none() | st.booleans(),
        topic_ids=st.lists(st.none() | st.integers(1, 999), max_size=2),
        failed_tools=st.lists(st.sampled_from(["reset", "a,b", "(none)"]), max_size=2),
        text=TEXT_STRATEGY.map(str.strip),
    )
)
def test_filter_round_trips_through_url(session_filter):
    assert (
        parse_query(urlsplit(urls.build_sessions_url(Project(1, "a&b"), session_filter)).query)
        == session_filter
    )


@given(st.floats(0, 10**11), st.integers(0, 10**15))
def test_cursor_round_trips_exactly(ended_at, session_id):
    cursor = SearchCursor(ended_at, session_id)
    assert urls.parse_cursor(urls.format_cursor(cursor)) == cursor
