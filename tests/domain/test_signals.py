import pytest

from monitor.domain.signals import Choice, Scale, YesNo

CHOICE = Choice(
    type="choice",
    question="Outcome?",
    choices=["solved", "tool_failure", "spam"],
    good=["solved"],
    ignore=["spam"],
)
SCALE = Scale(type="scale", question="Tone?")
YES_NO = YesNo(type="yes_no", question="Polite?")


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (CHOICE, ["good", "bad", None]),
        (Choice(type="choice", question="Topic?", choices=["a", "b"]), [None, None]),
        (SCALE, ["bad", "bad", "neutral", "good", "good"]),
        (
            Scale(type="scale", question="Effort?", max=4, good="low"),
            ["good", "good", "bad", "bad"],
        ),
        (YES_NO, ["good", "bad"]),
        (YesNo(type="yes_no", question="Toxic?", good=False), ["bad", "good"]),
    ],
)
def test_values_are_classified_by_score_and_direction(signal, expected):
    assert [signal.classify_value(value) for value in signal.values] == expected


@pytest.mark.parametrize("signal", [CHOICE, SCALE, YES_NO])
@pytest.mark.parametrize("value", ["removed_choice", 9])
def test_invalid_value_is_not_classified(signal, value):
    assert signal.classify_value(value) is None


@pytest.mark.parametrize("signal", [CHOICE, SCALE, YES_NO])
def test_formatted_value_parses_to_itself(signal):
    for value in signal.values:
        assert signal.parse_value(signal.format_value(value)) == value


@pytest.mark.parametrize(
    ("signal", "text", "expected"),
    [(CHOICE, " Tool failure ", "tool_failure"), (SCALE, "3.0", 3), (YES_NO, "N", False)],
)
def test_parse_value_accepts_spreadsheet_notation(signal, text, expected):
    assert signal.parse_value(text) == expected


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        (CHOICE, "must be one of solved, tool_failure, spam"),
        (SCALE, "must be a whole number from 1 to 5"),
        (YES_NO, "must be true or false"),
    ],
)
def test_parse_error_describes_valid_values(signal, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        signal.parse_value("3.5")
