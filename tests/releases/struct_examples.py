"""One example of each stored struct in which every field has a value."""

import msgspec
from msgspec import inspect

from monitor.domain.conversation import Message, Turn
from monitor.domain.verdict import Verdict
from monitor.drops.core.carry_over import CarryOver
from monitor.drops.tracker import DropState
from monitor.evals.core.results import Trial
from monitor.health.tracker import HealthState
from monitor.incidents.core.model import Incident, IncidentEvent
from monitor.notifications.core.message import Notification
from monitor.sources.otlp.summaries import SpanSummary
from monitor.topics.state import TopicState

#: The type of each stored value, by its column. The keys are stored in `VERSION.structs.json`.
STORED_TYPES = {
    "turns.body": Turn,
    "transcripts.messages": list[Message],
    "trials.body": Trial,
    "trends.body": DropState,
    "carry_overs.body": CarryOver,
    "health.body": HealthState,
    "staged_spans.body": SpanSummary,
    "topic_states.body": TopicState,
    "notifications.body": Notification,
    "incidents.body": Incident,
    "incident_events.body": IncidentEvent,
    "verdict cache": Verdict,
}


def build_example(type_info):
    """Return a JSON value of the type that `type_info`, from `msgspec.inspect`, describes."""
    match type_info:
        case inspect.StructType(array_like=True):
            return [build_example(field.type) for field in type_info.fields]
        case inspect.StructType():
            return {field.encode_name: build_example(field.type) for field in type_info.fields}
        case inspect.UnionType():
            members = [item for item in type_info.types if not isinstance(item, inspect.NoneType)]
            return build_example(members[0])
        case inspect.CollectionType():
            return [build_example(type_info.item_type)]
        case inspect.TupleType():
            return list(map(build_example, type_info.item_types))
        case inspect.DictType():
            return {str(build_example(type_info.key_type)): build_example(type_info.value_type)}
        case inspect.LiteralType():
            return type_info.values[-1]
        case inspect.BoolType():
            return True
        case inspect.IntType():
            return 7
        case inspect.FloatType():
            return 0.25
        case inspect.StrType() | inspect.AnyType():
            return "text"
    raise NotImplementedError(type_info)


def build_struct_examples():
    """Return an example of each of STORED_TYPES, as the current code serializes it."""
    return {
        name: round_trip_value(name, build_example(inspect.type_info(value_type)))
        for name, value_type in STORED_TYPES.items()
    }


def round_trip_value(name, value):
    """Decode the JSON value `value` as `STORED_TYPES[name]`, and serialize it again."""
    decoded = msgspec.json.decode(msgspec.json.encode(value), type=STORED_TYPES[name])
    return msgspec.json.decode(msgspec.json.encode(decoded))
