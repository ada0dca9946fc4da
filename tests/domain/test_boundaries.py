from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.boundaries import match_stored_spans, split_into_sessions
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.project_config import ProjectConfig

DEFAULT_CONFIG = ProjectConfig()
START_TIMES = st.integers(0, 40).map(lambda step: step * 5 * HOUR) | st.integers(0, 10 * DAY)
TURNS = st.lists(
    st.tuples(START_TIMES, st.none() | st.integers(-5, 2 * HOUR)).map(
        lambda turn: (turn[0], None if turn[1] is None else turn[0] + turn[1])
    ),
    max_size=25,
)
CONFIGS = st.builds(
    ProjectConfig,
    inactivity=st.sampled_from(["1s", "15m", "6h"]),
    reopen_window=st.sampled_from(["0", "1h", "1d"]),
)


def build_turns_at(*timestamps):
    return [(timestamp, timestamp) for timestamp in timestamps]


def test_session_closes_after_inactivity_from_last_turn_end():
    (span,) = split_into_sessions([(0, 5), (60, 100)], DEFAULT_CONFIG)
    assert (span.ended_at, span.closes_at, span.returns) == (100, 100 + 15 * MINUTE, 0)


def test_reopen_window_starts_at_session_close():
    max_gap = 15 * MINUTE + DAY
    assert [
        span.returns for span in split_into_sessions(build_turns_at(0, max_gap), DEFAULT_CONFIG)
    ] == [1]
    assert len(split_into_sessions(build_turns_at(0, max_gap + 1), DEFAULT_CONFIG)) == 2


def test_zero_reopen_window_starts_new_session_on_every_return():
    assert (
        len(
            split_into_sessions(
                build_turns_at(0, 15 * MINUTE, 31 * MINUTE), ProjectConfig(reopen_window=0)
            )
        )
        == 2
    )


def test_turn_after_max_session_age_starts_new_session():
    spans = split_into_sessions(build_turns_at(*range(0, 101 * HOUR, 20 * HOUR)), DEFAULT_CONFIG)
    assert [span.started_at for span in spans] == [0, 80 * HOUR]


def test_running_turn_keeps_session_open_for_max_turn():
    assert split_into_sessions([(0, None)], DEFAULT_CONFIG)[0].closes_at == HOUR


@given(TURNS, CONFIGS, st.randoms())
def test_sessions_are_independent_of_turn_order(turns, config, random):
    assert split_into_sessions(random.sample(turns, len(turns)), config) == split_into_sessions(
        turns, config
    )


@given(TURNS, CONFIGS)
def test_every_turn_is_in_exactly_one_session(turns, config):
    spans = split_into_sessions(turns, config)
    for start, _ in turns:
        assert sum(span.started_at <= start <= span.last_turn_at for span in spans) == 1
    assert all(earlier.last_turn_at < later.started_at for earlier, later in pairwise(spans))


@given(TURNS, TURNS, CONFIGS)
def test_each_stored_span_is_matched_at_most_once(early_turns, late_turns, config):
    stored, spans = (
        split_into_sessions(early_turns, config),
        split_into_sessions(early_turns + late_turns, config),
    )
    matched_indexes = [index for index in match_stored_spans(stored, spans) if index is not None]
    assert len(set(matched_indexes)) == len(matched_indexes) == min(len(stored), len(spans))
