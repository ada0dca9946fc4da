"""Assembly of traces from files of OTLP JSON or LangSmith runs."""

from collections import defaultdict
from typing import Any

from monitor.domain.conversation import Trace
from monitor.domain.project_config import ProjectConfig
from monitor.sources.files.reader import TraceFormat
from monitor.sources.langsmith.exports import build_traces_from_runs
from monitor.sources.otlp.decoding import decode_json_document
from monitor.sources.otlp.diagnosis import SpanDiagnosis
from monitor.sources.otlp.summaries import SpanSummary, summarize_span
from monitor.sources.otlp.traces import build_traces
from monitor.transcripts.redaction import Redactor


class TraceCollector:
    """Collects spans and runs. Those of one trace may be in different records and files."""

    def __init__(self, config: ProjectConfig, redactor: Redactor) -> None:
        self._config = config
        self._redactor = redactor
        self._summaries_by_trace = defaultdict[str, list[SpanSummary]](list)
        self._runs: list[dict[str, Any]] = []
        self.record_count = 0
        #: Filled by `build_traces`.
        self.diagnosis = SpanDiagnosis()

    def add_record(self, trace_format: TraceFormat, record: dict[str, Any]) -> None:
        """Keep the valid part of `record`. Raises `ValueError` if any part is invalid."""
        self.record_count += 1
        if trace_format == "langsmith":
            self._runs.append(record)
            return
        extra_keys = [self._config.thread_key] if self._config.thread_key else []
        batch = decode_json_document(record, extra_keys)
        for span in batch.spans:
            summary = summarize_span(span, self._config, self._redactor, keep_history=True)
            self._summaries_by_trace[span.trace_id].append(summary)
        if batch.invalid_count:
            raise ValueError(f"{batch.invalid_count:,} of its spans are invalid: {batch.error}")

    def build_traces(self) -> list[Trace]:
        """Return every trace, oldest first. Call it once, after the last record."""
        traces = build_traces_from_runs(self._runs, self._config.thread_key)
        for summaries in self._summaries_by_trace.values():
            turns = build_traces(summaries)
            self.diagnosis.add_trace(summaries, turns)
            traces += turns
        return sorted(traces, key=lambda trace: (trace.started_at, trace.id))
