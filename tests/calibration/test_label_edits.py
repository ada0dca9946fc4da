"""Export, edit and import."""

import csv
import io
import json
from random import Random

import pytest

from monitor.calibration.core.spreadsheet_values import is_spreadsheet_rewrite
from monitor.domain.durations import HOUR
from monitor.storage.schema import labels
from tests.calibration.helpers import build_label_verdict_pairs

CONFIRMED = {"resolution": "confirmed"}
RESOLUTIONS = ("confirmed", "assumed", "partial", "unresolved")


class LabelFileEditor:
    """Exports a harness's labels as CSV rows, and imports edited rows."""

    def __init__(self, harness, directory):
        self.harness = harness
        self.directory = directory

    def export_rows(self):
        return list(csv.DictReader(io.StringIO(self.harness.export_labels(as_csv=True))))

    def import_rows(self, *rows, **options):
        """Import `rows` an hour later, and return the (kind, message) of each outcome."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, rows[0])
        writer.writeheader()
        writer.writerows(rows)
        self.harness.now += HOUR
        result = self.harness.import_labels(self.directory, buffer.getvalue(), **options)
        return [(outcome.kind, outcome.message) for outcome in result.outcomes]

    def list_labels(self, *columns):
        return [tuple(row[column] for column in columns) for row in self.export_rows()]


@pytest.fixture
def editor(harness, tmp_path):
    return LabelFileEditor(harness, tmp_path)


@pytest.fixture
def drawn_row(harness, editor):
    harness.add_sessions([(CONFIRMED, CONFIRMED)])
    harness.answer_case(harness.get_next_case("A"), labeller="A")
    [row] = editor.export_rows()
    return row


@pytest.fixture
def picked_row(harness, editor):
    harness.add_sessions([(CONFIRMED, CONFIRMED)])
    harness.now += 45
    harness.label_session(1, CONFIRMED | {"tone": 2}, labeller="A", note="Curt")
    [row] = editor.export_rows()
    return row


def omit_columns(row, *columns):
    return {column: cell for column, cell in row.items() if column not in columns}


@pytest.mark.parametrize("omitted_columns", [(), ("export_state",)])
def test_note_is_stored_on_the_drawn_label(editor, drawn_row, omitted_columns):
    edited_row = omit_columns(drawn_row, *omitted_columns) | {"note": "Checked"}
    [(_, message)] = editor.import_rows(edited_row)
    assert (
        message == "changed the drawn label of 'A' (note replaced); corrected rates do not change"
    )
    assert editor.list_labels("drawn", "note") == [("true", "Checked")]
    editor.import_rows(drawn_row, force=bool(omitted_columns))
    assert editor.export_rows() == [drawn_row]


@pytest.mark.parametrize("changes", [{"drawn": "FALSE"}, {"draw": ""}, {"draw": '{"at":'}])
def test_edit_of_the_draw_is_an_error(editor, drawn_row, changes):
    [(kind, message)] = editor.import_rows(drawn_row | changes)
    assert kind == "error" and "cannot be edited" in message
    assert editor.export_rows() == [drawn_row]


def test_new_labeller_adds_a_label_that_only_force_removes(editor, drawn_row):
    editor.import_rows(drawn_row | {"labeller": "B"})
    assert [kind for kind, _ in editor.import_rows(drawn_row)] == ["unchanged", "kept"]
    assert editor.list_labels("drawn", "labeller") == [("true", "A"), ("false", "B")]
    editor.import_rows(drawn_row, force=True)
    assert editor.export_rows() == [drawn_row]


def test_two_rounds_of_edits_to_a_drawn_answer_are_reported_and_undone(editor, drawn_row):
    [(_, message)] = editor.import_rows(drawn_row | {"resolution": "unresolved"})
    assert message == (
        "added a picked label of 'A' (resolution unresolved); "
        "corrected rates still use the drawn label (resolution confirmed)"
    )
    first_row, second_row = editor.export_rows()
    for expected_kind in ("imported", "unchanged"):
        outcomes = editor.import_rows(first_row | {"resolution": "partial"}, second_row)
        assert [kind for kind, _ in outcomes] == [expected_kind, "kept"]
        assert editor.list_labels("resolution") == [("confirmed",), ("partial",)]
    editor.import_rows(first_row, second_row)
    assert editor.list_labels("resolution") == [("confirmed",), ("unresolved",)]
    assert [kind for kind, _ in editor.import_rows(drawn_row)] == ["unchanged", "removed"]
    assert editor.export_rows() == [drawn_row]


@pytest.mark.parametrize("omitted_columns", [(), ("export_state",)])
def test_edit_is_applied_when_the_time_has_lost_its_seconds(editor, picked_row, omitted_columns):
    changes = {"resolution": "partial", "labelled_at": picked_row["labelled_at"][:16]}
    [(_, message)] = editor.import_rows(omit_columns(picked_row, *omitted_columns) | changes)
    assert "(resolution confirmed -> partial); corrected rates do not use picked" in message
    assert editor.list_labels("resolution", "tone") == [("partial", "2")]


def test_blank_cell_removes_a_value_and_deleted_column_does_not(editor, picked_row):
    narrow_row = omit_columns(picked_row, "tone", "note", "labeller", "draw")
    assert editor.import_rows(narrow_row) == [("unchanged", "")]
    editor.import_rows(narrow_row | {"resolution": "partial"})
    assert editor.list_labels("resolution", "tone", "note") == [("partial", "2", "Curt")]
    editor.import_rows(picked_row | {"tone": "", "note": ""})
    assert editor.list_labels("resolution", "tone", "note") == [("confirmed", "", "")]


@pytest.mark.parametrize("omitted_columns", [(), ("export_state",)])
def test_edit_of_an_outdated_row_is_an_error(harness, editor, picked_row, omitted_columns):
    harness.now += HOUR
    harness.label_session(1, {"tone": 5}, labeller="A")
    edited_row = omit_columns(picked_row, *omitted_columns) | {"tone": "3"}
    [(kind, message)] = editor.import_rows(edited_row)
    assert kind == "error" and "pass --force to apply the row (tone 5 -> 3)" in message
    editor.import_rows(edited_row, force=True, dry_run=True)
    assert editor.list_labels("tone") == [("5",)]
    editor.import_rows(edited_row, force=True)
    assert editor.list_labels("tone") == [("3",)]


def test_edited_drawn_row_does_not_replace_a_label_from_the_console(harness, editor, drawn_row):
    label = harness.label_session(1, {"tone": 5}, labeller="A")
    [(kind, _)] = editor.import_rows(drawn_row | {"resolution": "partial"})
    assert kind == "error" and label in harness.list_labels(1)


def test_drawn_answer_that_changed_after_the_export_is_kept_even_with_force(harness, editor):
    harness.add_sessions([(CONFIRMED, CONFIRMED)])
    case = harness.get_next_case()
    harness.answer_case(case)
    [row] = editor.export_rows()
    label = harness.answer_case(case, {"resolution": "partial"})
    [(kind, message)] = editor.import_rows(row, force=True)
    assert kind == "kept" and "changed in the review queue" in message
    assert harness.list_labels(1) == [label]


def test_copies_of_one_export_do_not_revert_each_other(harness, editor):
    harness.add_sessions([(CONFIRMED, CONFIRMED)] * 2)
    harness.review_cases(1)
    harness.label_session(1, CONFIRMED, labeller="A")
    first_row, second_row = editor.export_rows()
    editor.import_rows(first_row | {"tone": "1"}, second_row)
    editor.import_rows(first_row, second_row | {"tone": "2"})
    # The only edit of this copy is invalid, which does not make it an unedited export.
    editor.import_rows(first_row, second_row | {"tone": "9"})
    assert sorted(editor.list_labels("tone")) == [("",), ("1",), ("2",)]


def test_rows_for_one_label_are_merged_unless_they_conflict(harness, editor):
    harness.add_sessions([(CONFIRMED, CONFIRMED)])
    cells = [("partial", ""), ("", "2"), ("", "3")]
    rows = [{"id": "t1", "resolution": resolution, "tone": tone} for resolution, tone in cells]
    for expected_kind in ("imported", "unchanged"):
        outcomes = editor.import_rows(*rows)
        assert [kind for kind, _ in outcomes] == [expected_kind, expected_kind, "error"]
        assert editor.list_labels("resolution", "tone") == [("partial", "2")]


def test_answer_to_a_removed_signal_survives_an_edit(harness, editor, picked_row, tmp_path):
    with harness.db.begin_write() as tx:
        tx.execute(labels.update().values(signals={"tone": 2, "effort": 3}))
    row = json.loads(harness.export_labels())
    row["labels"]["tone"] = 4
    harness.import_labels(tmp_path, json.dumps(row))
    assert harness.list_labels(1)[0].signals == {"tone": 4, "effort": 3}


def test_ids_that_a_spreadsheet_rewrites_are_recovered_or_explained(harness, editor):
    cells_by_id = {
        "00123": "123",
        "123": "123",
        "1e5": "1.00E+05",
        "12345678901234567890": "1.23456789012346E+019",
        "12345678901234567891": "1,23E+19",
        "1.50": "1.5",
        "1,000": "1000",
        "3-4": "04-Mar",
        "true": "TRUE",
    }
    harness.add_sessions([(CONFIRMED, CONFIRMED)] * len(cells_by_id), thread_ids=cells_by_id)
    harness.review_cases(len(cells_by_id))
    original_rows = editor.export_rows()
    rows = [row | {"thread_id": cells_by_id[row["thread_id"]]} for row in original_rows]
    with harness.db.begin_write() as tx:
        tx.execute(labels.delete())
    editor.import_rows(*rows)
    assert editor.export_rows() == original_rows
    [(_, message)] = editor.import_rows({"id": "1.00E+05", "tone": "3"})
    assert "a spreadsheet may have rewritten it" in message and "ingest" not in message


@pytest.mark.parametrize(
    ("cell", "original"),
    [("1002", "1001"), ("t2", "t1"), ("7", "t7"), ("1E+05", "7"), ("", "7"), ("3-5", "3-4")],
)
def test_another_id_is_not_a_spreadsheet_rewrite(cell, original):
    assert not is_spreadsheet_rewrite(cell, original)


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_are_stored_or_reported_and_are_repeatable_and_undoable(harness, editor, seed):
    rng = Random(seed)
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    harness.review_cases(5)
    harness.skip_case(harness.get_next_case())
    for session_id in rng.sample(range(1, 10), 4):
        harness.label_session(session_id, {"tone": 3}, labeller=rng.choice(("", "A")), note="Old")
    edits_names = seed % 2 == 1
    cell_options = {"resolution": RESOLUTIONS, "tone": ("", "1", "5"), "note": ("", 'a, "b"\nc')}
    if edits_names:
        cell_options["labeller"] = ("A", "B")
    columns = ("thread_id", "labeller", "resolution", "tone", "note")

    def list_drawn_answers(rows):
        return [(row["draw"], row["resolution"], row["tone"]) for row in rows if row["draw"]]

    exports = [editor.export_rows()]
    for _ in range(3):
        rows = [dict(row) for row in rng.sample(exports[-1], len(exports[-1]))]
        for row in rng.sample(rows, 5):
            column = rng.choice(list(cell_options))
            row[column] = rng.choice(cell_options[column])
        outcomes = editor.import_rows(*rows)
        stored = editor.list_labels(*columns)
        # These files omit no label, so each row has one outcome.
        for row, (kind, message) in zip(rows, outcomes, strict=True):
            assert (tuple(map(row.get, columns)) in stored) or (kind in ("error", "kept"))
            assert bool(message) == (kind != "unchanged")
        exports.append(editor.export_rows())
        assert list_drawn_answers(exports[-1]) == list_drawn_answers(exports[0])
        assert "imported" not in dict(editor.import_rows(*rows))
        assert editor.export_rows() == exports[-1]
    for rows in reversed(exports):
        editor.import_rows(*rows, force=edits_names)
        assert editor.export_rows() == rows
