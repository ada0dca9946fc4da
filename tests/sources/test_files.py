"""Parsing of conversation files."""

import copy
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.errors import MonitorError
from monitor.sources.files import InvalidRecord, json_records, read_conversations
from tests.transcripts.helpers import build_transcript, format_message_lines

NOW = 1_800_000_000.0
TIMESTAMP = 1_773_502_200.0  # 2026-03-14 15:30 UTC
MESSAGES = [{"role": "user", "content": "Hé\u2028llo"}, {"role": "assistant", "content": "Hi"}]
RECORD = {"id": "t1", "messages": MESSAGES, "metadata": {"team": "it"}, "labels": {"ok": True}}
LINE = json.dumps(RECORD, ensure_ascii=False)


def parse_file(content, now=NOW):
    """Write `content`, which is text or a JSON value, to a file, and return the parsed records."""
    path = Path("chats.jsonl")
    text = content if isinstance(content, str) else json.dumps(content)
    path.write_bytes(text.encode())
    return list(read_conversations(path, now))


def build_timed_record(*roles_and_timestamps):
    messages = [
        {"role": role, "content": "x", "timestamp": timestamp}
        for role, timestamp in roles_and_timestamps
    ]
    return {"messages": messages}


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\r\n  {LINE}\r\n\r\n",
        f"[{LINE}]",
        json.dumps([RECORD], indent=2),
        json.dumps(RECORD, indent=2),
        LINE.replace('"user"', '" User"').replace('"role"', '"Role"').replace('"id"', '"ID"'),
    ],
)
def test_layout_bom_and_key_case_do_not_affect_the_result(text):
    (actual,) = parse_file(text)
    (expected,) = parse_file(LINE)
    assert copy.replace(actual, location="") == copy.replace(expected, location="")


def test_untimed_conversation_is_dated_now_with_a_time_independent_fingerprint():
    (conversation,), (later_conversation,) = parse_file(LINE), parse_file(LINE, NOW + 1)
    (trace,) = conversation.traces
    assert (conversation.id, conversation.has_timestamps, conversation.labels) == (
        "t1",
        False,
        {"ok": True},
    )
    assert (trace.thread_id, trace.started_at, trace.metadata) == ("t1", NOW, {"team": "it"})
    assert (
        trace.fingerprint
        == later_conversation.traces[0].fingerprint
        != parse_file(LINE.replace("Hi", "Yo"))[0].traces[0].fingerprint
    )


def test_missing_id_defaults_to_a_content_hash():
    (original,) = parse_file({"messages": MESSAGES})
    (parsed_later,) = parse_file({"messages": MESSAGES}, NOW + 1)
    (shortened,) = parse_file({"messages": MESSAGES[:1]})
    assert original.id == parsed_later.id != shortened.id


@pytest.mark.parametrize(
    "timestamp_value",
    [
        "2026-03-14T15:30:00Z", "2026-03-14 15:30", "2026-03-14T16:30:00.000+01:00", TIMESTAMP,
        int(TIMESTAMP * 1000), str(int(TIMESTAMP)), "14/03/2026 15:30", "3/14/2026 3:30 PM",
        "2026/03/14 15:30 UTC", "Sat, 14 Mar 2026 15:30:00 GMT", "14 March 2026 17:30 GMT+2",
    ],
)  # fmt: skip
def test_numeric_iso_and_free_form_timestamps_are_parsed(timestamp_value):
    assert (
        parse_file(build_timed_record(("user", timestamp_value)))[0].traces[0].started_at
        == TIMESTAMP
    )


