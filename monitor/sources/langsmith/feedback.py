"""Writing verdicts to LangSmith as feedback on their threads."""

from msgspec import Raw

from monitor.sources.base import Feedback
from monitor.sources.langsmith.client import LangSmithClient
from monitor.sources.langsmith.errors import RequestRejectedError, TransientError

#: Marks the feedback that this program writes, so that it is never read as a user's rating.
FEEDBACK_KEY_PREFIX = "monitor."


class LangSmithFeedbackWriter:
    """The `FeedbackWriter` of one LangSmith project."""

    def __init__(self, client: LangSmithClient, project_name: str) -> None:
        self._client = client
        self._project_name = project_name

    async def write_feedback(self, feedback: Feedback) -> None:
        """Create `feedback` or replace its content. Its key is given `FEEDBACK_KEY_PREFIX`."""
        content = {
            "score": None if feedback.score is None else round(feedback.score, 4),
            "value": feedback.value,
            "comment": feedback.comment,
        }
        body = {
            "id": str(feedback.id),
            "session_id": await self._client.get_project_id(self._project_name),
            "feedback_thread_id": feedback.thread_id,
            "key": FEEDBACK_KEY_PREFIX + feedback.key.removeprefix(FEEDBACK_KEY_PREFIX),
            "feedback_source": {"type": "model"},
            # The default moves the thread's traces to extended retention, which is billed.
            "extend_trace_retention": False,
            **content,
        }
        try:
            await self._client.send_request(
                "POST", "/api/v1/feedback", body=body, response_type=Raw
            )
            return
        except RequestRejectedError as error:
            # LangSmith does not document whether a repeated id is an upsert or a conflict.
            if error.status_code != 409:
                raise
        try:
            await self._client.send_request(
                "PATCH", f"/api/v1/feedback/{feedback.id}", body=content, response_type=bytes
            )
        except RequestRejectedError as error:
            if error.status_code in (404, 409):
                raise TransientError(
                    f"LangSmith has feedback {feedback.id}, but cannot update it yet"
                ) from None
            raise
