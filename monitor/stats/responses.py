"""The JSON response type of a summary, and the base class of responses that contain one."""

from typing import Any, Self, override

import msgspec
from msgspec import UNSET, Struct, structs

from monitor.stats.costs import OutcomeCosts
from monitor.stats.estimates import Estimate
from monitor.stats.rates import TallySummary
from monitor.stats.unknown import UnknownSessions


class JsonResponse(Struct, frozen=True, kw_only=True):
    """A public JSON object. Field names are its keys, and a field that is UNSET is omitted."""

    def to_json(self) -> dict[str, Any]:
        """Convert the response to built-in types. Encode this result, not the response itself."""
        fields = structs.asdict(self)
        return {key: serialize_value(value) for key, value in fields.items() if value is not UNSET}


class SummaryResponse(JsonResponse, frozen=True, kw_only=True):
    """A `TallySummary` as JSON, with each metric as a top-level key.

    Users name their own signals, so a metric can have the name of a field. The field takes
    precedence, so give a new field a name that is implausible for a signal.
    """

    sessions: int
    judged: int
    coverage: float | None
    states: dict[str, int]
    unknown_sessions: UnknownSessions
    #: Not a key itself: `to_json` inlines its items.
    metrics: dict[str, Estimate]
    shares: dict[str, dict[str, Estimate]]
    outcome_costs: OutcomeCosts

    @classmethod
    def from_summary(cls, summary: TallySummary, /, **subclass_fields: Any) -> Self:
        return cls(
            sessions=summary.session_count,
            judged=summary.judged_count,
            coverage=summary.coverage,
            states=summary.state_counts,
            unknown_sessions=summary.unknown,
            metrics=summary.metrics,
            shares=summary.proportions,
            outcome_costs=summary.costs,
            **subclass_fields,
        )

    @override
    def to_json(self) -> dict[str, Any]:
        body = super().to_json()
        for name, estimate in body.pop("metrics").items():
            body.setdefault(name, estimate)
        return body


def serialize_value(value: object) -> Any:
    """Convert `value`, which can contain responses, to built-in types."""
    match value:
        case JsonResponse():
            return value.to_json()
        case dict():
            return {key: serialize_value(item) for key, item in value.items()}
        case list():
            return [serialize_value(item) for item in value]
        case _:
            return msgspec.to_builtins(value)