def test_turns_split_at_later_timestamps_and_remain_in_time_order():
    next_day = TIMESTAMP + 86_400
    (conversation,) = parse_file(
        build_timed_record(
            ("user", None),
            ("assistant", TIMESTAMP),
            ("assistant", TIMESTAMP + 60),
            ("user", TIMESTAMP + 9),
            ("user", None),
            ("assistant", next_day),
            ("assistant", None),
        )
    )
    assert conversation.has_timestamps
    assert [(trace.id, trace.started_at, len(trace.messages)) for trace in conversation.traces] == [
        ("000000", TIMESTAMP, 2),
        ("000001", TIMESTAMP + 60, 1),
        ("000002", TIMESTAMP + 60, 1),
        ("000003", next_day, 3),
    ]


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [
        ('{"messages": [', "not valid JSON"),
        ('{"messages": ' + "[" * 50_000, "nested too deeply"),
        (MESSAGES, "expected an object"),
        ({"messages": "Hi"}, '"messages" must be a list'),
        ({"messages": [{"role": "system", "content": "x"}]}, "no messages"),
        ({"messages": [{"role": "boss", "content": "x"}]}, 'message 1 needs a "role"'),
        ({"messages": [{"role": "user", "said": "x"}]}, 'message 1 has no "content"'),
        ({**RECORD, "labels": [1]}, '"labels" must be an object'),
        ({**RECORD, "id": [1]}, '"id" must be'),
        (build_timed_record(("user", "03/04/2026 10:00")), "ambiguous"),
        (build_timed_record(("user", "15:30")), "ambiguous"),
        (build_timed_record(("user", "14 March 2026 10:00 CST")), "known zone"),
        (build_timed_record(("user", "soon")), "not a date"),
        (build_timed_record(("user", 12)), "not between"),
    ],
    ids=range(14),
)
def test_invalid_line_is_reported_by_number_and_valid_lines_are_parsed(record, expected_error):
    text = record if isinstance(record, str) else json.dumps(record)
    first_invalid, valid, second_invalid = parse_file(f"{text}\n\n{LINE}\n{text}")
    assert valid.id == "t1"
    assert (first_invalid.position, second_invalid.position) == (1, 4)
    assert "chats.jsonl, line 4: " in str(second_invalid)
    assert expected_error in str(second_invalid)


@pytest.mark.parametrize("text", ["", "\n \n", "[]"])
def test_empty_file_is_reported(text):
    assert [invalid.error_message for invalid in parse_file(text)] == [
        "the file contains no conversations"
    ]


@pytest.mark.parametrize("title", ["", "Export, March\n"])
@pytest.mark.parametrize("last_row", ["", "7,Kunde,Danke\n"])
def test_unknown_csv_header_is_reported_although_a_cell_is_a_field_name(title, last_row):
    with pytest.raises(MonitorError, match=r"'Ref', 'Party', 'Said'.*--column"):
        parse_file(f"{title}Ref,Party,Said\n7,Kunde,Hallo\n7,bot,Guten Tag\n{last_row}")


def test_invalid_array_item_is_reported_by_position():
    valid, invalid = parse_file([RECORD, 7])
    assert (valid.id, invalid.position_unit, invalid.position) == ("t1", "item", 2)


def test_oversized_line_or_array_is_rejected(monkeypatch):
    monkeypatch.setattr(json_records, "MAX_JSON_CHARACTERS", 300)
    oversized, valid, invalid = parse_file(f"{LINE * 9}\n{LINE}\n7")
    assert isinstance(oversized, InvalidRecord)
    assert (oversized.position, valid.id, invalid.position) == (1, "t1", 3)
    with pytest.raises(MonitorError, match="one conversation per line"):
        parse_file(json.dumps([RECORD] * 9, indent=1))


def test_unreadable_file_raises_an_error_with_its_path(tmp_path):
    with pytest.raises(MonitorError, match=r"absent\.jsonl: cannot read the file: No such file"):
        list(read_conversations(tmp_path / "absent.jsonl", NOW))
    (tmp_path / "wide.jsonl").write_text(LINE, encoding="utf-16")
    with pytest.raises(MonitorError, match="Save it as UTF-8"):
        list(read_conversations(tmp_path / "wide.jsonl", NOW))
    with pytest.raises(MonitorError, match="not valid JSON"):
        parse_file(f"[\n{LINE},")


def test_nul_and_lone_surrogate_are_replaced():
    (conversation,) = parse_file(
        {"id": "a\0", "messages": [{"role": "user", "content": "\ud83d 😀 \\u0000"}]}
    )
    assert (conversation.id, conversation.messages[0].text) == ("a\ufffd", "\ufffd 😀 \\u0000")


MESSAGE_STRATEGY = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["user", "assistant", "tool"]),
        "content": st.sampled_from(["", "yes", "Here is a summary of the conversation to date"]),
        "timestamp": st.sampled_from([None, TIMESTAMP, TIMESTAMP + 5, TIMESTAMP + 99_999]),
    },
    optional={"id": st.just("1"), "tool_call_id": st.just("1")},
)


@given(st.lists(MESSAGE_STRATEGY, min_size=1, max_size=8))
def test_assembled_transcript_equals_the_messages_in_the_file(messages):
    timestamps = iter(sorted(filter(None, (item["timestamp"] for item in messages))))
    messages = [item | {"timestamp": item["timestamp"] and next(timestamps)} for item in messages]
    (conversation,) = parse_file({"messages": messages})
    assert format_message_lines(conversation.messages) == [
        f"{item['role']}: {item['content']}" for item in messages
    ]
    assert build_transcript(conversation.traces) == conversation.messages
    start_times = [trace.started_at for trace in conversation.traces]
    assert start_times == sorted(start_times)
