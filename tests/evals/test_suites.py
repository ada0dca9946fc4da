import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.errors import MonitorError
from monitor.evals.suite_editor import append_case
from monitor.evals.suite_files import load_cases, load_suite, serialize_case_yaml
from monitor.judges.core import prompt
from monitor.paths import PROMPTS_DIRECTORY
from tests.evals.helpers import build_suite_plan, write_file, write_suite
from tests.support.openai import find_strict_schema_error


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ("- input: Hi\n  critera: [x]", r"suite.yaml:5: .*did you mean `criteria`"),
        ("- criteria: [x]", r"suite.yaml:4: .*requires one of `input`, `turns` or `user`"),
        ("- input: Hi\n  turns: [Ho]", r"suite.yaml:4: .*both `input` and `turns`"),
        ("- input: Hi\n  criteria:\n  - Says: hello", r"suite.yaml:6: .*in quotes"),
        ("- input: Hi\n  contains: 3.10", r"suite.yaml:5: .*in quotes"),
        ("- input: Hi\n  contains:", r"suite.yaml:5: .*expected a string, got null"),
        ("- input: Hi\n  matches: '('", r"suite.yaml:5: .*invalid regular expression"),
        ("- input: Hi\n  schema: {type: thing}", r"suite.yaml:5: .*invalid JSON Schema"),
        ("- input: Hi\n  tools: [{name: a, argumnts: {}}]", r"suite.yaml:5: .*mean `arguments`"),
        ("- turns:\n  - Hi\n  - {inpt: Ho}", r"suite.yaml:6: .*mean `input`"),
        ("- input: Hi\n  paths: [[]]", r"suite.yaml:5: .*too few"),
        ("- input: Hi\n  judges: [grounded]", r"suite.yaml:4: .*mean `groundedness`"),
        ("- input: Hi\n  judges: correctness", r"suite.yaml:4: .*add `reference`"),
        ("- {id: a, input: Hi}\n- {id: a, input: Ho}", r"suite.yaml:5: .*also at suite.yaml:4"),
        (f"- input: Hi\n  criteria: {list(range(51))}", r"suite.yaml:4: .*at most 50"),
        ("", r"suite.yaml:3: the suite has no case"),
        ("  cases.jsonl\n#", r"suite.yaml:3: .*under `include`"),
        ("include: missing.jsonl", r"suite.yaml:4: file missing.jsonl not found"),
    ],
)
def test_invalid_suite_error_has_file_line_and_cause(cases, message):
    with pytest.raises(MonitorError, match=message):
        build_suite_plan(write_suite(cases))


def test_target_without_attribute_name_is_rejected():
    with pytest.raises(MonitorError, match=r"suite.yaml:1: target: expected module:name"):
        build_suite_plan(write_suite("- input: Hi", target="my_agent"))


CASES = [
    {"input": "Caf\u00e9 \U0001f600 \\ud83d a/b", "criteria": ["no"]},
    {"turns": ["Hi", "1e5"]},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cases.json", json.dumps(CASES, indent="\t")),
        ("cases.JSON", "\ufeff" + json.dumps({"cases": CASES}, separators=",:")),
        ("cases.jsonl", "\r\n\r\n".join(map(json.dumps, CASES))),
        ("cases.yml", "".join(map(serialize_case_yaml, CASES))),
    ],
)
def test_all_case_file_formats_load_same_cases(name, text):
    write_file(name, text)
    cases = [
        planned_case.case
        for planned_case in build_suite_plan(
            write_suite("", top_level_yaml=f"include: {name}")
        ).cases
    ]
    assert cases[0].input == CASES[0]["input"] and cases[0].criteria == ("no",)
    assert [turn.input for turn in cases[1].turns] == ["Hi", "1e5"]


@pytest.mark.parametrize(
    ("line", "cause"), [('{"inpt": "Hi"}', "`input`"), ("{oops", "invalid JSON")]
)
def test_json_lines_error_has_line_number(line, cause):
    with pytest.raises(MonitorError, match=f"cases.jsonl:3: .*{cause}"):
        load_cases(write_file("cases.jsonl", f'{{"input": "Hi"}}\n\n{line}\n'))


def test_default_case_id_is_unique_slug_of_redacted_input():
    ids = [
        planned_case.id
        for planned_case in build_suite_plan(
            write_suite("- input: I'm ann@example.com\n- input: Hi\n- input: hi!")
        ).cases
    ]
    assert ids == ["im-email", "hi", "hi-2"]


