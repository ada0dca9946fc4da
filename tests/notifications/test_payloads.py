import html

from hypothesis import example, given
from hypothesis import strategies as st

from monitor.notifications.core.message import MessageSection, Notification
from monitor.notifications.core.payloads import build_slack_payload
from tests.support.notifications import validate_slack_payload

CONSOLE_URL = "https://monitor.example.com/?project=a&since=7d"
FRAGMENTS = ["<!channel>", "<@U1>", "@here", "<https://x.test|y>", "&", "&lt;", "*", "\n", " ", "é"]
untrusted_texts = st.builds(
    lambda parts, count: "".join(parts) * count,
    st.lists(st.sampled_from(FRAGMENTS), max_size=6),
    st.sampled_from([1, 40, 1000]),
)


def build_payload(title, text, section_count=1):
    sections = [MessageSection(text, [text])] * section_count
    return build_slack_payload(Notification("id", "digest", 0, "p", title, sections, CONSOLE_URL))


@given(untrusted_texts, untrusted_texts, st.sampled_from([1, 30]))
@example("", "", 1)
def test_any_text_gives_valid_blocks_without_mentions_or_links(title, text, section_count):
    payload = build_payload(title, text, section_count)
    validate_slack_payload(payload)
    *blocks, link_block = payload["blocks"]
    assert link_block["text"]["text"] == f"<{html.escape(CONSOLE_URL)}|Open the console>"
    assert {block["text"]["type"] for block in blocks} == {"plain_text"}
    for escaped_text in [payload["text"], *(block["text"]["text"] for block in blocks)]:
        assert html.escape(html.unescape(escaped_text), quote=False) == escaped_text
    assert "@here" not in payload["text"]
    assert "://" not in payload["text"]


def test_title_too_long_for_a_header_is_also_displayed_in_full():
    title = "a" * 200
    header, section, *_ = build_payload(title, "text")["blocks"]
    assert (len(header["text"]["text"]), section["text"]["text"]) == (150, title)
