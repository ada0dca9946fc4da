"""Routes for feedback on runs and threads."""

import time
import uuid

from tests.support.langsmith.projects import require_project
from tests.support.langsmith.server import FakeHTTPError, register_route
from tests.support.langsmith.store import format_iso_timestamp, parse_datetime


@register_route("POST", "/feedback")
def create_feedback(fake, request):
    # By default LangSmith extends the trace's retention, and bills for it.
    feedback = {"id": str(uuid.uuid4()), "extend_trace_retention": True, **request.json}
    feedback.setdefault("created_at", format_iso_timestamp(time.time()))
    run_id, thread_id = feedback.get("run_id"), feedback.get("feedback_thread_id")
    if not feedback.get("key") or not feedback.get("session_id") or (run_id and thread_id):
        raise FakeHTTPError(
            422, "key and session_id are required, with a run or a thread but not both"
        )
    _check_score(feedback)
    project = require_project(fake, feedback["session_id"])
    if feedback["id"] in fake.feedback and fake.repeated_feedback == "conflict":
        raise FakeHTTPError(409, "Feedback already exists")
    fake.feedback[feedback["id"]] = feedback
    if run_id or thread_id:
        target = ("run", run_id) if run_id else ("thread", thread_id)
        project.feedback[target][feedback["id"]] = feedback
    return feedback


@register_route("GET", "/feedback")
def list_feedback(fake, request):
    """Return a page of one project's feedback, newest first."""
    offset, limit = int(request.get_param("offset", 0)), int(request.get_param("limit", 100))
    if limit > 100:
        raise FakeHTTPError(422, "limit must be at most 100")
    project = require_project(fake, request.get_param("session"))
    start = parse_datetime(request.get_param("min_created_at", 0))
    sources = request.params.get("source")
    if not {"api", "app", "model", "auto_eval"}.issuperset(sources or ()):
        raise FakeHTTPError(422, "source is not a feedback source type")
    matches = [
        feedback
        for feedback_by_id in project.feedback.values()
        for feedback in feedback_by_id.values()
        if parse_datetime(feedback["created_at"]) >= start
        and (not sources or (feedback.get("feedback_source") or {}).get("type", "api") in sources)
        and (request.get_param("has_score") != "true" or feedback.get("score") is not None)
    ]
    matches.sort(key=lambda feedback: parse_datetime(feedback["created_at"]), reverse=True)
    return matches[offset : offset + limit]


@register_route("PATCH", "/feedback/([^/]+)")
def update_feedback(fake, request, feedback_id):
    if feedback_id not in fake.feedback:
        raise FakeHTTPError(404, "Feedback not found")
    _check_score(request.json)
    mutable_fields = request.json.keys() & {"score", "value", "comment", "correction"}
    fake.feedback[feedback_id].update({name: request.json[name] for name in mutable_fields})
    return fake.feedback[feedback_id]


def _check_score(feedback):
    if (score := feedback.get("score")) is not None and score != round(score, 4):
        raise FakeHTTPError(422, "a score has at most 4 decimal places")
