import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.judge_tests.validation import validate_repository
from tests.judge_tests.helpers import (
    JUDGE_YAML,
    build_labelled_conversation,
    write_anger_judge,
    write_conversation_file,
    write_file,
)
from tests.support.in_process import invoke_cli


def list_error_locations():
    return [error.partition(": ")[0] for error in validate_repository().errors]


def test_check_reports_settings_and_judge_errors_and_writes_nothing():
    write_file("monitor.toml", 'judges_dir = "rubrics"\nsample_rate = 2')
    write_file("rubrics/a.yaml", JUDGE_YAML.replace("question", "qestion"))
    write_file("rubrics/b.yaml", JUDGE_YAML.replace("angry: 0.75", "sad: 0.75"))
    output = invoke_cli("judges", "check", expected_exit_code=1)
    assert re.findall(r"(?m)^\S+:\d+", output) == [
        "monitor.toml:2",
        "rubrics/a.yaml:5",
        "rubrics/b.yaml:9",
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["monitor.toml", "rubrics"]


@pytest.mark.parametrize(
    ("conversations", "location"),
    [
        (None, "prompts/mood.yaml:7"),
        ([build_labelled_conversation("a")], "prompts/mood.yaml:7"),
        ([build_labelled_conversation("a", tone=3)], "prompts/mood.yaml:9"),
        (
            [
                build_labelled_conversation("a", angry=True),
                build_labelled_conversation("b", angry="very"),
            ],
            "prompts/mood.jsonl:2",
        ),
        (
            [
                build_labelled_conversation("a", angry=True),
                build_labelled_conversation("b", angy=True),
            ],
            "prompts/mood.jsonl:2",
        ),
        ([build_labelled_conversation("a", angry=True), {"messages": 3}], "prompts/mood.jsonl:2"),
        ([], "prompts/mood.jsonl:1"),
    ],
)
def test_conversation_file_error_has_location(conversations, location):
    write_file("prompts/mood.yaml", JUDGE_YAML)
    if conversations is not None:
        write_conversation_file("prompts/mood.jsonl", *conversations)
    assert list_error_locations() == [location]


def test_unknown_label_is_a_note_with_its_array_index():
    write_anger_judge()
    conversations = [
        build_labelled_conversation("a", angry=True),
        build_labelled_conversation("b", topic="billing"),
    ]
    write_file("prompts/mood.jsonl", json.dumps(conversations, indent=1))
    report = validate_repository()
    assert report.errors == []
    assert report.notes[0].startswith("prompts/mood.jsonl, item 2: the label `topic`")


def test_eval_judges_are_validated():
    write_file("prompts/evals/good.yaml", JUDGE_YAML)
    write_file("prompts/evals/bad.yaml", JUDGE_YAML.replace("question", "qestion"))
    assert list_error_locations() == ["prompts/evals/bad.yaml:5"]


def test_floor_must_refer_to_a_metric_of_its_project():
    write_anger_judge(judge_yaml=JUDGE_YAML + "rule: {projects: [hr]}")
    write_file(
        "monitor.toml",
        "floors = {tone = 80}\n[project.hr.floors]\nangry = 0.5\n[project.it.floors]\nangry = 0.5",
    )
    assert list_error_locations() == ["monitor.toml:1", "monitor.toml:5"]


def test_undeployable_rule_is_an_error():
    write_file("monitor.toml", 'deploy_id = "ours"')
    write_anger_judge(judge_yaml=JUDGE_YAML + "rule: {runner: langsmith}")
    assert list_error_locations() == ["prompts/mood.yaml:10"]


def test_judge_tests_import_no_sdk_or_database_library():
    program = "import sys, monitor.judge_tests.service; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"langsmith", "openai", "sqlalchemy"} & set(modules)
