"""The Jinja environment, with the filters and functions that every template can use."""

import math
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from monitor.domain.durations import format_duration
from monitor.domain.signals import format_signal_value
from monitor.domain.timestamps import format_iso_timestamp
from monitor.drops.descriptions import describe_mix_shift
from monitor.formatting import format_count, format_metric_value, format_usd
from monitor.sessions.core.missed_handoffs import describe_missed_handoffs
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_negative_outcome_filter
from monitor.stats.unknown import describe_unknown_sessions
from monitor.web import filters, urls
from monitor.web.periods import PRESET_PERIODS

WEB_DIRECTORY = Path(__file__).parent

#: Templates refer to each filter and global by its Python name.
_FILTERS = (
    format_count,
    format_duration,
    format_iso_timestamp,
    format_metric_value,
    format_signal_value,
    format_usd,
    describe_missed_handoffs,
    describe_mix_shift,
    describe_unknown_sessions,
    filters.format_change,
    filters.format_condition_kind,
    filters.format_cost,
    filters.format_interval,
    filters.format_label,
    filters.format_number,
    filters.format_percent,
    filters.format_state,
    filters.format_time,
    filters.get_score_css_class,
    filters.render_citations,
    filters.render_inline_code,
)
_GLOBALS = (
    SessionFilter,
    build_negative_outcome_filter,
    urls.build_url,
    urls.build_sessions_url,
    urls.build_metadata_filter_url,
)

template_environment = Environment(
    loader=FileSystemLoader(WEB_DIRECTORY / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
template_environment.filters |= {function.__name__: function for function in _FILTERS}
template_environment.globals["COUNTED_STATES"] = urls.COUNTED_STATES
template_environment.globals["PRESET_PERIODS"] = PRESET_PERIODS
template_environment.tests["finite"] = math.isfinite
template_environment.globals |= {function.__name__: function for function in _GLOBALS}
