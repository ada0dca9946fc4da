"""Serialized field names, hashes and ids stay compatible with the data that releases stored."""

import json
from pathlib import Path

import msgspec
import pytest

from monitor.domain.judge import Judge
from monitor.domain.project import SIGNALS_ADAPTER
from monitor.judges.core import prompt
from monitor.judges.loader import load_judge_files
from monitor.paths import PROMPTS_DIRECTORY
from monitor.sources.base import INCOMPLETE_FINGERPRINT_SUFFIX
from tests.releases.scenario import RELEASE_DIRECTORY, connect_database, load_fixture, run_scenario
from tests.releases.snapshot import assert_matches_snapshot
from tests.releases.stored_values import iterate_serialized_structs, select_column
from tests.releases.struct_examples import round_trip_value

CACHE_PATH = RELEASE_DIRECTORY / "0.1.0.cache.json"

#: Each query selects values that are derived from the scenario's input alone.
DERIVED_VALUE_QUERIES = [
    "SELECT id, thread_id, stamp, body FROM turns WHERE id != 'complete'",
    "SELECT thread_id, origin, state, revision, digest, characters, draw, handoff, handoff_rules,"
    " metadata, ratings, judge_version, signals FROM sessions",
    "SELECT thread_id, transcripts.revision, messages FROM transcripts"
    " JOIN sessions ON sessions.id = session_id",
    "SELECT version, definition FROM judges",
    "SELECT name, segments, floors, signals, daemon_judge FROM projects",
    "SELECT thread_hash FROM forgotten",
    "SELECT fingerprint FROM retention",
    "SELECT body FROM trials WHERE experiment_id = 1",
    "SELECT project_id, key, grain, start, value, sessions FROM rollups WHERE key NOT LIKE '@%'",
]


@pytest.fixture
def released_database():
    load_fixture("0.1.0", "released.db")
    with connect_database("released.db") as connection:
        yield connection


def remove_added_fields(actual, expected):
    """Return `actual` without the fields that `expected`, from an earlier release, lacks."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: remove_added_fields(actual[key], expected[key])
            for key in expected
            if key in actual
        }
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(remove_added_fields, actual, expected, strict=True))
    return actual


def decode_column(value):
    if isinstance(value, bytes):
        return msgspec.msgpack.decode(value)
    return json.loads(value) if str(value).startswith("{") else value


def select_rows(connection, query):
    """Return the rows in a fixed order, with turn bodies and JSON objects decoded."""
    return [
        [decode_column(value) for value in row]
        for row in sorted(map(tuple, connection.execute(query)), key=repr)
    ]


def test_stored_structs_round_trip(released_database):
    for data, codec, value_type in iterate_serialized_structs(released_database, CACHE_PATH):
        encoded = codec.encode(codec.decode(data, type=value_type))
        expected = codec.decode(data)
        assert remove_added_fields(codec.decode(encoded), expected) == expected


@pytest.mark.parametrize(
    "path", sorted(RELEASE_DIRECTORY.glob("*.structs.json")), ids=lambda path: path.name
)
def test_every_released_struct_field_round_trips(path):
    for name, expected in json.loads(path.read_text()).items():
        assert remove_added_fields(round_trip_value(name, expected), expected) == expected, name


def test_stored_judges_round_trip_and_keep_their_versions(released_database):
    for row in released_database.execute("SELECT version, definition FROM judges"):
        judge = Judge.model_validate_json(row["definition"])
        expected = json.loads(row["definition"])
        assert remove_added_fields(json.loads(judge.model_dump_json()), expected) == expected
        assert judge.version == row["version"]


def test_stored_project_signals_round_trip(released_database):
    for data in select_column(released_database, "projects", "signals"):
        signals = SIGNALS_ADAPTER.validate_json(data)
        actual, expected = json.loads(SIGNALS_ADAPTER.dump_json(signals)), json.loads(data)
        assert remove_added_fields(actual, expected) == expected


def test_incomplete_fingerprint_suffix_is_unchanged(released_database):
    fingerprints = select_column(released_database, "turns", "stamp")
    assert f"0000{INCOMPLETE_FINGERPRINT_SUFFIX}" in fingerprints


def test_shipped_judges_match_snapshot():
    judges = {}
    for judge_file in load_judge_files(PROMPTS_DIRECTORY / "evals"):
        judge = Judge.from_files([judge_file], "gpt-6-luna")
        judges[judge_file.name] = {
            "version": judge.version,
            "embedded_version": Judge.from_files([judge_file], "local").version,
            "prompt": prompt.build_rubric(judge).split("\n"),
            # A string, because the property order determines the model's output order.
            "bounded_schema": json.dumps(prompt.build_response_schema(judge, bounded=True)),
        }
    assert_matches_snapshot("shipped_judges", judges)


def test_same_input_produces_same_hashes_and_requests(released_database, fake_servers, monkeypatch):
    langsmith, openai = fake_servers
    run_scenario(langsmith, openai, monkeypatch)

    with connect_database() as connection:
        for query in DERIVED_VALUE_QUERIES:
            expected = select_rows(released_database, query)
            assert remove_added_fields(select_rows(connection, query), expected) == expected, query

    (cache_file,) = Path(".monitor-cache").glob("*.jsonl")
    expected_lines = json.loads(CACHE_PATH.read_text())[cache_file.name]
    assert cache_file.read_text().strip().split("\n") == expected_lines

    requests = openai.requests
    judge_requests = {
        "system_messages": sorted({request.system_text for request in requests}),
        "transcripts": sorted({request.text for request in requests}),
        "response_formats": sorted(
            {json.dumps(request.body["response_format"]) for request in requests}
        ),
    }
    assert_matches_snapshot("judge_requests", judge_requests)

    feedback = {
        f"{item['feedback_thread_id']} {item['key']}": [item["id"], item["score"], item["value"]]
        for item in langsmith.feedback.values()
        if item.get("feedback_thread_id") in ("returns", "handed off", "failed")
    }
    assert_matches_snapshot("feedback", feedback)
