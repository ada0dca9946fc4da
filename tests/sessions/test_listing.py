import pytest

from monitor.domain.signals import Choice, Scale, YesNo
from monitor.sessions.listing import build_negative_outcome_filter

CHOICES = {"done": "", "failed": "", "spam": ""}


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (Scale(type="scale", question="?"), [1, 2, 3]),
        (Scale(type="scale", question="?", good="low"), [3, 4, 5]),
        (Scale(type="scale", question="?", max=4), [1, 2]),
        (YesNo(type="yes_no", question="?", good=False), [True]),
        (
            Choice(type="choice", question="?", choices=CHOICES, good=["done"], ignore=["spam"]),
            ["failed"],
        ),
    ],
)
def test_negative_outcome_filter_selects_bad_and_neutral_values(signal, expected):
    session_filter = build_negative_outcome_filter("quality", {"quality": signal})
    assert session_filter.signals == {"quality": expected}


def test_negative_outcome_filter_is_empty_for_a_metric_without_a_signal():
    assert build_negative_outcome_filter("tone", {}).signals == {"tone": []}
