"""A project whose sessions are stored with their verdicts, and whose ground truth is known."""

import math
from random import Random

from msgspec.structs import asdict

from benchmarks.drops import SIGNALS
from monitor.calibration import review
from monitor.calibration.core.labels import Draw, Label
from monitor.calibration.corrector import compute_corrected_estimates
from monitor.calibration.label_export import serialize_labels
from monitor.calibration.label_import import import_label_file
from monitor.calibration.queries import labels
from monitor.config.settings import Settings
from monitor.context import AppContext
from monitor.domain.conversation import Message
from monitor.domain.durations import DAY
from monitor.domain.session import Session
from monitor.domain.verdict import Verdict
from monitor.storage import rollups, schema, verdicts
from monitor.storage.database import Database
from tests.support.pipeline import PROJECT, START_TIME


def build_resolution_signals(is_resolved):
    return {"resolution": "assumed" if is_resolved else "unresolved"}


def build_label_verdict_pairs(count, rate, sensitivity=0.95, specificity=0.7):
    """Return pairs of (human answers, judge answers) with exactly these proportions.

    The selection of labels is then the only source of sampling error.
    """
    proportions = {
        (True, True): rate * sensitivity,
        (True, False): rate * (1 - sensitivity),
        (False, False): (1 - rate) * specificity,
        (False, True): (1 - rate) * (1 - specificity),
    }
    return [
        (build_resolution_signals(human), build_resolution_signals(judge))
        for (human, judge), proportion in proportions.items()
        for _ in range(round(count * proportion))
    ]


def store_sampled_labels(tx, project, sample, get_answers, draw):
    """Store the labels that the review queue would store for equally weighted sessions."""
    new_labels = [
        Label(session.id, 1, "", get_answers(session), "", draw.at, draw) for session in sample
    ]
    labels.save_labels(tx, project.id, new_labels)


class CalibrationHarness:
    """A database with one project, on a clock that the test sets through `now`."""

    def __init__(self, database_url, seed=0, signals=SIGNALS, **settings):
        self.now = START_TIME
        self.rng = Random(seed)
        self.db = Database(database_url, clock=lambda: self.now)
        self.app_context = AppContext(Settings(database_url=database_url, **settings), self.db)
        self.project = self.app_context.configure_project(PROJECT, signals)
        #: The human answers, by session id.
        self.ground_truth = {}

    def add_sessions(self, pairs, span_seconds=DAY, thread_ids=(), **fields):
        """Store a session for each (human answers, judge answers), within the last `span_seconds`.

        `fields` overrides fields of `Session`.
        """
        fields = {
            "state": "judged",
            "revision": 1,
            "probability": 1.0,
            "judge_version": "v1",
            "handoff": "no",
            **fields,
        }
        sessions = []
        remaining_thread_ids = iter(thread_ids)
        for human_answers, judge_answers in pairs:
            session_id = len(self.ground_truth) + 1
            ended_at = self.now - span_seconds * self.rng.random()
            self.ground_truth[session_id] = human_answers
            session = Session(
                id=session_id,
                project_id=self.project.id,
                thread_id=next(remaining_thread_ids, f"t{session_id}"),
                origin="live",
                started_at=ended_at,
                last_turn_at=ended_at,
                ended_at=ended_at,
                closes_at=ended_at + 900,
                returns=0,
                signals=judge_answers,
                **fields,
            )
            sessions.append(session)
        transcripts = [(session, [Message("user", f"Hello {session.id}")]) for session in sessions]
        session_verdicts = [(session, _build_verdict(session)) for session in sessions]
        with self.db.begin_write() as tx:
            tx.execute(schema.sessions.insert(), [asdict(session) for session in sessions])
            rollups.update_rollups(tx, self.project, [], sessions)
            verdicts.save_transcripts(tx, transcripts)
            verdicts.save_verdicts(tx, session_verdicts, self.now)
        return sessions

    def get_true_answers(self, session):
        return self.ground_truth[session.id]

    def get_next_case(self, labeller="", since=-math.inf, **options):
        return review.claim_next_case(
            self.app_context, self.project, since, labeller, self.rng, **options
        )

    def answer_case(self, case, answers=None, **options):
        """Submit `answers` for `case`, by default the ground truth."""
        if answers is None:
            answers = self.ground_truth[case.session_id]
        return review.submit_label(
            self.app_context, self.project, case.session_id, case.revision, answers, **options
        )

    def skip_case(self, case, **options):
        return review.skip_case(
            self.app_context, self.project, case.session_id, case.revision, **options
        )

    def label_session(self, session_id, answers, revision=1, **options):
        return review.label_session(
            self.app_context, self.project, session_id, revision, answers, **options
        )

    def list_labels(self, session_id):
        return review.list_session_labels(self.app_context, session_id)

    def review_cases(self, count, since=-math.inf):
        """Answer `count` cases from the review queue with the ground truth."""
        return [self.answer_case(self.get_next_case(since=since)) for _ in range(count)]

    def compute_corrected_rate(self, since=-math.inf, metric="resolution"):
        return compute_corrected_estimates(self.app_context, self.project, since)[metric]

    def export_labels(self, as_csv=False):
        return b"".join(serialize_labels(self.app_context, [self.project], as_csv=as_csv)).decode()

    def import_labels(self, directory, content, **options):
        """Write `content` to a file in `directory`, and return the result of its import."""
        path = directory / "labels.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return import_label_file(self.app_context, [self.project], path, **options)

    @property
    def progress(self):
        return review.get_review_progress(self.app_context, self.project)

    def add_sampled_labels(self, sample, since, get_answers=None):
        """Store drawn labels on `sample`, with a sampling frame from `since` to `now`."""
        frame_size = len(self.ground_truth)
        draw = Draw(self.now, since, self.now, frame_size, 1 / frame_size)
        with self.db.begin_write() as tx:
            store_sampled_labels(
                tx, self.project, sample, get_answers or self.get_true_answers, draw
            )

    def add_labelled_sessions(self, pairs, label_count, **fields):
        """Add one day of sessions, and label a systematic sample of `label_count` of them."""
        sessions = self.add_sessions(pairs, **fields)
        self.add_sampled_labels(sessions[:: len(sessions) // label_count], self.now - DAY)
        return sessions


def _build_verdict(session):
    return Verdict(
        judge_version=session.judge_version, signals=session.signals, reasoning="Because."
    )
