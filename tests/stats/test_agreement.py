import pytest

from monitor.domain.signals import Scale, YesNo
from monitor.stats.agreement import compute_agreement
from tests.stats.helpers import SIGNALS


def test_agreement_statistics_match_textbook_example():
    signal = SIGNALS["handed_off"]
    confusion = {(True, True): 20, (True, False): 5, (False, True): 10, (False, False): 15}
    agreement = compute_agreement(signal, confusion)
    assert agreement.confusion_matrix == [[20, 5], [10, 15]]
    assert agreement.sensitivity.value == 0.8
    assert agreement.specificity.value == 0.6
    assert agreement.observed_agreement.value == 0.7
    assert agreement.kappa == pytest.approx(0.4)
    assert compute_agreement(signal, {(True, True): 9}).kappa is None


def test_weighted_kappa_decreases_with_distance_on_a_scale():
    scale = Scale(type="scale", question="?")
    matches = {(1, 1): 5, (5, 5): 5}
    adjacent = compute_agreement(scale, matches | {(5, 4): 2})
    opposite = compute_agreement(scale, matches | {(5, 1): 2})
    assert adjacent.kappa > opposite.kappa


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (Scale(type="scale", question="?"), [4, 5]),
        (Scale(type="scale", question="?", good="low"), [4, 5]),
        (YesNo(type="yes_no", question="?", good=False), [True]),
        (SIGNALS["resolution"], ["confirmed", "assumed"]),
    ],
)
def test_positive_class_is_the_scores_above_the_midpoint(signal, expected):
    assert compute_agreement(signal, {}).positive_values == expected
