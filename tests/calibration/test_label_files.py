import csv
import io
import json

import pytest
from typer.testing import CliRunner

from monitor.calibration.review import ReviewProgress
from monitor.cli import app, options
from monitor.domain.errors import MonitorError
from monitor.storage.schema import labels
from tests.calibration.helpers import build_label_verdict_pairs, build_resolution_signals


def import_labels(harness, directory, content):
    """Import `content`. Return the number of imported labels, and the errors."""
    result = harness.import_labels(directory, content)
    errors = [outcome for outcome in result.outcomes if outcome.kind == "error"]
    messages = [f"line {error.line_number}: {error.message}" for error in errors]
    return result.count_outcomes("imported"), messages


@pytest.mark.parametrize("as_csv", [False, True])
def test_export_and_import_round_trip(multi_database_harness, tmp_path, as_csv):
    harness = multi_database_harness
    harness.add_labelled_sessions(build_label_verdict_pairs(40, 0.6), 20)
    harness.skip_case(harness.get_next_case(), note="Not my language")
    harness.label_session(
        1, {"tone": 2, "handed_off": False}, labeller="=1+1", note='\'@x, "y"\nz\u2028é'
    )
    expected_export = harness.export_labels()
    expected_correction = harness.compute_corrected_rate()
    assert expected_correction.estimate.value is not None
    content = harness.export_labels(as_csv)
    assert import_labels(harness, tmp_path, content) == (0, [])
    with harness.db.begin_write() as tx:
        tx.execute(labels.delete())
    assert import_labels(harness, tmp_path, content) == (22, [])
    assert harness.export_labels() == expected_export
    assert harness.compute_corrected_rate() == expected_correction


def test_booleans_that_a_spreadsheet_wrote_as_floats_are_imported(harness, tmp_path):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    assert import_labels(harness, tmp_path, "id,handed_off\nt1,1.0\nt2,0.0\n") == (2, [])
    rows = map(json.loads, harness.export_labels().splitlines())
    assert {row["thread_id"]: row["labels"]["handed_off"] for row in rows} == {
        "t1": True,
        "t2": False,
    }


def test_csv_export_escapes_formulas(harness):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    harness.label_session(1, {"tone": 2}, labeller="=1+1", note="@SUM(A1)")
    [row] = csv.DictReader(io.StringIO(harness.export_labels(as_csv=True)))
    assert (row["labeller"], row["note"]) == ("'=1+1", "'@SUM(A1)")
    assert list(row)[9:] == ["draw", *harness.project.signals, "export_state"]


def test_edited_or_copied_draw_is_imported_as_manual_label(harness, tmp_path):
    harness.add_sessions([(build_resolution_signals(True), build_resolution_signals(True))] * 3)
    harness.review_cases(1)
    row = json.loads(harness.export_labels())
    first_other_id, second_other_id = sorted({"t1", "t2", "t3"} - {row["thread_id"]})
    edited_rows = [
        row | {"labels": build_resolution_signals(False)},
        row | {"thread_id": first_other_id, "transcript": None},
        row | {"thread_id": second_other_id, "transcript": None, "draw": None},
    ]
    assert import_labels(harness, tmp_path, "\n".join(map(json.dumps, edited_rows))) == (3, [])
    assert harness.progress == ReviewProgress(drawn=1, picked=3)


def test_old_export_does_not_overwrite_newer_label(harness, tmp_path):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    harness.label_session(1, {"tone": 2})
    old_export = harness.export_labels()
    harness.now += 60
    harness.label_session(1, {"tone": 5})
    assert import_labels(harness, tmp_path, old_export) == (0, [])


def test_transcript_digest_selects_the_revision_and_must_match(harness, tmp_path):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    harness.label_session(1, {"tone": 2})
    row = json.loads(harness.export_labels())
    renumbered_row = row | {"revision": 3, "labeller": "b"}
    assert import_labels(harness, tmp_path, json.dumps(renumbered_row)) == (1, [])
    _, [error] = import_labels(harness, tmp_path, json.dumps(row | {"thread_id": "t2"}))
    assert "no stored revision of the thread matches" in error


