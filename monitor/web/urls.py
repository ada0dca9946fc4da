"""Conversion between session filters and URLs.

Alerts and dashboards link to these URLs, so the parameter names are a public interface.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, get_args
from urllib.parse import urlencode

from monitor.domain.dimensions import Dimension
from monitor.domain.durations import parse_duration
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.session import UNCOUNTED_STATES, SessionState
from monitor.domain.signals import Signal, SignalValue, format_signal_value
from monitor.domain.tally import TOPIC_KEY, UNSET_SEGMENT_VALUE, normalize_segment_value
from monitor.domain.timestamps import format_iso_timestamp, parse_iso_timestamp
from monitor.sessions.filters import START_CURSOR, SearchCursor, SessionFilter

FILTERABLE_STATES = [state for state in get_args(SessionState) if state != "merged"]
#: The states that `state=counted` selects: those of the sessions that the rates include.
COUNTED_STATES = [
    state for state in FILTERABLE_STATES if state not in (*UNCOUNTED_STATES, "excluded")
]
MAX_PARAMETER_LENGTH = 1000
MAX_PARAMETER_COUNT = 100

_FILTER_PARAMETERS = (
    "since",
    "until",
    "segment",
    "state",
    "handed_off",
    "automated_resolution",
    "thread",
    "q",
)
#: Unlike the other filters, these give way to a signal with the same name.
_DIMENSION_PARAMETERS = ("topic", "failed_tool")
_RESERVED_PARAMETERS = (*_FILTER_PARAMETERS, "project", "before", "limit")
_BOOLEAN_OPTIONS = frozendict(true=True, false=False)
_STATE_OPTIONS = frozendict({state: [state] for state in FILTERABLE_STATES}, counted=COUNTED_STATES)
# Both limits are within the range that `datetime` can format.
_MAX_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_MIN_TIMESTAMP = -_MAX_TIMESTAMP / 10
_CURSOR_PATTERN = re.compile(r"(?P<ended_at>-?\d{1,12}(?:\.\d+)?(?:e-\d+)?)_(?P<id>\d{1,18})")


def build_url(path: str, /, **parameters: object) -> str:
    """Append the non-empty `parameters` to `path`. A list becomes a repeated parameter."""
    non_empty = {name: value for name, value in parameters.items() if value not in (None, "", [])}
    query = urlencode(non_empty, doseq=True, safe=":,=")
    return f"{path}?{query}" if query else path


def build_sessions_url(project: Project, *filters: SessionFilter, **parameters: object) -> str:
    """Return the URL of the sessions that match all `filters`.

    Segments of different keys are combined. Otherwise the last filter that sets a field wins.
    """
    filter_parameters: dict[str, object] = {}
    for session_filter in filters:
        filter_parameters = _intersect_parameters(
            filter_parameters, _serialize_filter(session_filter, project.signals)
        )
    return build_url("/sessions", project=project.name, **(filter_parameters | parameters))


def build_dimension_filter(dimension: Dimension, value: str, project: Project) -> SessionFilter:
    """Return the filter for the sessions that have `value` in `dimension`."""
    match dimension.kind:
        case "topic":
            return SessionFilter(topic_ids=[int(value) if value.isdecimal() else None])
        case "failed_tool":
            return SessionFilter(failed_tools=[value])
        case "signal":
            signal = project.signals[dimension.name]
            values = [option for option in signal.values if signal.format_value(option) == value]
            return SessionFilter(signals={dimension.name: values})
        case "metadata":
            return SessionFilter(segments={dimension.name: [value]})


def get_dimension_parameter_name(name: str, signals: Mapping[str, Signal]) -> str:
    """Return `name`, which is `topic` or `failed_tool`, prefixed with `@` if a signal has it."""
    return f"@{name}" if name in signals else name


def build_metadata_filter_url(project: Project, key: str, value: str) -> str | None:
    """Return the URL of the sessions with this metadata, or None if `key` is not filterable."""
    if not _is_filterable_key(key):
        return None
    session_filter = SessionFilter(segments={key: [normalize_segment_value(value)]})
    return build_sessions_url(project, session_filter)


def get_signal_parameter_name(signal_name: str) -> str:
    """Return `signal_name`, prefixed with `signal.` if it is a reserved parameter name."""
    return f"signal.{signal_name}" if signal_name in _RESERVED_PARAMETERS else signal_name


def parse_time_parameter(name: str, text: str, now: float) -> float:
    """Parse a duration before `now`, an ISO 8601 time (UTC by default) or epoch milliseconds.

    The parameter `since` also accepts `all`. Raises `MonitorError` for any other `text`.
    """
    text = text.strip()
    if name == "since" and text.lower() == "all":
        return -math.inf
    try:
        timestamp = _parse_timestamp(text, now)
    except ValueError, OverflowError:
        timestamp = None
    if timestamp is None or not _MIN_TIMESTAMP < timestamp < _MAX_TIMESTAMP:
        raise MonitorError(
            f"{name}={text[:50]} is not a valid time. Expected a duration such as 24h or 7d, an "
            "ISO 8601 time such as 2026-03-02T09:00Z, or epoch milliseconds."
        )
    return timestamp


def format_time_parameter(timestamp: float) -> str:
    """Format `timestamp` as a value of `since` or `until`."""
    return format_iso_timestamp(timestamp).replace("+00:00", "Z")


def is_empty_value(name: str, text: str) -> bool:
    """Return whether `text`, as the value of the parameter `name`, applies no filter."""
    # A dashboard with no segment selected sends "segment==".
    return not text.strip(" =" if name == "segment" else None)


def parse_session_filter(
    parameters: Sequence[tuple[str, str]], signals: Mapping[str, Signal], now: float
) -> SessionFilter:
    """Parse the (name, value) pairs of a query string. Raises `MonitorError` if one is invalid."""
    values_by_name = _group_parameters(parameters)
    _validate_parameter_names(values_by_name, signals)
    # A parameter that takes a single value uses its last occurrence.
    last_values = {name: values[-1] for name, values in values_by_name.items()}

    since, until = -math.inf, math.inf
    if "since" in last_values:
        since = parse_time_parameter("since", last_values["since"], now)
    if "until" in last_values:
        until = parse_time_parameter("until", last_values["until"], now)
    if since > until:
        raise MonitorError("since must not be later than until.")

    topic_name, tool_name = _list_dimension_parameters(signals)
    state_groups = _parse_options("state", values_by_name.get("state", []), _STATE_OPTIONS)
    return SessionFilter(
        since=since,
        until=until,
        segments=_parse_segments(values_by_name.get("segment", [])),
        signals=_parse_signal_values(values_by_name, signals),
        states=[state for group in state_groups for state in group],
        handed_off=_parse_boolean("handed_off", values_by_name),
        automated=_parse_boolean("automated_resolution", values_by_name),
        thread=last_values.get("thread", ""),
        text=last_values.get("q", ""),
        topic_ids=_parse_topic_ids(values_by_name.get(topic_name, [])),
        failed_tools=values_by_name.get(tool_name, []),
    )


def parse_cursor(text: str) -> SearchCursor:
    """Parse the output of `format_cursor`. An empty `text` selects the first page."""
    if not text:
        return START_CURSOR
    match = _CURSOR_PATTERN.fullmatch(text)
    if not match:
        raise MonitorError(
            "before must be the cursor from the previous page. Omit it to get the first page."
        )
    return SearchCursor(float(match["ended_at"]), int(match["id"]))


def format_cursor(cursor: SearchCursor) -> str:
    """Format `cursor` as the value of the `before` parameter, without loss of precision."""
    return f"{cursor.ended_at!r}_{cursor.id}"


def _parse_timestamp(text: str, now: float) -> float | None:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"\d{11,}|0", text):
        return float(text) / 1000
    if re.match(r"\d{4}-", text):
        # The unescaped "+" of a UTC offset is decoded as a space.
        return parse_iso_timestamp(re.sub(r"(:[\d.]+) (\d\d:?\d\d)$", r"\1+\2", text.upper()))
    if re.search("[a-zA-Z]", text):
        return now - parse_duration(text)
    return None


def _group_parameters(parameters: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the non-empty values of each parameter, after checking the size limits."""
    if len(parameters) > MAX_PARAMETER_COUNT:
        raise MonitorError(
            f"A URL can have at most {MAX_PARAMETER_COUNT} parameters, got {len(parameters)}."
        )
    values_by_name = defaultdict(list)
    for name, text in parameters:
        if len(text) > MAX_PARAMETER_LENGTH or "\0" in text:
            raise MonitorError(
                f"{name[:50]} must have at most {MAX_PARAMETER_LENGTH:,} characters and no NUL."
            )
        if not is_empty_value(name, text):
            # Whitespace is significant in segment values and thread ids.
            values_by_name[name].append(text if name in ("segment", "thread") else text.strip())
    return dict(values_by_name)


