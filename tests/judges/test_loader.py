import re

import pytest

from monitor.config.yaml_loader import MAX_YAML_BYTES, InvalidFileError
from monitor.domain.errors import MonitorError
from monitor.domain.judge import RESOLUTION_VALUES, Judge, JudgeFile
from monitor.domain.tally import NO_REQUEST, RESOLVED_VALUES
from monitor.judges.loader import load_judge_files
from monitor.paths import PROMPTS_DIRECTORY

YES_NO = "type: yes_no|question: Q?"
CHOICE = "type: choice|question: Q?|choices: "
SCALE = "type: scale|question: Q?"


def build_judge_yaml(body=YES_NO, signal="mine", name="team"):
    """Return a judge file with `signal` on line 3, then the `|`-separated lines of `body`."""
    keys = "".join(f"    {line}\n" for line in body.split("|"))
    return f"name: {name}\nsignals:\n  {signal}:\n{keys}"


def write_and_load_judges(directory, **files):
    for name, text in files.items():
        (directory / f"{name}.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_judge_files(directory)


def collect_load_errors(directory, **files):
    with pytest.raises(InvalidFileError) as exc_info:
        write_and_load_judges(directory, **files)
    return [error.replace(f"{directory}/", "") for error in exc_info.value.errors]


def test_custom_signals_follow_shipped_signals_sorted_by_judge_name(tmp_path, default_judge):
    (tmp_path / "a.YML").write_text(build_judge_yaml(signal="last", name="zoo"))
    (tmp_path / "._b.yaml").write_bytes(b"\0")
    (tmp_path / "notes.md").write_text("Not a judge.")
    (tmp_path / "drafts").mkdir()
    (tmp_path / "drafts" / "c.yaml").write_text("Not read.")
    judge = Judge.from_files(
        write_and_load_judges(tmp_path, b=build_judge_yaml(name="billing")), default_judge.model
    )
    assert list(judge.signals) == [*default_judge.signals, "mine", "last"]
    assert judge.version != default_judge.version


def test_file_with_shipped_name_replaces_shipped_judge(tmp_path):
    [judge_file] = write_and_load_judges(tmp_path, ours=build_judge_yaml(name="support"))
    assert list(judge_file.signals) == ["mine"]


def test_judges_directory_can_be_the_shipped_directory():
    assert load_judge_files(PROMPTS_DIRECTORY) == load_judge_files(None)


def test_missing_directory_raises(tmp_path):
    with pytest.raises(MonitorError, match="nowhere"):
        load_judge_files(tmp_path / "nowhere")


def test_duplicate_signal_or_name_error_includes_both_locations(tmp_path):
    assert collect_load_errors(
        tmp_path, a=build_judge_yaml(name="a"), b=build_judge_yaml(name="b")
    ) == ["b.yaml:3: the signal `mine` is also at a.yaml:3; rename one"]
    assert collect_load_errors(tmp_path, b=build_judge_yaml(name="a")) == [
        "b.yaml:1: the judge `a` is also at a.yaml:1; rename one"
    ]
    [error] = collect_load_errors(tmp_path, b=build_judge_yaml(signal="tone"))
    assert "support.yaml:" in error and "`name: support`" in error


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        (build_judge_yaml(signal="My-Signal"), 3, "a-z"),
        (build_judge_yaml(signal="reasoning"), 3, "another name"),
        (build_judge_yaml(signal="containment"), 3, "another name"),
        (build_judge_yaml(signal="resolution"), 3, "rates depend on"),
        (
            build_judge_yaml(CHOICE + f"[{', '.join(RESOLUTION_VALUES)}]", "resolution"),
            3,
            "rates depend on",
        ),
        (build_judge_yaml(SCALE, "handed_off"), 3, "yes_no"),
        (build_judge_yaml("type: boolean|question: Q?"), 4, "choice, scale, yes_no"),
        (build_judge_yaml("question: Q?"), 3, "`type` is missing"),
        (build_judge_yaml("type: scale"), 3, "`question` is missing"),
        (build_judge_yaml("type: scale|qestion: Q?"), 5, "did you mean `question`?"),
        (build_judge_yaml("type: scale|question: ' '"), 5, "empty"),
        (build_judge_yaml(YES_NO + "|zzz: 1"), 6, "use type, question, good"),
        (build_judge_yaml(YES_NO + "|question: Again?"), 6, "also on line 5"),
        (build_judge_yaml(CHOICE + "[a]"), 6, "2 to 200"),
        (build_judge_yaml(CHOICE + "a, b"), 6, "[a, b]"),
        (build_judge_yaml(CHOICE + "|- a|- b|- a"), 9, "twice"),
        (build_judge_yaml(CHOICE + "[true, false]"), 6, "quote"),
        (build_judge_yaml(CHOICE + "[a, '=b']"), 6, "label"),
        (build_judge_yaml(CHOICE + "[a, b]|good: [c]"), 7, "use a, b"),
        (build_judge_yaml(CHOICE + "[a, b]|good: a"), 7, "[a, b]"),
        (build_judge_yaml(CHOICE + "[a, b]|good: [a]|ignore: [a]"), 8, "also good"),
        (build_judge_yaml(CHOICE + "[a, b]|ignore: [a]"), 7, "add `good`"),
        (build_judge_yaml(SCALE + "|min: 5|max: 1"), 7, "5 to 1"),
        (build_judge_yaml(SCALE + "|max: 1000000000"), 6, "above `min`"),
        (build_judge_yaml(SCALE + "|anchors:|  1: bad|  9: fine"), 8, "outside the scale"),
        (build_judge_yaml(SCALE + "|good: up"), 6, "'high' or 'low'"),
        (build_judge_yaml("type: scale|question: Note: this"), 5, "quote"),
        (build_judge_yaml("type: scale|question: 'open|min: 1"), 5, "invalid YAML"),
        (build_judge_yaml() + "instruction: Hi\n", 6, "did you mean `instructions`?"),
        (build_judge_yaml() + "---\nname: b\n", 1, "single document"),
        ("name: a\nsignals:\n\tb: 1", 3, "spaces"),
        ("name: a\nsignals: {}", 2, "expected at least 1"),
        ("name: !!python/name:os.getcwd ''", 1, "invalid YAML"),
        ("name: !!int a", 1, "tag"),
        ("name: !!str [a]", 1, "invalid YAML"),
        ("# Soon.\n", 1, "empty"),
        ("- a", 1, "key: value"),
        ("name: a\n\0", 2, "control character"),
        ("name: a\ndescription: é".encode("latin-1"), 2, "UTF-8"),
        ("a: &a [*a]", 1, "levels"),
        ("- " * 3000, 1, "levels"),
        ("#" * (MAX_YAML_BYTES + 1), 1, "Split it"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_error_is_reported_once_with_line_cause_and_fix(tmp_path, text, line, expected_text):
    [error] = collect_load_errors(tmp_path, team=text)
    assert error.startswith(f"team.yaml:{line}: ")
    assert expected_text in error
    assert re.search(r"; |\. [A-Z]", error), "a fix must follow the cause"


def test_errors_of_all_files_are_reported_together(tmp_path):
    errors = collect_load_errors(tmp_path, a=build_judge_yaml(SCALE + "|min: x|max: y"), b="")
    assert [error.split(": ")[0] for error in errors] == ["a.yaml:6", "a.yaml:7", "b.yaml:1"]


def test_exponential_alias_expansion_is_rejected(tmp_path):
    text = "a0: &a0 [x]\n" + "".join(
        f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}]\n" for index in range(40)
    )
    assert "simplify" in collect_load_errors(tmp_path, bomb=text)[0]


