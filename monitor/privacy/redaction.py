"""The use case behind `monitor redact`: apply today's rules to all stored text."""

from collections.abc import Callable
from importlib.metadata import version

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.project import Project
from monitor.domain.session import hash_text
from monitor.ingestion.stored_redaction import redact_stored_threads
from monitor.privacy.erasure import purge_database_files
from monitor.storage import stored_text
from monitor.storage.redaction_key import load_redaction_key
from monitor.transcripts.redaction import Redactor

#: The number of threads in one transaction, during which the project is locked.
REDACTION_BATCH_SIZE = 200


class RedactionCounts(Struct):
    thread_count: int = 0
    changed_count: int = 0
    #: Whether the pass continued one that had been interrupted.
    is_resumed: bool = False


class RedactionResult(Struct, frozen=True):
    counts_by_project: dict[str, RedactionCounts]
    #: Why SQLite's files still contain the replaced text, or empty.
    purge_error: str


def redact_stored_text(
    context: AppContext,
    project_name: str | None = None,
    on_progress: Callable[[str, int], object] = lambda project_name, thread_count: None,
) -> RedactionResult:
    """Redact the project `project_name`, or every project. An interrupted pass is continued."""
    counts_by_project = {
        project.name: _redact_project(context, project, on_progress)
        for project in context.list_projects(project_name)
    }
    return RedactionResult(counts_by_project, purge_database_files(context))


def _redact_project(
    context: AppContext, project: Project, on_progress: Callable[[str, int], object]
) -> RedactionCounts:
    config = context.settings.get_project_config(project.name)
    rules_hash = hash_text(repr((version("monitor"), config.redact_patterns, config.redact_exempt)))
    with context.db.begin_read() as tx:
        redactor = Redactor(load_redaction_key(tx), config.redact_patterns, config.redact_exempt)
        cursor = stored_text.load_redaction_cursor(tx, project.id, rules_hash)
    counts = RedactionCounts(is_resumed=bool(cursor))
    while True:
        with context.db.lock_project(project.id) as (tx, project):
            thread_ids = stored_text.list_thread_ids(tx, project.id, cursor, REDACTION_BATCH_SIZE)
            # A finished pass clears the cursor, so that the next one starts from the beginning.
            cursor = thread_ids[-1] if thread_ids else ""
            stored_text.save_redaction_cursor(tx, project.id, rules_hash, cursor)
            if not thread_ids:
                return counts
            counts.changed_count += redact_stored_threads(tx, project, thread_ids, redactor)
        counts.thread_count += len(thread_ids)
        on_progress(project.name, counts.thread_count)