def test_case_version_depends_on_expectations_but_not_index_or_id():
    def get_versions(cases, top_level_yaml=""):
        return [
            planned_case.version
            for planned_case in build_suite_plan(
                write_suite(cases, top_level_yaml=top_level_yaml)
            ).cases
        ]

    (version,) = get_versions("- input: Hi")
    assert get_versions("- input: Ho\n- {id: a, input: Hi}", "repeats: 3")[1] == version
    assert version not in get_versions("- {input: Hi, contains: a}") + get_versions(
        "- input: Hi", "tools: a"
    )


def test_shipped_judges_form_one_strict_schema_and_custom_file_overrides_by_stem():
    names = sorted(path.stem for path in (PROMPTS_DIRECTORY / "evals").iterdir())
    assert len(names) == 8
    write_file(
        "prompts/evals/toxicity.yaml", "name: t\nsignals: {rude: {type: yes_no, question: Rude}}"
    )
    (planned_case,) = build_suite_plan(
        write_suite(f"- {{input: Hi, reference: Ho, judges: {[*names, 'support']}}}")
    ).cases
    judge = planned_case.checklist.build_judge("model")
    assert {
        "correct",
        "rude",
        "resolution",
    } <= judge.signals.keys() and "toxic" not in judge.signals
    assert find_strict_schema_error(prompt.build_response_schema(judge)) is None


def test_case_patterns_select_cases_and_unknown_id_is_rejected():
    write_suite("- {id: vpn-1, input: a}\n- {id: vpn-2, input: b}\n- {id: mfa, input: c}")
    assert [
        planned_case.id for planned_case in build_suite_plan(case_patterns=["vpn-*"]).cases
    ] == ["vpn-1", "vpn-2"]
    with pytest.raises(MonitorError, match="Most similar ids: mfa"):
        build_suite_plan(case_patterns=["mfb"])


NEW_CASE = {"id": "new", "turns": ["One\n  two: 2", "yes"]}


@pytest.mark.parametrize(
    "text",
    [
        "# Ours\ntarget: a:b  # why\ncases:\n    - input: Hi  # kept\n\n# Next\nrepeats: 2\n",
        "\ufefftarget: a:b\r\ncases:\r\n- input: |\r\n    Hi\r\n    # said\r\n",
        "target: a:b\ncases:\n  - input: Hi",
        "target: a:b\ncases:  # none yet\nrepeats: 2\n",
        "target: a:b\n",
    ],
)
def test_append_case_preserves_existing_lines(text, tmp_path):
    path = tmp_path / "suite.yaml"
    path.write_bytes(text.encode())
    append_case(path, NEW_CASE)
    assert [turn.input for turn in load_suite(path).content.cases[-1].turns] == NEW_CASE["turns"]
    updated_text = path.read_bytes().decode()
    lines = iter(updated_text.splitlines())
    assert all(line in lines for line in text.splitlines())
    assert updated_text.count("\r\n") in (0, updated_text.count("\n"))
    with pytest.raises(MonitorError, match="already a case"):
        append_case(path, NEW_CASE)


def test_append_case_replaces_empty_flow_list_and_rejects_nonempty_one(tmp_path):
    path = write_file("suite.yaml", "target: a:b\ncases: []\n")
    append_case(path, NEW_CASE)
    assert load_suite(path).content.cases[0].id == "new"
    text = "target: a:b\ncases: [{input: Hi}]\n"
    write_file(path, text)
    with pytest.raises(MonitorError, match="paste the case in"):
        append_case(path, NEW_CASE)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@settings(max_examples=20)
@given(
    st.text(st.sampled_from('1e"\\/\t\n\x7f\x85\u2028\ufeff\U0001f600'), max_size=8),
    st.sampled_from([1e-05, -2.5e20, 1e22, 0.5, 7]),
    st.booleans(),
)
def test_json_values_load_as_with_json_parser(text, number, ensure_ascii):
    state = {"text": text, "number": number}
    line = json.dumps({"input": "Hi", "state": state}, ensure_ascii=ensure_ascii)
    assert load_cases(write_file("cases.jsonl", line)).content.cases[0].state == state


@settings(max_examples=40)
@given(st.text(st.sampled_from("a1 :#-\n\r\t'\"|{\x1b\x85\u2028\ufeff\U0001f600"), max_size=12))
def test_appended_input_round_trips_any_text(text):
    path = write_file("suite.yaml", "target: a:b\n")
    append_case(path, {"id": "x", "input": f"a{text}z"})
    assert [case.input for case in load_suite(path).content.cases] == [f"a{text}z"]
