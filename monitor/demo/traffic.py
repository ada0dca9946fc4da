"""The trace source of the demo: simulated arrivals, and the release that serves each."""

import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from random import Random

from monitor.demo.scripts import (
    BROKEN_TOPIC,
    DEPARTMENT_WEIGHTS,
    NEW_TOPIC,
    GeneratedTurn,
    Phrases,
    Scenario,
    ScriptLibrary,
    Visit,
    generate_template_values,
    generate_turns,
    load_script_library,
)
from monitor.domain.conversation import AgentUsage, Trace
from monitor.domain.durations import DAY, HOUR, MINUTE
from monitor.domain.verdict import CHARACTERS_PER_TOKEN
from monitor.sources.base import TraceRef

PROJECT_NAME = "helpdesk"
#: The metadata keys of every trace.
SEGMENT_KEYS = ("department", "release", "channel")
HISTORY_SECONDS = 14.0 * DAY

BAD_RELEASE = "2.7.0"
#: The time from the rollout of `BAD_RELEASE` to the start of the demo.
BAD_RELEASE_AGE_SECONDS = 16.0 * HOUR
_BAD_RELEASE_TRAFFIC_FRACTION = 0.75
#: The other releases, newest first, each with its age in seconds at the start of the demo.
_NORMAL_RELEASES = (("2.6.1", 4 * DAY), ("2.6.0", 10 * DAY), ("2.5.3", math.inf))

#: The time from the first request of `NEW_TOPIC` to the start of the demo.
NEW_TOPIC_AGE_SECONDS = 2.0 * DAY
#: Large, so that breaking this one topic lowers the project's rates detectably.
_BROKEN_TOPIC_TRAFFIC_FRACTION = 0.48
_NEW_TOPIC_TRAFFIC_FRACTION = 0.12

#: The simulated agent's system prompt and tool definitions, and its model's prices.
_SYSTEM_PROMPT_TOKEN_COUNT = 1800
_USD_PER_INPUT_TOKEN, _USD_PER_OUTPUT_TOKEN = 2e-6, 8e-6

_CHANNEL_WEIGHTS = frozendict(slack=5, web=4, mobile=1)
_MEAN_THREADS_PER_HOUR = 16
#: The last hours of history have a minimum of traffic, so that the bad release is detectable even
#: if it ran overnight.
_RECENT_HOUR_COUNT = 20
_MIN_RECENT_THREADS_PER_HOUR = 26
#: Live traffic starts this long before the demo, so that sessions are already closing.
_LIVE_LEAD_SECONDS = MINUTE
_LIVE_ARRIVAL_INTERVAL = 12.5
_LIVE_JITTER_SECONDS = 2.5

_RATING_PROBABILITY = 0.2
#: The probability that a rating agrees with the outcome of the scenario.
_RATING_ACCURACY = 0.88
_FOLLOW_UP_PROBABILITY = 0.07
_MIN_FOLLOW_UP_SECONDS, _MAX_FOLLOW_UP_SECONDS = 20 * MINUTE, 5 * HOUR
_LATE_RETURN_PROBABILITY = 0.02
_MIN_LATE_RETURN_SECONDS, _MAX_LATE_RETURN_SECONDS = 2 * DAY, 4 * DAY


