"""The spans of one trace as a tree, with one span for each model call."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import replace
from itertools import accumulate, islice

from monitor.domain.conversation import sum_agent_usage
from monitor.sources.otlp.summaries import SpanSummary

#: The number of ancestors that are searched. It also ends a cycle of parent ids.
_MAX_DEPTH = 100


class SpanTree:
    """Any span may be missing: it was lost, has not ended, or had no GenAI attribute."""

    def __init__(self, summaries: Iterable[SpanSummary]) -> None:
        self._spans_by_id = _join_log_records(summaries)
        self._merge_nested_model_spans()
        #: Ordered by start time, parents first.
        self.spans = sorted(
            self._spans_by_id.values(),
            key=lambda span: (span.started_at, len(self.list_ancestors(span)), span.span_id),
        )
        self._remove_duplicate_model_spans()
        containers = [span for span in self.spans if span.kind in ("tool", "auxiliary")]
        self._container_start_times = [span.started_at for span in containers]
        self._container_end_times = list(accumulate((span.ended_at for span in containers), max))

    def list_ancestors(self, span: SpanSummary) -> list[SpanSummary]:
        """Return the known ancestors of `span`, nearest first."""
        return list(islice(self._iter_ancestors(span), _MAX_DEPTH))

    def is_internal(self, span: SpanSummary) -> bool:
        """Return whether `span` ran inside a tool or a guardrail, which the user does not see."""
        ancestors = self.list_ancestors(span)
        if any(ancestor.kind in ("tool", "auxiliary") for ancestor in ancestors):
            return True
        top_span = ancestors[-1] if ancestors else span
        if top_span.kind == "tool" or not top_span.parent_id:
            return False
        # The chain of parents is broken, so the times decide.
        index = bisect_left(self._container_start_times, top_span.started_at)
        return index > 0 and self._container_end_times[index - 1] > top_span.ended_at

    def find_agent(self, span: SpanSummary) -> SpanSummary | None:
        """Return the nearest agent span above `span`, or None."""
        return next((item for item in self.list_ancestors(span) if item.kind == "agent"), None)

    def _iter_ancestors(self, span: SpanSummary) -> Iterator[SpanSummary]:
        while parent := self._spans_by_id.get(span.parent_id):
            yield parent
            span = parent

    def _merge_nested_model_spans(self) -> None:
        """Count a call once if both a framework and the provider's client recorded it."""
        children_by_parent = defaultdict[str, list[SpanSummary]](list)
        for span in self._spans_by_id.values():
            parent = self._spans_by_id.get(span.parent_id)
            if span.kind == "model" and parent and parent.kind == "model":
                children_by_parent[parent.span_id].append(span)
        for parent_id in sorted(
            children_by_parent, key=lambda id_: -len(self.list_ancestors(self._spans_by_id[id_]))
        ):
            parent, children = self._spans_by_id[parent_id], children_by_parent[parent_id]
            if sum(bool(child.outputs) for child in children) > 1:
                parent.kind = "chain"
                continue
            child_usage = sum_agent_usage(child.usage for child in children)
            if child_usage and not (parent.usage and parent.usage.cost_usd is not None):
                parent.usage = child_usage
            for child in sorted(children, key=lambda child: -child.started_at):
                _fill_missing_fields(parent, child)
                child.kind, child.inputs, child.outputs, child.usage = "chain", (), (), None

    def _remove_duplicate_model_spans(self) -> None:
        """Count a call once if two instrumentations recorded it, and neither is the parent."""
        previous = None
        for span in self.spans:
            if span.kind != "model":
                continue
            if (
                previous
                and previous.scope_name != span.scope_name
                and span.ended_at <= previous.ended_at
                and _is_same_call(previous, span)
            ):
                _fill_missing_fields(previous, span)
                span.kind, span.inputs, span.outputs, span.usage = "chain", (), (), None
            else:
                previous = span


def _is_same_call(first: SpanSummary, second: SpanSummary) -> bool:
    if first.outputs and second.outputs:
        return first.outputs[-1].text == second.outputs[-1].text
    if first.usage and second.usage:
        return first.usage.input_tokens == second.usage.input_tokens
    return True


def _join_log_records(summaries: Iterable[SpanSummary]) -> dict[str, SpanSummary]:
    """Return a copy of each span by id, with the content of its log records."""
    spans_by_id: dict[str, SpanSummary] = {}
    records_by_span = defaultdict[str, list[SpanSummary]](list)
    for summary in {summary.key: summary for summary in summaries}.values():
        if summary.kind == "event":
            records_by_span[summary.span_id].append(summary)
        else:
            spans_by_id[summary.span_id] = replace(summary)
    for span_id, records in records_by_span.items():
        records.sort(key=lambda record: (record.started_at, record.record_id))
        joined = replace(
            records[0],
            kind="model",
            ended_at=records[-1].ended_at,
            inputs=tuple(message for record in records for message in record.inputs),
            outputs=tuple(message for record in records for message in record.outputs),
            input_count=sum(record.input_count for record in records),
        )
        if span := spans_by_id.get(span_id):
            _fill_missing_fields(span, joined)
        elif joined.inputs or joined.outputs:
            spans_by_id[span_id] = joined
    return spans_by_id


def _fill_missing_fields(span: SpanSummary, source: SpanSummary) -> None:
    if source.inputs and not any(message.text for message in span.inputs):
        span.inputs, span.input_count = source.inputs, source.input_count
    span.outputs = span.outputs or source.outputs
    span.usage = span.usage or source.usage
    span.has_tools |= source.has_tools
    if not span.thread_id:
        span.thread_id, span.thread_priority = source.thread_id, source.thread_priority
