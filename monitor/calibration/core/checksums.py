"""The checksums in an exported label. They are stored in users' files, so they must not change."""

from collections.abc import Mapping
from hashlib import blake2b

import msgspec
from msgspec import Struct

from monitor.calibration.core.labels import Draw, EditKind, Label
from monitor.domain.signals import SignalValue


class ExportState(Struct, frozen=True, omit_defaults=True):
    """A label as it was exported, from which an import detects edits. Field names are JSON keys."""

    #: A spreadsheet rewrites an id such as `00123` in its own cell, but not inside JSON.
    thread_id: str
    #: From `compute_label_checksum`.
    checksum: str
    edit_kind: EditKind = ""


def compute_label_checksum(label: Label) -> str:
    """Hash the editable fields of `label`. Editors change the whitespace in a note."""
    return compute_digest([label.labeller, label.signals, label.note.split()])


def compute_draw_checksum(thread_id: str, answers: Mapping[str, SignalValue], draw: Draw) -> str:
    return compute_digest([thread_id, answers, draw])


def compute_digest(value: object) -> str:
    # The prefix keeps a spreadsheet from parsing the digest as a number.
    return "h" + blake2b(msgspec.json.encode(value, order="sorted"), digest_size=6).hexdigest()