def test_too_many_signals_are_rejected(tmp_path):
    signals = "".join(f"  s{index}: {{type: yes_no, question: Q}}\n" for index in range(51))
    assert "at most 50" in collect_load_errors(tmp_path, many=f"name: many\nsignals:\n{signals}")[0]


@pytest.mark.parametrize("choices", ["[yes, no, on, 1, 007]", "{yes: , no: , on: , 1: , 007: }"])
def test_ambiguous_yaml_scalars_parse_as_strings(tmp_path, choices):
    signal = write_and_load_judges(
        tmp_path, a=build_judge_yaml(f"{CHOICE}{choices}|good: [yes, 1]")
    )[-1].signals["mine"]
    assert (signal.values, signal.good) == (["yes", "no", "on", "1", "007"], ("yes", "1"))


def test_no_parses_as_false_in_a_boolean_field(tmp_path):
    assert (
        write_and_load_judges(tmp_path, a=build_judge_yaml(YES_NO + "|good: no"))[-1]
        .signals["mine"]
        .good
        is False
    )


def test_signals_support_yaml_merge_keys(tmp_path):
    text = "name: a\nsignals:\n  a: &a {type: scale, question: A, max: 9}\n  b: {<<: *a, max: 3}"
    assert [
        signal.max for signal in write_and_load_judges(tmp_path, a=text)[-1].signals.values()
    ] == [9, 3]


def test_crlf_and_bom_do_not_change_the_judge(tmp_path):
    text = (PROMPTS_DIRECTORY / "support.yaml").read_text(encoding="utf-8").replace("\n", "\r\n")
    assert write_and_load_judges(tmp_path, copy=text.encode("utf-8-sig")) == load_judge_files(None)


def test_shipped_resolution_values_match_tally_constants(default_judge):
    resolution = default_judge.signals["resolution"]
    assert (set(resolution.good), resolution.ignore) == (set(RESOLVED_VALUES), (NO_REQUEST,))


def test_json_schema_describes_every_key():
    schema = JudgeFile.model_json_schema()
    for model in (schema, *(schema["$defs"][name] for name in ("Choice", "Scale", "YesNo"))):
        assert all(
            "description" in field_schema
            for key, field_schema in model["properties"].items()
            if key != "type"
        )


def test_documentation_example_is_valid(tmp_path):
    page = (PROMPTS_DIRECTORY.parent / "docs/reference/judges.md").read_text(encoding="utf-8")
    example = page.partition("```yaml\n")[2].partition("```")[0]
    assert (
        write_and_load_judges(tmp_path, billing=example)[-1]
        .signals["refund"]
        .compute_score("granted")
        == 1
    )
