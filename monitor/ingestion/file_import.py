"""Importing files of conversations and of traces."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from monitor.context import AppContext
from monitor.domain.conversation import Trace
from monitor.domain.errors import MonitorError
from monitor.domain.project import Project
from monitor.domain.project_config import MISSING_THREAD_ID_HINT
from monitor.formatting import format_count
from monitor.ingestion.conversation_writer import ConversationWriter
from monitor.ingestion.thread_ids import resolve_thread_id
from monitor.ingestion.writer import TraceWriter
from monitor.scoring.closing import close_idle_sessions
from monitor.sources.base import TraceRef
from monitor.sources.files import Conversation, InvalidRecord, read_conversations
from monitor.sources.files.fields import FieldMap
from monitor.sources.files.trace_files import TraceCollector
from monitor.storage import sessions, turns

#: The approximate number of messages in one transaction.
IMPORT_BATCH_SIZE = 5000
THREAD_BATCH_SIZE = 200
#: Further errors in a file are only counted.
MAX_ERRORS_PER_FILE = 20


@dataclass
class FileImportResult:
    """The running totals of an import."""

    conversation_count: int = 0
    #: The conversations that were new, or differed from the stored version.
    changed_count: int = 0
    error_count: int = 0
    #: The thread ids of new conversations whose own ids belong to different ones.
    derived_ids: list[str] = field(default_factory=list)

    @property
    def is_successful(self) -> bool:
        """Whether there was at least one conversation, and no error."""
        return self.conversation_count > 0 and not self.error_count


def import_conversation_files(
    context: AppContext,
    project: Project,
    paths: Sequence[Path],
    on_error: Callable[[str], None],
    on_progress: Callable[[int], None],
    *,
    field_map: FieldMap | None = None,
) -> FileImportResult:
    """Store every valid conversation in `paths`, and close its sessions, which queues them.

    `on_error` receives a message for each invalid record or file. `on_progress` receives the
    number of conversations imported so far.
    """
    importer = _FileImporter(context, project, on_error, on_progress)
    for path in paths:
        importer.import_file(path, field_map)
    importer.store_traces()
    return importer.result


class _FileImporter:
    def __init__(
        self,
        context: AppContext,
        project: Project,
        on_error: Callable[[str], None],
        on_progress: Callable[[int], None],
    ) -> None:
        self._context = context
        self._project = project
        self._config = context.settings.get_project_config(project.name)
        self._on_error = on_error
        self._on_progress = on_progress
        self._now = context.now()
        self._writer = ConversationWriter(context, project)
        self._collector = TraceCollector(self._config, self._writer.redactor)
        self._seen_hashes: set[int] = set()
        self._remaining_error_count = MAX_ERRORS_PER_FILE
        self.result = FileImportResult()

    def import_file(self, path: Path, field_map: FieldMap | None) -> None:
        """Store the conversations in `path`, and collect its spans and runs."""
        self._remaining_error_count = MAX_ERRORS_PER_FILE
        for batch in _iter_batches(self._iter_unique_conversations(path, field_map)):
            write_result = self._writer.write_conversations(batch)
            self.result.changed_count += write_result.changed_count
            self.result.conversation_count += len(batch) - len(write_result.conflicts)
            self.result.derived_ids += write_result.derived_ids
            for conversation in write_result.conflicts:
                self._report_error(
                    f"{conversation.location}: {conversation.id!r} is a traced thread in project "
                    f"{self._project.name!r}; use another --project"
                )
            self._close_sessions(self._now)
        if self._remaining_error_count < 0:
            self._on_error(f"{path}: {format_count(-self._remaining_error_count, 'more error')}.")

    def store_traces(self) -> None:
        """Store the traces of all files, treating them as complete."""
        if not self._collector.record_count:
            return
        self._remaining_error_count = MAX_ERRORS_PER_FILE
        traces_by_thread = self._group_by_thread(self._collector.build_traces())
        writer = TraceWriter(self._context, self._project)
        for thread_ids in batched(traces_by_thread, THREAD_BATCH_SIZE, strict=False):
            conflicts = self._find_conflicting_threads(thread_ids)
            for thread_id in sorted(conflicts):
                self._report_error(
                    f"Thread {thread_id!r} of project {self._project.name!r} is from another "
                    "source; use another --project."
                )
            threads = [traces_by_thread[key] for key in thread_ids if key not in conflicts]
            refs = [_build_ref(trace) for traces in threads for trace in traces]
            changed_ids = {ref.id for ref in writer.filter_new_or_changed_refs(refs)}
            changed_traces = [
                trace for traces in threads for trace in traces if trace.id in changed_ids
            ]
            writer.write_traces_sync(changed_traces, "file")
            self.result.conversation_count += len(threads)
            self.result.changed_count += sum(
                any(trace.id in changed_ids for trace in traces) for traces in threads
            )
            self._close_sessions(math.inf)

    def _group_by_thread(self, traces: Sequence[Trace]) -> dict[str, list[Trace]]:
        """Group the usable `traces`, which are ordered by time, and report the others."""
        traces_by_thread: dict[str, list[Trace]] = {}
        unthreaded_count = undated_count = 0
        for trace in traces:
            if self._config.should_ignore_run(trace.name):
                continue
            if not trace.started_at:
                undated_count += 1
            elif thread_id := resolve_thread_id(trace, self._config):
                trace.is_first_in_thread = thread_id not in traces_by_thread
                traces_by_thread.setdefault(thread_id, []).append(trace)
            else:
                unthreaded_count += 1
        if not traces:
            self._report_error(
                "The files contain no turn of an agent. Expected GenAI spans, or root runs."
            )
        if undated_count:
            self._report_error(
                f"Skipped {format_count(undated_count, 'trace')} without a start time."
            )
        if unthreaded_count:
            self._report_error(
                f"Skipped {format_count(unthreaded_count, 'trace')} without a thread id. "
                + MISSING_THREAD_ID_HINT
            )
        for problem in self._collector.diagnosis.list_problems():
            if problem.kind != "no_thread_id" or unthreaded_count:
                self._on_error(f"{problem.message} {problem.fix}")
        return traces_by_thread

    def _find_conflicting_threads(self, thread_ids: Sequence[str]) -> set[str]:
        """Return the `thread_ids` that a live source or a conversation file has stored."""
        with self._context.db.begin_read() as tx:
            stored_sessions = sessions.get_sessions_by_thread(tx, self._project.id, thread_ids)
            headers = turns.get_headers_by_thread(tx, self._project.id, thread_ids, -math.inf)
        return {
            thread_id
            for thread_id in thread_ids
            if any(session.origin != "file" for session in stored_sessions[thread_id])
            or any(header.id.startswith(f"{thread_id}/") for header in headers[thread_id])
        }

    def _close_sessions(self, until: float) -> None:
        while close_idle_sessions(self._context, self._project, "file", until):
            pass
        self._on_progress(self.result.conversation_count)

    def _report_error(self, message: str) -> None:
        self.result.error_count += 1
        self._remaining_error_count -= 1
        if self._remaining_error_count >= 0:
            self._on_error(message)

    def _iter_unique_conversations(
        self, path: Path, field_map: FieldMap | None
    ) -> Iterator[Conversation]:
        """Yield the conversations of `path`, except copies. An id may repeat if it has grown."""
        #: The message count and hash of the latest version with each id.
        versions: dict[str, tuple[int, int]] = {}
        try:
            for item in read_conversations(path, self._now, field_map, self._collector.add_record):
                if isinstance(item, InvalidRecord):
                    self._report_error(str(item))
                    continue
                message_count, messages_hash = versions.get(item.id, (0, hash(())))
                if hash(tuple(item.messages[:message_count])) != messages_hash:
                    self._report_error(
                        f"{item.location}: a second, different conversation has the id "
                        f"{item.id!r}; use unique ids, or merge their messages"
                    )
                    continue
                versions[item.id] = len(item.messages), hash(tuple(item.messages))
                content_hash = hash((item.id, *(trace.fingerprint for trace in item.traces)))
                if content_hash not in self._seen_hashes:
                    self._seen_hashes.add(content_hash)
                    yield item
        except MonitorError as error:
            self.result.error_count += 1
            self._on_error(str(error))


def _build_ref(trace: Trace) -> TraceRef:
    return TraceRef(trace.id, trace.thread_id, trace.started_at, trace.ended_at, trace.fingerprint)


def _iter_batches(conversations: Iterable[Conversation]) -> Iterator[list[Conversation]]:
    """Yield batches of about `IMPORT_BATCH_SIZE` messages, in which no id repeats.

    The last one may be empty.
    """
    batch: dict[str, Conversation] = {}
    batch_size = 0
    for conversation in conversations:
        if batch_size >= IMPORT_BATCH_SIZE or conversation.id in batch:
            yield list(batch.values())
            batch = {}
            batch_size = 0
        batch[conversation.id] = conversation
        batch_size += len(conversation.messages) + 1
    yield list(batch.values())
