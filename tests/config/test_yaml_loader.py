from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel

from monitor.config.yaml_dialect import dump_yaml
from monitor.config.yaml_loader import MAX_YAML_DEPTH, InvalidFileError, load_document

#: YAML text, and the value that release 0.1.0 loads from it.
RELEASED_VALUES = [
    ("[yes, No, on, OFF, y, n, true, FALSE]", ["yes", "No", "on", "OFF", "y", "n", True, False]),
    ("[~, null, Null, nil, =]", [None, None, None, "nil", "="]),
    ("[0, 12, +12, 1_000, -007, -0x1F, -0b11]", [0, 12, 12, 1000, -7, -31, -3]),
    (
        "[007, 089, 0x1F, 0o17, 0b11, -089, -_]",
        ["007", "089", "0x1F", "0o17", "0b11", "-089", "-_"],
    ),
    ("[1., .5, 1.0e+3, 1_0.5, -.inf, 1:30.5]", [1.0, 0.5, 1000.0, 10.5, float("-inf"), 90.5]),
    ("[12e3, 1e-05, 1.0e3, -.5, ._5]", ["12e3", "1e-05", "1.0e3", "-.5", "._5"]),
    ("[12:30, 2024-01-31, 2024-01-31T10:00:00Z]", ["12:30", "2024-01-31", "2024-01-31T10:00:00Z"]),
    ("{1: a, true: b, ~: c, 1.50: d}", {"1": "a", "true": "b", "~": "c", "1.50": "d"}),
    ("[!!float 1e-05, !!str 1, !!int 007, !!bool yes, ! '1']", [1e-05, "1", "007", "yes", 1]),
    ("!!omap [a: 1, a: 2]", [("a", 1), ("a", 2)]),
    ("{!!a!b c: 1, !d%25z e: 2}", {"c": 1, "e": 2}),
    ("%YAML 1.2\n---\n[1e3, -010, 1:30.5]", ["1e3", -8, 90.5]),
    ("%YAML 1.3\n---\na: 1", {"a": 1}),
    ("{a:[1], b:{c: 2}, d:, e:}", {"a": [1], "b": {"c": 2}, "d": None, "e": None}),
    ('[tag:vip, "a":1, b:]', ["tag:vip", {"a": 1}, {"b": None}]),
    ("a: &key b\n*key: c", {"a": "b", "b": "c"}),
    ("a: |\n \n  text\n", {"a": "\ntext\n"}),
    ("a: 1\x85b: 2\u2028c: 3", {"a": 1, "b": 2, "c": 3}),
    ("a: one\n  two # comment\nb: c#d", {"a": "one two", "b": "c#d"}),
    ("{c: 1, <<: [{a: 2, c: 2}, {b: 3, a: 3}]}", {"b": 3, "a": 2, "c": 1}),
    ("{<<: {a: 1}, <<: {b: 2}}", {"b": 2}),
    (
        "[&base {a: 1}, {<<: [{<<: *base}, {<<: *base, a: 2}]}]",
        [{"a": 1}, {"a": 2}],
    ),
]


def load_text(text, model=RootModel[Any]):
    path = Path("file.yaml")
    path.write_text(text, encoding="utf-8")
    return load_document(path, model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("text", "expected"), RELEASED_VALUES)
def test_values_match_release_0_1_0(text, expected):
    # `repr` also compares key order, and distinguishes 1, 1.0 and True.
    assert repr(load_text(text).content.root) == repr(expected)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("# comment", "1: the file is empty"),
        ("a: 1\nb: 2\na: 3", "3: `a` is also on line 1"),
        ('a: 1\nb: "open\nc: 3\n', "2: invalid YAML"),
        ("a:\n  b: 1\n c: 2", "3: invalid YAML"),
        ("a: 1\nb: \x07", "2: the line contains a control character"),
        ("a: !!python/name:os.getcwd", "1: invalid YAML"),
        ("a: {<<: 1}", "1: invalid YAML"),
        ("? [a]\n: 1", "1: invalid YAML"),
        ("a: !!int ''", "1: a value does not match its `!!` tag"),
        ("a: &a [*a]", "1: the file has over 50 levels"),
        pytest.param("[" * 5000, "1: the file has over 50 levels", id="deep nesting"),
    ],
)
def test_invalid_file_error_has_line_and_cause(text, expected_error):
    with pytest.raises(InvalidFileError) as raised:
        load_text(text)
    [error] = raised.value.errors
    assert error.startswith(f"file.yaml:{expected_error}")


def test_depth_limit_is_inclusive():
    text = "[" * MAX_YAML_DEPTH + "1" + "]" * MAX_YAML_DEPTH
    assert str(load_text(text).content.root) == text
    with pytest.raises(InvalidFileError, match="over 50 levels"):
        load_text(f"[{text}]")


def test_location_of_merged_key_is_its_definition():
    document = load_text("base: &base\n  a: 1\nderived:\n  <<: *base\n  b: 2")
    assert document.get_location("derived", "a") == "file.yaml:2"
    assert document.get_location("derived", "b") == "file.yaml:5"
    assert document.get_location("derived", "absent") == "file.yaml:3"


def test_type_errors_name_expected_and_actual_types():
    class Model(BaseModel):
        name: str
        tags: list[str]
        limits: dict[str, int]

    with pytest.raises(InvalidFileError) as raised:
        load_text("name: 1\ntags: a\nlimits:", Model)
    assert raised.value.errors == (
        "file.yaml:1: name: expected a string, got int; write the text in quotes",
        "file.yaml:2: tags: expected a list, got str; write it as [a, b]",
        "file.yaml:3: limits: expected a mapping, got null; write `key: value` entries",
    )


STRINGS = st.text() | st.text("a1e.:-#<'\"\\ \n\r\t\0\x85\u2028")
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | STRINGS,
    lambda children: st.lists(children) | st.dictionaries(STRINGS, children),
    max_leaves=8,
)


@settings(max_examples=200)
@given(JSON_VALUES)
def test_dumped_values_round_trip(value):
    assert load_text(dump_yaml([value])).content.root == [value]
