import pytest

from monitor.formatting import format_percent, format_usd, sanitize_text, suggest_name


@pytest.mark.parametrize(
    ("amount", "expected"),
    [(0, "$0.00"), (1e-9, "$0.0001"), (0.0042, "$0.0042"), (1234.5, "$1,234.50")],
)
def test_positive_cost_is_never_formatted_as_zero(amount, expected):
    assert format_usd(amount) == expected


def test_percent_has_requested_digits_or_placeholder():
    assert format_percent(0.1234, 1) == "12.3%"
    assert format_percent(None, missing="n/a") == "n/a"


def test_control_characters_are_replaced_except_tab_and_newline():
    assert sanitize_text("a\x1b[2J\u202e\tb\r\n") == "a\ufffd[2J\ufffd\tb\n"


def test_suggestion_ignores_case_and_requires_similarity():
    assert suggest_name("SUPORT", ["Support", "billing"]) == "Support"
    assert suggest_name("xyz", ["Support", "billing"]) is None
