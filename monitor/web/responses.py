"""The JSON bodies of the API for projects, sessions and labels. Field names are JSON keys."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec
from msgspec import Struct

from monitor.calibration.core.labels import Label
from monitor.domain.project import SIGNALS_ADAPTER, Project
from monitor.domain.signals import SignalValue
from monitor.domain.timestamps import format_iso_timestamp
from monitor.domain.verdict import StoredVerdict
from monitor.sessions.records import SessionRecord, serialize_session


class ProjectResponse(Struct, frozen=True):
    name: str
    segments: list[str]
    floors: dict[str, float]
    #: The definition of each signal, as in a judge file.
    signals: dict[str, Any]
    read_until: str | None

    @classmethod
    def from_project(cls, project: Project) -> Self:
        return cls(
            name=project.name,
            segments=list(project.segments),
            floors=dict(project.floors),
            signals=SIGNALS_ADAPTER.dump_python(dict(project.signals), mode="json"),
            read_until=format_iso_timestamp(project.read_until) if project.read_until else None,
        )


class LabelResponse(Struct, frozen=True):
    session_id: int
    revision: int
    labeller: str
    signals: dict[str, SignalValue]
    note: str
    #: Whether the review queue drew the session.
    drawn: bool
    labelled_at: str

    @classmethod
    def from_label(cls, label: Label) -> Self:
        return cls(
            session_id=label.session_id,
            revision=label.revision,
            labeller=label.labeller,
            signals=label.signals,
            note=label.note,
            drawn=label.drawn,
            labelled_at=format_iso_timestamp(label.at),
        )


class SessionListResponse(Struct, frozen=True):
    sessions: list[dict[str, Any]]
    total: int | None
    searched_back_to: str | None
    #: The URL of the next page.
    next: str | None


def serialize_session_with_id(record: SessionRecord) -> dict[str, Any]:
    """Return `record` in the format of `monitor export`, plus the `id` that URLs use."""
    return {"id": record.session.id, **serialize_session(record)}


def serialize_session_with_history(
    record: SessionRecord, labels: Iterable[Label]
) -> dict[str, Any]:
    """Return `record` with its `id`, all its `verdicts` and its `labels`."""
    return serialize_session_with_id(record) | {
        "verdicts": [_serialize_verdict(stored_verdict) for stored_verdict in record.verdicts],
        "labels": [LabelResponse.from_label(label) for label in labels],
    }


def _serialize_verdict(stored_verdict: StoredVerdict) -> dict[str, Any]:
    # Field by field, because encoding a `Verdict` would omit the fields that have default values.
    verdict = stored_verdict.verdict
    return {
        "revision": stored_verdict.revision,
        "judged_at": format_iso_timestamp(stored_verdict.judged_at),
        **{
            field.encode_name: getattr(verdict, field.name)
            for field in msgspec.structs.fields(verdict)
        },
    }