def _list_dimension_parameters(signals: Mapping[str, Signal]) -> list[str]:
    return [get_dimension_parameter_name(name, signals) for name in _DIMENSION_PARAMETERS]


def _parse_topic_ids(texts: Iterable[str]) -> list[int | None]:
    topic_ids: list[int | None] = []
    for part in (part.strip() for text in texts for part in text.split(",")):
        if part != UNSET_SEGMENT_VALUE and not re.fullmatch(r"[0-9]{1,9}", part):
            raise MonitorError(
                f"topic must be a topic's id or {UNSET_SEGMENT_VALUE}, got {part[:50]!r}. "
                "The Topics page lists the ids."
            )
        topic_ids.append(None if part == UNSET_SEGMENT_VALUE else int(part))
    return topic_ids


def _validate_parameter_names(names: Iterable[str], signals: Mapping[str, Signal]) -> None:
    dimension_names = _list_dimension_parameters(signals)
    valid_names = {
        *_RESERVED_PARAMETERS,
        *dimension_names,
        *map(get_signal_parameter_name, signals),
    }
    if unknown_names := set(names) - valid_names:
        signal_names = [name for name in signals if name != "handed_off"]
        filter_names = ", ".join([*_FILTER_PARAMETERS, *dimension_names, *signal_names])
        raise MonitorError(f"Unknown filter {min(unknown_names)[:50]!r}. Filters: {filter_names}.")


