import pytest

from monitor.domain.conversation import Message
from monitor.transcripts.matching import is_same_message


@pytest.mark.parametrize(
    ("role", "other_text", "is_same"),
    [
        ("assistant", "Sent to [email:77c1].", True),
        ("assistant", "Not sent to [email:77c1].", False),
        ("user", "Sent to [email:77c1].", False),
    ],
)
def test_only_replies_match_across_different_placeholders(role, other_text, is_same):
    first, second = Message(role, "Sent to [email:3f2a]."), Message(role, other_text)
    assert is_same_message(first, second) == is_same