def test_invalid_lines_are_reported_by_number_and_valid_lines_are_imported(harness, tmp_path):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    lines = [
        '{"id": "t1", "labels": {"tone": 4}}',
        "",
        "{",
        '{"id": "unknown", "labels": {"tone": 4}}',
        '{"id": "t2", "labels": {"tone": [4]}}',
        "7",
        '{"id": "t3", "labels": {"tone": 1}}',
    ]
    imported_count, errors = import_labels(harness, tmp_path, "\n".join(lines))
    assert imported_count == 2
    assert [error.split(":")[0] for error in errors] == ["line 3", "line 4", "line 5", "line 6"]


def test_spreadsheet_csv_is_parsed_and_unbalanced_quote_invalidates_one_line(harness, tmp_path):
    harness.add_sessions(build_label_verdict_pairs(10, 0.6))
    lines = [
        "March review;;",
        "Thread ID;Tone;Handed off;tome",
        't1;"4;no',
        ";;",
        " t2 ;5;TRUE",
        "t3;9",
    ]
    imported_count, errors = import_labels(harness, tmp_path, "\ufeff" + "\r\n".join(lines))
    assert imported_count == 1
    assert harness.list_labels(2)[0].signals == {"tone": 5, "handed_off": True}
    column_error, quote_error, value_error = errors
    assert column_error.startswith("line 2: ignored unknown columns 'tome'")
    assert quote_error.startswith("line 3: not valid CSV")
    assert value_error.startswith("line 6: tone must be")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("thread_id,tone".encode("utf-16"), "UTF-8"), ("a,b", "needs a header"), ("[]", "array")],
)
def test_unreadable_file_raises_error_with_cause(harness, tmp_path, content, expected_message):
    with pytest.raises(MonitorError, match=expected_message):
        import_labels(harness, tmp_path, content)


def test_import_calibration_forget_and_export_commands(harness, sqlite_url, tmp_path, monkeypatch):
    def run_command(*arguments, expected_exit_code=0):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == expected_exit_code
        return result.stdout + result.stderr

    monkeypatch.setenv("MONITOR_DATABASE_URL", sqlite_url)
    monkeypatch.setattr(options, "configure_logs", lambda *_: None)
    harness.add_labelled_sessions(build_label_verdict_pairs(400, 0.65), 400)
    (tmp_path / "labels.csv").write_text("thread_id,resolution\nt1,partial\nt0,partial\n")
    output = run_command("labels", "import", "labels.csv", expected_exit_code=1)
    assert "line 3" in output
    assert "Imported 1 label; 0 already stored; 1 error.\nCorrected rates are unchanged" in output
    (tmp_path / "labels.csv").write_text("thread_id,resolution\nt1,confirmed\n")
    output = run_command("labels", "import", "labels.csv", "--dry-run")
    assert "labels.csv, line 2: changed the picked label" in output
    assert "Dry run, nothing stored: Imported 1 label" in output

    output = run_command("calibration", "--since", "all")
    assert "65.0%" in output
    assert "label \\ judge" in output
    assert "t1: resolution labelled partial, judged assumed" in output
    [body] = json.loads(run_command("calibration", "--since", "all", "--json"))["projects"].values()
    assert body["corrected"]["resolution"]["value"] == pytest.approx(0.65, abs=0.001)
    assert output == run_command("calibration", "--since", "all", "--judge", body["version"])
    assert "Latest disagreements (10 of 56;" in output
    assert (len(body["disagreements"]), body["disagreement_count"]) == (50, 56)
    assert run_command("calibration", "--limit", "60").count(": resolution labelled") == 56

    assert "Erased 1 session" in run_command("forget", "t1")
    assert len(run_command("labels", "export").splitlines()) == 399
