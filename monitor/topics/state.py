"""The progress of a project's topic updates."""

from msgspec import Struct

#: The number of embedded sessions that the first fit needs.
MIN_SESSION_COUNT = 50
#: The most embeddings that one fit reads. The counts in `TopicState` stop at this number.
SAMPLE_SIZE = 5000


class TopicState(Struct, frozen=True):
    """The body of a row of `topic_states`."""

    #: The model of the stored embeddings and centroids.
    model: str = ""
    #: The number of embeddings at the last fit from scratch, or 0 if there was none.
    fitted_count: int = 0
    #: When new topics were last searched for, and the number of embeddings then and since.
    searched_at: float = 0.0
    searched_count: int = 0
    added_count: int = 0
    #: A hash of the topics to which every stored embedding has been assigned.
    assignment_hash: str = ""
    #: When names and summaries were last written, and `Project.changes` then.
    described_at: float = 0.0
    described_changes: int = 0
    #: The topics for which no name was found then.
    unnamed_ids: list[int] = []
    #: Why and when the last update failed, if it did.
    error: str = ""
    failed_at: float = 0.0

    @property
    def used_model(self) -> str:
        """`model` if it has embedded a session, and otherwise an empty string."""
        return self.model if self.fitted_count or self.added_count else ""
