"""Search in SQL and rollups agrees with a reference implementation in Python."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.durations import DAY, HOUR
from monitor.domain.tally import AUTOMATED_MEASURE, normalize_segment_value
from monitor.sessions.filters import START_CURSOR, SessionFilter
from monitor.sessions.listing import build_session_listing
from monitor.sessions.queries import ranges, search, text
from monitor.web.urls import FILTERABLE_STATES
from tests.support.pipeline import START_TIME as NOW
from tests.web import factories

FIRST_MESSAGES = (
    "Die ÜBERWEISUNG fehlt",
    'He said "no"\\yes',
    "100% sure",
    "Жалоба",
    "a_b",
    "plain",
)
#: The first messages that each query matches. The later messages are the same in all sessions.
MATCHES_BY_QUERY = {
    "": FIRST_MESSAGES,
    "DEVICE": FIRST_MESSAGES,
    '"try it" rest': FIRST_MESSAGES,
    "uberweisung": FIRST_MESSAGES[:1],
    '"no"\\': FIRST_MESSAGES[1:2],
    "жалоба": FIRST_MESSAGES[3:4],
    "plain restart": FIRST_MESSAGES[5:],
    "role": (),
    "_": (),
}
LONG_VALUE = "x" * 70


def generate_sessions():
    rng = Random(1)
    for session_id in range(1, 161):
        state = rng.choice(("judged",) * 8 + (*FILTERABLE_STATES, "merged"))
        yield factories.build_session(
            session_id,
            # Many have the same end time, like the sessions of one imported file.
            rng.choice((rng.uniform(0, 3 * DAY), rng.uniform(0, HOUR), HOUR, 6 * HOUR)),
            rng.choice(("confirmed", "assumed", "partial", "unresolved", "no_request")),
            state=state,
            handoff=rng.choice(("yes", "no", "exempt", "unknown")),
            metadata={"release": rng.choice(("1", "2", "", LONG_VALUE)), "plan": rng.choice("ab")},
            topic_id=rng.choice((None, 1, 2)),
            probability=rng.choice((1.0, 0.25)),
        )


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def search_data(request, tmp_path_factory):
    """(context, project, sessions, transcripts by session id), with limits that use every plan."""
    url = f"sqlite:///{tmp_path_factory.mktemp('search') / 'monitor.db'}"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    sessions = list(generate_sessions())
    transcripts = {
        session.id: factories.build_messages(FIRST_MESSAGES[session.id % len(FIRST_MESSAGES)])
        for session in sessions
    }
    with factories.open_app_context(url) as app_context, pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "MAX_LISTED_DOCUMENT_COUNT", 40)
        patch.setattr(search, "PROBE_BATCH_SIZES", (3, 9))
        patch.setattr(search, "MAX_FAST_SCAN_SIZE", 60)
        patch.setattr(text, "SAMPLE_SIZE", 6)
        patch.setattr(ranges, "MAX_DIRECT_SCAN_SIZE", 20)
        factories.store_sessions(
            app_context,
            [factories.build_session(999, thread_id="thread-5")],
            project_name="another",
        )
        yield (
            app_context,
            factories.store_sessions(app_context, sessions, transcripts),
            sessions,
            transcripts,
        )


def is_match(session, messages, session_filter):
    """Evaluate `session_filter` on one session, without SQL or rollups."""
    signals = session.current_signals or {}
    has_handoff_status = session.state not in ("open", "excluded")
    is_automated = next(
        (key.value for key in session.tally_keys if key.measure == AUTOMATED_MEASURE), None
    )
    includes_open = "open" in session_filter.states or not (
        session_filter.segments or session_filter.topic_ids
    )
    return (
        session.state != "merged"
        and (session.state != "open" or includes_open)
        and session_filter.since <= session.ended_at < session_filter.until
        and all(signals.get(name) in values for name, values in session_filter.signals.items())
        and all(
            normalize_segment_value(session.metadata.get(key)) in values
            for key, values in session_filter.segments.items()
        )
        and session.state in (session_filter.states or FILTERABLE_STATES)
        and session_filter.handed_off
        in (None, session.is_handed_off if has_handoff_status else None)
        and session_filter.automated in (None, is_automated)
        and session_filter.thread in ("", session.thread_id)
        and session.topic_id in (session_filter.topic_ids or [session.topic_id])
        and messages[0].text in MATCHES_BY_QUERY[session_filter.text]
    )


def sample_one_or_two(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


FIELD_STRATEGIES = {
    "since": st.sampled_from([NOW - 2.3 * DAY, NOW - 6 * HOUR, NOW - HOUR, NOW - 1000]),
    "until": st.sampled_from([NOW - DAY, NOW - HOUR, NOW - 77]),
    "signals": st.fixed_dictionaries(
        {"resolution": sample_one_or_two("confirmed", "partial", "no_request")},
        optional={"tone": sample_one_or_two(1, 2, 5)},
    ),
    "segments": st.fixed_dictionaries(
        {"release": sample_one_or_two("1", "2", "9", "(none)", LONG_VALUE[:64])}
    )
    | st.just({"plan": ["a"]}),
    "states": sample_one_or_two(*FILTERABLE_STATES),
    "handed_off": st.booleans(),
    "automated": st.booleans(),
    "thread": st.sampled_from(["thread-5", "thread-0"]),
    "topic_ids": sample_one_or_two(None, 1, 2),
    "text": st.sampled_from(list(MATCHES_BY_QUERY)),
}
FILTER_STRATEGY = sample_one_or_two(*FIELD_STRATEGIES).flatmap(
    lambda names: st.builds(
        SessionFilter,
        **{"text": st.sampled_from(["", "", "DEVICE"])}
        | {name: FIELD_STRATEGIES[name] for name in names},
    )
)


@settings(max_examples=40)
@given(FILTER_STRATEGY, st.sampled_from([7, 50]))
def test_pages_hold_each_match_once_with_true_count_and_offset(search_data, session_filter, limit):
    app_context, project, sessions, transcripts = search_data
    expected = [
        session
        for session in sessions
        if is_match(session, transcripts[session.id], session_filter)
    ]
    expected.sort(key=lambda session: (session.ended_at, session.id), reverse=True)
    cursors = [START_CURSOR]
    for offset in range(0, min(len(expected) or 1, 3 * limit), limit):
        listing = build_session_listing(
            *(app_context, project, session_filter, cursors[-1], limit),
            needs_count=True,
            needs_offset=True,
        )
        assert [record.session.id for record in listing.records] == [
            session.id for session in expected[offset : offset + limit]
        ]
        assert (listing.total_count, listing.offset) == (len(expected), offset)
        assert listing.previous_cursor == (cursors[-2] if offset else None)
        assert (listing.next_cursor is None) == (offset + limit >= len(expected))
        cursors.append(listing.next_cursor)


def test_only_a_slow_count_is_optional(search_data):
    app_context, project, *_ = search_data

    def get_total_count(**fields):
        session_filter = SessionFilter(**fields)
        return build_session_listing(app_context, project, session_filter, limit=1).total_count

    assert get_total_count(handed_off=False, segments={"plan": ["a"]}) is None
    assert get_total_count(handed_off=False, segments={"release": ["1", "2"]}) > 1
    assert get_total_count(handed_off=False, segments={"plan": ["a"]}, text="plain") > 1
