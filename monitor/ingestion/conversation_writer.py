"""Storing conversations from files as turns."""

import math
from collections.abc import Sequence
from itertools import count

from msgspec import Struct

from monitor.context import AppContext
from monitor.domain.conversation import Turn
from monitor.domain.project import Project
from monitor.domain.session import MAX_THREAD_ID_LENGTH, hash_text, normalize_thread_id
from monitor.ingestion.conversation_versions import Relation, compare_with_stored
from monitor.ingestion.sessionizer import rebuild_sessions
from monitor.sources.files import Conversation
from monitor.storage import tombstones, turns
from monitor.storage.database import Connection
from monitor.storage.redaction_key import load_redaction_key
from monitor.storage.turns import TurnHeader
from monitor.transcripts.redaction import Redactor, redact_thread
from monitor.transcripts.turns import parse_turn

_MAX_SUFFIX_LENGTH = 20


class ConversationWriteResult(Struct):
    #: The number of conversations that were new, or differed from the stored version.
    changed_count: int = 0
    #: Not stored, because their thread ids belong to threads from a trace source.
    conflicts: list[Conversation] = []
    #: The thread ids of new conversations whose own ids belong to different ones.
    derived_ids: list[str] = []


class _Target(Struct):
    """The thread in which a conversation is stored."""

    thread_id: str
    stored_headers: Sequence[TurnHeader]


class ConversationWriter:
    """Writes whole conversations to one project. Writes are idempotent."""

    def __init__(self, context: AppContext, project: Project) -> None:
        self._db = context.db
        self._project_id = project.id
        self._config = context.settings.get_project_config(project.name)
        with self._db.begin_read() as tx:
            self.redactor = Redactor(
                load_redaction_key(tx), self._config.redact_patterns, self._config.redact_exempt
            )
        # Prefixes each stored fingerprint, so that any change of settings reprocesses the file.
        self._config_hash = hash_text(self._config.model_dump_json(exclude_defaults=True))[:4]

    def write_conversations(self, conversations: Sequence[Conversation]) -> ConversationWriteResult:
        """Store `conversations`, whose ids must be unique, in one transaction.

        Each replaces an earlier version of itself. If its id belongs to a different conversation,
        it is stored under that id with a suffix.
        """
        by_thread_id = {
            normalize_thread_id(conversation.id): conversation for conversation in conversations
        }
        new_turns: list[tuple[TurnHeader, Turn | None]] = []
        timed_headers: list[TurnHeader] = []
        untimed_headers: list[TurnHeader] = []
        replaced_thread_ids = []
        result = ConversationWriteResult()
        with self._db.lock_project(self._project_id) as (tx, project):
            headers_by_thread = turns.get_headers_by_thread(tx, project.id, by_thread_id, -math.inf)
            erased_thread_ids = tombstones.find_erased_threads(tx, project.id, by_thread_id)
            for own_id, conversation in by_thread_id.items():
                # Only turns from a conversation file have the thread id as a prefix of their id.
                own_headers = headers_by_thread[own_id]
                if not all(header.id.startswith(f"{own_id}/") for header in own_headers):
                    result.conflicts.append(conversation)
                    continue
                if own_id in erased_thread_ids:
                    continue
                target = self._find_target(tx, conversation, _Target(own_id, own_headers))
                if not target:
                    continue
                headers = self._build_headers(conversation, target)
                if set(headers) == set(target.stored_headers):
                    continue
                result.changed_count += 1
                if target.stored_headers:
                    replaced_thread_ids.append(target.thread_id)
                elif target.thread_id != own_id:
                    result.derived_ids.append(target.thread_id)
                new_turns += zip(headers, self._parse_turns(conversation), strict=True)
                changed_headers = timed_headers if conversation.has_timestamps else untimed_headers
                changed_headers.extend([*headers, *target.stored_headers])

            turns.delete_thread_turns(tx, project.id, replaced_thread_ids)
            turns.save_turns(tx, project.id, new_turns)
            rebuild_sessions(tx, project, timed_headers, "file", self._config)
            # A conversation without timestamps is dated now, and must close immediately.
            untimed_config = self._config.model_copy(update={"inactivity": 0})
            rebuild_sessions(tx, project, untimed_headers, "file", untimed_config)
        return result

    def _parse_turns(self, conversation: Conversation) -> list[Turn]:
        parsed_turns = [parse_turn(trace, self.redactor) for trace in conversation.traces]
        return redact_thread(parsed_turns, self.redactor)

    def _find_target(
        self, tx: Connection, conversation: Conversation, target: _Target
    ) -> _Target | None:
        """Return `target`, or a derived thread if a different conversation is stored there.

        Returns None if a longer version of `conversation` is stored, or if it has been erased.
        """
        for attempt in count(1):
            relation = self._compare_with_thread(tx, conversation, target)
            if relation != "different":
                break
            thread_id = _derive_thread_id(conversation, attempt)
            if tombstones.find_erased_threads(tx, self._project_id, [thread_id]):
                return None
            headers = turns.get_headers_by_thread(tx, self._project_id, [thread_id], -math.inf)
            target = _Target(thread_id, headers[thread_id])
        return None if relation == "older" else target

    def _compare_with_thread(
        self, tx: Connection, conversation: Conversation, target: _Target
    ) -> Relation:
        stored_fingerprints = self._list_fingerprints(target)
        fingerprints = [trace.fingerprint for trace in conversation.traces]
        if fingerprints[: len(stored_fingerprints)] == stored_fingerprints:
            return "current"
        stored_turns = turns.load_thread_turns(tx, self._project_id, [target.thread_id], -math.inf)
        return compare_with_stored(
            conversation,
            self._parse_turns(conversation),
            sorted(stored_turns[target.thread_id], key=lambda item: item[0].id),
        )

    def _list_fingerprints(self, target: _Target) -> list[str]:
        return [
            header.fingerprint[len(self._config_hash) :]
            for header in sorted(target.stored_headers, key=lambda header: header.id)
        ]

    def _build_headers(self, conversation: Conversation, target: _Target) -> list[TurnHeader]:
        """Build the turn headers. An unchanged conversation without timestamps keeps its date."""
        thread_id = target.thread_id
        fingerprints = [trace.fingerprint for trace in conversation.traces]
        is_unchanged = self._list_fingerprints(target) == fingerprints
        should_keep_date = is_unchanged and not conversation.has_timestamps
        headers = []
        for trace in conversation.traces:
            timestamp = (
                target.stored_headers[0].started_at if should_keep_date else trace.started_at
            )
            fingerprint = self._config_hash + trace.fingerprint
            headers.append(
                TurnHeader(f"{thread_id}/{trace.id}", thread_id, timestamp, timestamp, fingerprint)
            )
        return headers


def _derive_thread_id(conversation: Conversation, attempt: int) -> str:
    """Return the conversation's id with a suffix that stays the same as the conversation grows."""
    started_at = conversation.traces[0].started_at if conversation.has_timestamps else None
    digest = hash_text(f"{conversation.id} {started_at} {conversation.messages[0].text}")[:8]
    thread_id = f"{conversation.id[: MAX_THREAD_ID_LENGTH - _MAX_SUFFIX_LENGTH]}~{digest}"
    return thread_id if attempt == 1 else f"{thread_id}-{attempt}"
