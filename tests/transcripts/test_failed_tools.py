"""Which plain-text tool results count as failures."""

import pytest

from monitor.domain.conversation import Message
from monitor.transcripts.activity import collect_failed_tool_names


@pytest.mark.parametrize(
    "text",
    [
        "Error: upstream timed out",
        "Error 503: service unavailable",
        "ERROR: no such user",
        "error: 0 seats are left",
        "Error code: 429 - rate limit reached",
        "Error 500",
        "requests.exceptions.ConnectionError: refused",
        "HTTP Error 404: Not Found",
        "502 Server Error: Bad Gateway",
        "An error occurred while running the tool. Please try again.",
        "Error executing tool find_order: timeout",
        "Traceback (most recent call last):\n  File",
    ],
)
def test_error_message_marks_its_tool_as_failed(text):
    assert collect_failed_tool_names([Message("tool", text, name="find")]) == {"find"}


@pytest.mark.parametrize(
    "text",
    [
        "Error codes: a list for the printer",
        "Error 809 means that the VPN is blocked",
        "Errors: 0",
        "error: none",
        "The log has no Error: lines",
        "HTTP 200 OK",
        "503 orders were found",
    ],
)
def test_other_result_is_not_a_failure(text):
    assert not collect_failed_tool_names([Message("tool", text, name="find")])
