import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.main import get_command

from monitor.cli import app
from monitor.config.settings import load_settings
from monitor.judge_tests.scaffold import (
    SCHEMA_FILE_NAME,
    WORKFLOW_PATH,
    render_judge_schema,
    scaffold_repository,
)
from monitor.judge_tests.validation import validate_repository
from monitor.paths import PROMPTS_DIRECTORY
from tests.judge_tests.helpers import (
    JUDGE_YAML,
    run_git,
    write_anger_judge,
    write_file,
)
from tests.support.servers import require_executable


def run_init():
    return "\n".join(scaffold_repository())


async def test_starter_files_pass_check_and_test_with_an_accurate_model(
    judge_test_runner, fake_openai
):
    run_init()
    assert (validate_repository().errors, validate_repository().notes) == ([], [])
    labels = {}
    for path in (Path("prompts/tests/effort.jsonl"), PROMPTS_DIRECTORY / "tests/support.jsonl"):
        for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            user_text = next(
                message["content"] for message in record["messages"] if message["role"] == "user"
            )
            answer = {
                name: label[0] if isinstance(label, list) else label
                for name, label in record["labels"].items()
            }
            labels[json.dumps(user_text, ensure_ascii=False)[:60]] = answer
    fake_openai.answer = lambda request: next(
        (answer for prefix, answer in labels.items() if prefix in request.text), {}
    )
    report = await judge_test_runner()
    assert report["passed"]
    assert report["judges"][-1]["signals"]["had_to_repeat"]["threshold"] == 0.8


def test_commented_examples_in_starter_files_are_valid():
    run_init()
    comments = {
        "monitor.toml": r"^# (?=\[|\w+ = )",
        "prompts/effort.yaml": r"(?<=^  )# (?=refund:|  )",
    }
    for path, comment in comments.items():
        text, substitution_count = re.subn(comment, "", Path(path).read_text(), flags=re.M)
        assert substitution_count > 5
        write_file(path, text)
    assert validate_repository().errors == []
    assert load_settings().get_project_config("support").sample_rate == 0.25


def test_init_preserves_existing_files_and_reports_missing_deploy_id():
    existing_paths = [
        write_file("monitor.toml", "lease = 9"),
        write_file(WORKFLOW_PATH, "mine"),
        write_anger_judge(),
    ]
    original_texts = [path.read_text() for path in existing_paths]
    assert 'Add this at the top of monitor.toml: deploy_id = "' in run_init()
    assert [path.read_text() for path in existing_paths] == original_texts
    assert not Path("prompts/effort.yaml").exists()
    assert "Wrote" not in run_init()


def test_init_avoids_prompts_directory_with_other_files():
    write_file("prompts/agent.yaml", "system: Be kind.")
    assert "so the judges directory is judges" in run_init()
    assert [path.name for path in Path("prompts").iterdir()] == ["agent.yaml"]
    assert (validate_repository().errors, validate_repository().judge_count) == ([], 2)


def test_directories_with_equal_names_get_distinct_deploy_ids(monkeypatch, tmp_path):
    deploy_ids = set()
    for parent in "ab":
        monkeypatch.chdir(write_file(tmp_path / parent / 'My "Agent"' / "README", "").parent)
        run_init()
        deploy_ids.add(load_settings().deploy_id)
    assert len(deploy_ids) == 2
    assert all(re.fullmatch("my-agent-[0-9a-f]{8}", deploy_id) for deploy_id in deploy_ids)


def test_workflow_is_written_at_repository_root_and_passes_actionlint(monkeypatch, tmp_path):
    run_git("init")
    monkeypatch.chdir(write_file("ops/README", "").parent)
    run_init()
    workflow = YAML(typ="safe").load((tmp_path / WORKFLOW_PATH).read_text())
    assert workflow["defaults"]["run"]["working-directory"] == "ops"
    subprocess.run([require_executable("actionlint"), tmp_path / WORKFLOW_PATH], check=True)


def list_workflow_scripts():
    run_init()
    steps = YAML(typ="safe").load(WORKFLOW_PATH.read_text())["jobs"]["judges"]["steps"]
    return [step["run"] for step in steps if "run" in step]


def test_workflow_commands_and_options_exist():
    commands = get_command(app).commands["judges"].commands
    lines = re.findall(r"monitor judges ([^|\n]+)", "\n".join(list_workflow_scripts()))
    assert len(lines) == 5
    for name, *arguments in map(shlex.split, lines):
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize(("exit_code", "should_pass"), [(0, True), (1, True), (2, False)])
def test_dry_run_step_passes_on_drift_and_fails_on_error(exit_code, should_pass):
    [script] = [script for script in list_workflow_scripts() if "--dry-run" in script]
    process = subprocess.run(["bash", "-ec", f"monitor() {{ return {exit_code}; }}; {script}"])
    assert (process.returncode == 0) == should_pass


def test_install_step_requires_a_source():
    script = f'uv() {{ echo "$3"; }}; {list_workflow_scripts()[0]}'
    for source, expected_output in (("", b""), ("/wheels/m.whl", b"monitor @ /wheels/m.whl\n")):
        env = os.environ | {"SOURCE": source}
        process = subprocess.run(["bash", "-ec", script], env=env, capture_output=True)
        assert (process.stdout, process.returncode == 0) == (expected_output, bool(source))


def test_published_schema_is_current():
    fix = "run: monitor judges schema > prompts/judge.schema.json"
    assert (PROMPTS_DIRECTORY / SCHEMA_FILE_NAME).read_text(
        encoding="utf-8"
    ) == render_judge_schema(), fix


def test_schema_accepts_valid_and_rejects_invalid_judges():
    run_init()
    validator = jsonschema.Draft202012Validator(json.loads(render_judge_schema()))
    validator.check_schema(validator.schema)
    for path in (PROMPTS_DIRECTORY / "support.yaml", Path("prompts/effort.yaml")):
        validator.validate(json.loads(json.dumps(YAML(typ="safe").load(path.read_text()))))
    for substitution in (
        ("question", "qestion"),
        ("yes_no", "bool"),
        ("0.75", "75"),
        ("angry", "An gry"),
    ):
        assert not validator.is_valid(YAML(typ="safe").load(JUDGE_YAML.replace(*substitution)))
