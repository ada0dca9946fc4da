"""What a text search matches, on both databases. The conversations are model-written."""

# ruff: noqa: RUF001 (the ambiguous characters are the subject)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.conversation import Message, ToolCall
from monitor.domain.errors import MonitorError
from monitor.domain.search_text import Phrase, parse_query, tokenize_text
from monitor.sessions.excerpts import build_excerpts, build_session_title
from monitor.sessions.filters import SessionFilter
from monitor.sessions.listing import build_session_listing
from tests.web import factories

TEXTS = {
    1: ["My platypus printer is on fire", "Order ORD-20417 can’t be refunded"],
    2: ["Café in Łódź, STRASSE, İstanbul, ΟΔΌΣ", "printer"],
    3: ["打印机着火了VPN", "パスワードを忘れた", "비밀번호를 잊었어요", "ลืมรหัสผ่าน"],
    4: ["पासवर्ड भूल गया", "كَلِمَة السر", "this AND that, NOT near 👍"],
    5: ["filler " * 20_000 + "filler needle", "z" * 3000],
    6: [" ".join(f"code{number}" for number in range(40))],
}
TOOL_CALL = ToolCall("look_up_order", r'{"city": "M\u00fcnchen\nsouth"}')


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def search_text(request, tmp_path_factory):
    """A function that returns the records that match a query."""
    url = f"sqlite:///{tmp_path_factory.mktemp('text') / 'monitor.db'}"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").create_database()
    transcripts = {id: [Message("user", text) for text in texts] for id, texts in TEXTS.items()}
    transcripts[7] = [Message("assistant", tool_calls=(TOOL_CALL,))]
    with factories.open_app_context(url) as app_context:
        sessions = [factories.build_session(id) for id in transcripts]
        project = factories.store_sessions(app_context, sessions, transcripts)
        yield (
            lambda text: (
                build_session_listing(app_context, project, SessionFilter(text=text)).records
            )
        )


EXPECTED_IDS = {
    "printer": {1, 2},
    "refund PLATYPUS": {1},
    "platypus cafe": set(),
    '"printer is on"': {1},
    "“printer is”": {1},
    '"on printer"': set(),
    '"fire order"': set(),
    '"refund"': set(),
    '"platypus': {1},
    "atypus": set(),
    "pl": set(),
    "ord-204": {1},
    "20417 can't": {1},
    "cafe\N{COMBINING ACUTE ACCENT} lodz straße istanbul οδος": {2},
    "ＣＡＦＥ": {2},
    "印机 vpn 火": {3},
    "机印": set(),
    "ﾊﾟｽﾜｰﾄﾞ 비밀번호 รหัส": {3},
    "पासवर्ड كلمة 👍": {4},
    "this AND NOT that*": {4},
    "printer OR needle": set(),
    "-printer ^(printer:*)": {1, 2},
    "body:printer": set(),
    "'; DROP TABLE sessions; --": set(),
    "% _ \\ † § ¶": set(),
    "†1": set(),
    "thread": set(),
    '"filler needle"': {5},
    "z" * 900: {5},
    "code": {6},
    "code3": {6},
    "look_up_order munchen south": {7},
}


def test_query_matches_expected_sessions_and_shows_the_match(search_text):
    for query, expected_ids in EXPECTED_IDS.items():
        records = search_text(query)
        assert {record.session.id for record in records} == expected_ids, query
        for record in records:
            excerpts = build_excerpts(record.messages, parse_query(query))
            assert excerpts and all(any(part[1] for part in parts) for parts in excerpts), query


@given(st.text(min_size=1, max_size=12))
def test_any_text_is_a_valid_query(search_text, query):
    for record in search_text(query):
        assert build_excerpts(record.messages, parse_query(query))


@given(st.text(max_size=12))
def test_excerpt_marks_the_tokens_of_any_text(text):
    if tokens := tokenize_text(text):
        (excerpt,) = build_excerpts([Message("user", text)], [Phrase(tuple(tokens))])
        assert tokenize_text("".join(part for part, is_match in excerpt if is_match)) == tokens


def test_excerpts_show_each_word_in_its_original_form():
    messages = [Message("user", "x " * 100 + "Café\nclosed"), Message("assistant", "Refunded.")]
    first, second = build_excerpts(messages, parse_query('refund "cafe closed"'))
    assert first == [("…", False), ("x " * 15, False), ("Café\nclosed", True)]
    assert second == [("Refunded", True), (".", False)]


def test_query_with_too_many_words_is_refused():
    with pytest.raises(MonitorError, match="64 words"):
        parse_query(" ".join(map(str, range(65))))


def test_title_is_the_request_and_not_the_greeting():
    messages = [Message("user", "Hi"), Message("assistant", "Hello!")]
    assert build_session_title(messages) == "Hi"
    assert build_session_title([*messages, Message("user", "My VPN\nfails")]) == "My VPN fails"