class HelpDeskSource:
    """A `Source` with two weeks of history and unlimited live traffic.

    The traffic is a pure function of `started_at` and `seed`. Time is divided into hours, indexed
    from the start of live traffic, so the hours of the history are negative. Each hour has its own
    random generator, and contains every trace of the threads that start in it. A trace id ends
    with the index of that hour. With `is_repetitive`, it has only a few distinct conversations.
    """

    overlap = 5.0 * MINUTE
    max_lateness = float(DAY)
    max_history = HISTORY_SECONDS
    feedback_writer = None

    def __init__(self, started_at: float, seed: int = 0, *, is_repetitive: bool = False) -> None:
        self._library = load_script_library(is_repetitive=is_repetitive)
        self._started_at = float(started_at)
        self._seed = seed
        self._live_from = self._started_at - _LIVE_LEAD_SECONDS
        self._get_history_traces = cache(self._simulate_hour)
        # Live traffic is unlimited, so the cache holds only the hours that a poller rescans.
        self._get_live_traces = lru_cache(maxsize=48)(self._simulate_hour)

    async def check_access(self) -> None:
        """Do nothing: the simulated project needs no credentials."""

    async def get_project_url(self) -> str:
        """Return an empty string: the simulated project has no web page."""
        return ""

    async def scan_traces(self, start: float, end: float) -> AsyncIterator[list[TraceRef]]:
        """Yield batches of references to the traces that start in [`start`, `end`)."""
        for hour in self._iter_hours_for_window(start, end):
            refs = [
                TraceRef(trace.id, trace.thread_id, trace.started_at, trace.ended_at)
                for trace in self._get_traces(hour).values()
                if start <= trace.started_at < end
            ]
            if refs:
                yield refs

    async def fetch_traces(self, refs: Sequence[TraceRef]) -> list[Trace]:
        """Return the traces of `refs` that exist."""
        traces = []
        for ref in refs:
            hour = int(ref.id.rpartition("@")[2])
            if trace := self._get_traces(hour).get(ref.id):
                traces.append(trace)
        return traces

    async def list_rated_traces(self, since: float, start: float, end: float) -> list[TraceRef]:
        return []  # A simulated rating arrives with its trace.

    async def is_first_in_thread(self, trace: Trace) -> bool:
        """Return False. These traces repeat no history, so the result has no effect."""
        return False

    def _get_hour_index(self, timestamp: float) -> int:
        return math.floor((timestamp - self._live_from) / HOUR)

    def _iter_hours_for_window(self, start: float, end: float) -> Iterator[int]:
        """Yield the hours whose threads can have a turn from `start` to `end`."""
        last_hour = self._get_hour_index(end)
        first_history_hour = self._get_hour_index(
            max(start - _MAX_LATE_RETURN_SECONDS - HOUR, self._started_at - HISTORY_SECONDS)
        )
        yield from range(first_history_hour, min(last_hour + 1, 0))
        first_live_hour = max(self._get_hour_index(start - _MAX_FOLLOW_UP_SECONDS - HOUR), 0)
        yield from range(first_live_hour, last_hour + 1)

    def _get_traces(self, hour: int) -> dict[str, Trace]:
        return self._get_history_traces(hour) if hour < 0 else self._get_live_traces(hour)

    def _simulate_hour(self, hour: int) -> dict[str, Trace]:
        """Generate the traces, by id, of the threads that start in `hour`."""
        rng = Random(f"{self._seed}/{self._started_at}/{hour}")
        traces: dict[str, Trace] = {}
        for arrival_time in self._generate_arrival_times(rng, hour):
            thread = _ThreadSimulator(self._library, rng, hour, self._started_at)
            thread.simulate_visits(arrival_time)
            traces.update((trace.id, trace) for trace in thread.traces)
        return traces

    def _generate_arrival_times(self, rng: Random, hour: int) -> list[float]:
        hour_start = self._live_from + hour * HOUR
        if hour >= 0:
            return [
                hour_start + index * _LIVE_ARRIVAL_INTERVAL + rng.uniform(0, _LIVE_JITTER_SECONDS)
                for index in range(round(HOUR / _LIVE_ARRIVAL_INTERVAL))
            ]
        # The peak is at 14:00 UTC, with a sixth of that traffic at 02:00.
        daily_factor = 1 + 0.7 * math.cos(math.tau * (hour_start - 14 * HOUR) / DAY)
        thread_count = round(_MEAN_THREADS_PER_HOUR * daily_factor * rng.uniform(0.8, 1.2))
        if hour >= -_RECENT_HOUR_COUNT:
            thread_count = max(thread_count, _MIN_RECENT_THREADS_PER_HOUR)
        times = (hour_start + rng.uniform(0, HOUR) for _ in range(thread_count))
        return [time for time in times if time >= self._started_at - HISTORY_SECONDS]