def _parse_options[T](name: str, texts: Iterable[str], options: Mapping[str, T]) -> list[T]:
    """Look up each comma-separated key of `texts` in `options`, ignoring case if none is exact."""
    keys = []
    for text in texts:
        # A choice can itself contain a comma.
        parts = [text] if text in options else text.split(",")
        keys += [part.strip() for part in parts]
    options_by_lowercase_key = {key.lower(): value for key, value in options.items()}
    values = []
    for key in dict.fromkeys(keys):
        if key.lower() not in options_by_lowercase_key:
            raise MonitorError(f"{name} must be one of {', '.join(options)}, got {key[:50]!r}.")
        values.append(options.get(key, options_by_lowercase_key[key.lower()]))
    return values


def _parse_boolean(name: str, values_by_name: Mapping[str, list[str]]) -> bool | None:
    values = _parse_options(name, values_by_name.get(name, []), _BOOLEAN_OPTIONS)
    if len(values) > 1:
        raise MonitorError(f"{name} must be true or false, not both.")
    return values[0] if values else None


def _parse_signal_values(
    values_by_name: Mapping[str, list[str]], signals: Mapping[str, Signal]
) -> dict[str, list[SignalValue]]:
    signal_values = {}
    for name, signal in signals.items():
        if texts := values_by_name.get(get_signal_parameter_name(name)):
            options = {signal.format_value(value): value for value in signal.values}
            signal_values[name] = _parse_options(name, texts, options)
    return signal_values


def _parse_segments(texts: Iterable[str]) -> dict[str, list[str]]:
    segments = defaultdict(list)
    for text in texts:
        key, separator, value = text.partition("=")
        if not (separator and _is_filterable_key(key)):
            raise MonitorError("segment must be KEY=VALUE, as in segment=release=2.7.0.")
        if value:
            segments[key].append(normalize_segment_value(value))
    return dict(segments)


def _is_filterable_key(key: str) -> bool:
    return key.isprintable() and bool(re.fullmatch(r'[^"\\=]{1,200}', key))


def _intersect_parameters(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    segments = dict.fromkeys([*first.get("segment", []), *second.get("segment", [])])
    return first | second | ({"segment": list(segments)} if segments else {})


def _serialize_filter(
    session_filter: SessionFilter, signals: Mapping[str, Signal]
) -> dict[str, object]:
    """Return the non-empty query parameters from which `session_filter` is parsed."""
    parameters: dict[str, object] = {}
    for name, timestamp in (("since", session_filter.since), ("until", session_filter.until)):
        if math.isfinite(timestamp):
            parameters[name] = format_time_parameter(timestamp)
    parameters["segment"] = [
        f"{key}={value}" for key, values in session_filter.segments.items() for value in values
    ]
    topic_name, tool_name = _list_dimension_parameters(signals)
    parameters[topic_name] = ",".join(session_filter.values_by_segment_key.get(TOPIC_KEY, []))
    parameters[tool_name] = list(session_filter.failed_tools)
    for name, signal_values in session_filter.signals.items():
        parameters[get_signal_parameter_name(name)] = _serialize_values(signal_values)
    if session_filter.handed_off is not None:
        parameters["handed_off"] = format_signal_value(session_filter.handed_off)
    if session_filter.automated is not None:
        parameters["automated_resolution"] = format_signal_value(session_filter.automated)
    if session_filter.states == COUNTED_STATES:
        parameters["state"] = "counted"
    else:
        parameters["state"] = _serialize_values(session_filter.states)
    parameters["thread"] = session_filter.thread
    parameters["q"] = session_filter.text
    return {name: value for name, value in parameters.items() if value}


def _serialize_values(values: Sequence[SignalValue]) -> str | list[str]:
    """Join `values` with commas. If one contains a comma, return a list of separate values."""
    texts = [format_signal_value(value) for value in values]
    return texts if any("," in text for text in texts) else ",".join(texts)
