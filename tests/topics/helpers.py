"""A project whose sessions are written directly. The requests are model-written."""

import random
import zlib

import numpy as np
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.session import Session
from monitor.domain.verdict import Usage, Verdict
from monitor.judges.catalog import JudgeCatalog
from monitor.storage import sessions, verdicts
from monitor.storage.database import Database
from monitor.storage.topics import list_topics
from monitor.topics.core.vectors import normalize_rows
from monitor.topics.report import build_topic_report
from monitor.topics.update import update_topics
from tests.support.pipeline import PROJECT, START_TIME

VOCABULARIES = {
    "vpn": "tunnel gateway disconnects remote network certificate client latency",
    "payslip": "salary payroll deduction overtime bonus pension wage tax",
    "printer": "toner paper jam tray duplex scanner cartridge queue",
    "parking": "garage permit barrier vehicle spot badge visitor charger",
}


def generate_request(rng, subject):
    return f"My {subject} {' '.join(rng.sample(VOCABULARIES[subject].split(), 5))}"


class WordEmbedder:
    """Embeds a text as its hashed words, and records each text."""

    is_hosted = False

    def __init__(self, model="local:words", dimension_count=256):
        self.model = model
        self.dimension_count = dimension_count
        self.texts = []

    async def embed_texts(self, texts):
        self.texts += texts
        vectors = np.zeros((len(texts), self.dimension_count), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.split():
                vector[zlib.crc32(word.encode()) % self.dimension_count] += 1
        return normalize_rows(vectors)


class TopicHarness:
    def __init__(self, database_url, **setting_values):
        self.now = START_TIME
        defaults = {"embedding_model": "local:words", "judge_model": "local"}
        settings = Settings(database_url=database_url, **defaults | setting_values)
        self.db = Database(database_url, clock=lambda: self.now)
        self.context = AppContext(settings, self.db)
        signals = JudgeCatalog(settings, None).get_judge(PROJECT).signals
        self.project = self.context.configure_project(PROJECT, signals)
        self.embedder = WordEmbedder()
        self._rng = random.Random(0)
        self._thread_count = 0

    def add_sessions(self, subject, count, resolution="confirmed", *, age=60, text=None, **fields):
        """Add closed sessions whose thread ids start with `subject`."""
        ended_at = self.now - age
        thread_ids = [f"{subject}-{self._thread_count + index}" for index in range(count)]
        self._thread_count += count
        reason = "none" if resolution == "confirmed" else "tool_failure"
        signals = {"resolution": resolution, "failure_reason": reason}
        fields = {"state": "judged", "probability": 1.0, "handoff": "no"} | fields
        if fields["state"] == "judged":
            fields |= {"signals": signals, "judge_version": "v1"}
        with self.db.lock_project(self.project.id) as (tx, project):
            rows = [
                Session(0, project.id, thread_id, "file", *[ended_at] * 4, 0)
                for thread_id in thread_ids
            ]
            sessions.insert_sessions(tx, rows)
            stored = sessions.get_sessions_by_thread(tx, project.id, thread_ids)
            changes = [(row, replace(row, revision=1, **fields)) for [row] in stored.values()]
            sessions.update_sessions(tx, project, changes)
            transcripts = [
                (
                    row,
                    [
                        Message("user", "Hi!"),
                        Message("user", text or generate_request(self._rng, subject)),
                    ],
                )
                for _, row in changes
            ]
            verdicts.save_transcripts(tx, transcripts)
            verdict = Verdict(
                judge_version="v1",
                signals=signals,
                reasoning="It failed.",
                evidence=(),
                usage=Usage(),
            )
            verdicts.save_verdicts(tx, [(row, verdict) for _, row in changes if row.signals], 0)

    def add_three_topics(self, **options):
        for subject, count in (("vpn", 30), ("payslip", 20), ("printer", 10)):
            self.add_sessions(subject, count, **options)

    async def update_topics(self, **options):
        return await update_topics(self.context, self.project, self.embedder, **options)

    def build_report(self, *period):
        return build_topic_report(self.context, self.project, *period)

    def get_figures(self):
        """Return the figures of each topic by the subject of its first example."""
        return {topic.examples[0].split("-")[0]: topic for topic in self.build_report().topics}

    def list_sessions(self):
        with self.db.begin_read() as tx:
            batches = sessions.iter_session_batches(tx, self.project.id, 0)
            return [session for batch in batches for session in batch]

    def get_assignments(self):
        return {session.thread_id: session.topic_id for session in self.list_sessions()}

    def list_topics(self):
        with self.db.begin_read() as tx:
            return list_topics(tx, self.project.id)