class _ThreadSimulator:
    """Generates the traces of one employee's thread."""

    def __init__(
        self, library: ScriptLibrary, rng: Random, hour: int, demo_started_at: float
    ) -> None:
        self.traces: list[Trace] = []
        self._library = library
        self._rng = rng
        self._hour = hour
        self._context_token_count = _SYSTEM_PROMPT_TOKEN_COUNT
        self._demo_started_at = demo_started_at
        self._thread_id = f"chat-{rng.getrandbits(48):012x}"
        self._department = _choose_weighted_key(rng, DEPARTMENT_WEIGHTS)
        self._channel = _choose_weighted_key(rng, _CHANNEL_WEIGHTS)
        self._is_in_rollout = rng.random() < _BAD_RELEASE_TRAFFIC_FRACTION

    def simulate_visits(self, time: float) -> None:
        """Add a visit that starts at `time` to `traces`, and at random a second one."""
        library, rng = self._library, self._rng
        visit = self._choose_visit(time)
        scenario, topic = visit.scenario, visit.topic
        template_values = generate_template_values(rng)
        self._add_visit(time, scenario, topic, template_values)

        random_value = rng.random()
        if random_value < _FOLLOW_UP_PROBABILITY:
            if library.is_repetitive:
                return  # A follow-up extends the session, which makes another distinct transcript.
            time += rng.uniform(_MIN_FOLLOW_UP_SECONDS, _MAX_FOLLOW_UP_SECONDS)
            is_broken_topic = topic is library.shared_topics[BROKEN_TOPIC, self._department]
            is_broken = is_broken_topic and self._is_bad_release(time)
            follow_up = library.choose_follow_up(rng, scenario, is_broken)
            self._add_visit(time, follow_up, topic, template_values)
        # Late returns in live traffic would make each poll simulate several days.
        elif random_value < _FOLLOW_UP_PROBABILITY + _LATE_RETURN_PROBABILITY and self._hour < 0:
            time += rng.uniform(_MIN_LATE_RETURN_SECONDS, _MAX_LATE_RETURN_SECONDS)
            visit = self._choose_visit(time)
            template_values["ticket"] = generate_template_values(rng)["ticket"]
            self._add_visit(time, visit.scenario, visit.topic, template_values)

    def _choose_visit(self, time: float) -> Visit:
        library, rng, department = self._library, self._rng, self._department
        random_value = rng.random()
        if random_value < _BROKEN_TOPIC_TRAFFIC_FRACTION:
            is_broken = self._is_bad_release(time)
            return library.choose_visit(rng, department, BROKEN_TOPIC, is_broken=is_broken)
        has_new_topic = self._demo_started_at - time <= NEW_TOPIC_AGE_SECONDS
        if has_new_topic and random_value > 1 - _NEW_TOPIC_TRAFFIC_FRACTION:
            return library.choose_visit(rng, department, NEW_TOPIC)
        return library.choose_visit(rng, department, None)

    def _record_usage(self, turn: GeneratedTurn) -> AgentUsage:
        """Add `turn` to the thread's context, and return the usage of its model calls."""
        input_tokens = output_tokens = 0
        for message in (turn.request, *turn.replies):
            token_count = len(str(message)) // CHARACTERS_PER_TOKEN
            if message["role"] == "assistant":
                input_tokens += self._context_token_count
                output_tokens += token_count
            self._context_token_count += token_count
        cost_usd = input_tokens * _USD_PER_INPUT_TOKEN + output_tokens * _USD_PER_OUTPUT_TOKEN
        return AgentUsage(input_tokens, output_tokens, cost_usd)

    def _add_visit(
        self, time: float, scenario: Scenario, topic: Phrases, template_values: dict[str, str]
    ) -> None:
        rng = self._rng
        metadata = {
            "department": self._department,
            "release": self._get_release(time),
            "channel": self._channel,
        }
        for turn in generate_turns(rng, scenario, topic, template_values):
            ended_at = time + rng.uniform(0.6, 3)
            self.traces.append(
                Trace(
                    id=f"{self._thread_id}.{len(self.traces) + 1}@{self._hour}",
                    thread_id=self._thread_id,
                    name="helpdesk_agent",
                    started_at=time,
                    ended_at=ended_at,
                    inputs={"messages": [turn.request]},
                    outputs={"messages": turn.replies} if turn.replies else None,
                    error=turn.error,
                    metadata=metadata,
                    usage=self._record_usage(turn),
                )
            )
            time = ended_at + rng.uniform(3, 9)
        if rng.random() < _RATING_PROBABILITY:
            is_accurate = rng.random() < _RATING_ACCURACY
            is_positive = scenario.resolved if is_accurate else not scenario.resolved
            self.traces[-1].ratings["user_rating"] = float(is_positive)

    def _get_release(self, time: float) -> str:
        age = self._demo_started_at - time
        if self._is_in_rollout and age <= BAD_RELEASE_AGE_SECONDS:
            return BAD_RELEASE
        return next(name for name, release_age in _NORMAL_RELEASES if age <= release_age)

    def _is_bad_release(self, time: float) -> bool:
        return self._get_release(time) == BAD_RELEASE


def _choose_weighted_key(rng: Random, weights: Mapping[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]
