"""Detection of file formats, field names and message order."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.domain.errors import MonitorError
from monitor.sources.files import read_conversations
from monitor.sources.files.fields import FieldMap

NOW = 1_800_000_000.0
TIMESTAMP = 1_773_502_200.0  # 2026-03-14 15:30 UTC
EXPECTED = {"1": ["user: Hi, there", "assistant: Hello"], "2": ["user: Bye"]}
ROWS = [("1", "user", "Hi, there"), ("2", "user", "Bye"), ("1", "assistant", "Hello")]
ROW_OBJECTS = [dict(zip(("sessionId", "sender", "text"), row, strict=True)) for row in ROWS]
RECORDS = [
    {
        "conversation_id": thread_id,
        "messages": [
            {"role": role, "content": text} for id_, role, text in ROWS if id_ == thread_id
        ],
    }
    for thread_id in "12"
]
SHAREGPT = [
    {
        "id": 1,
        "conversations": [
            {"from": "system", "value": "Be brief"},
            {"from": "human", "value": "Hi, there"},
            {"from": "gpt", "value": "Hello"},
        ],
    },
    {"id": 2, "conversations": [{"from": "human", "value": "Bye"}]},
]
CSV = 'Conversation ID,Speaker,Message\n1,Customer,"Hi, there"\n2,Customer,Bye\n1,Bot,Hello\n'


def parse_file(content, columns=(), roles=()):
    path = Path("export.txt")
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return list(read_conversations(path, NOW, FieldMap.from_options(columns, roles)))


def describe_conversations(conversations):
    return {
        conversation.id: [f"{message.role}: {message.text}" for message in conversation.messages]
        for conversation in conversations
    }


def format_lines(values, **options):
    return "\n".join(json.dumps(value, **options) for value in values)


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeffChat export\r\n\r\n" + CSV.replace("\n", "\r\n") + ",,\r\n",
        CSV.replace(",", ";").replace("Hi;", "Hi,"),
        "id\trole\tcontent\n" + "\n".join(map("\t".join, ROWS)),
        'id,chat_id,turn,role,body\na,1,10,bot,Hello\nb,1,9,user,"Hi, there"\nc,2,1,user,Bye',
        'thread,question,answer\n1,"Hi, there",Hello\n2,Bye,',
        format_lines(ROW_OBJECTS),
        ROW_OBJECTS,
        {"messages": ROW_OBJECTS},
        SHAREGPT,
        format_lines(SHAREGPT),
        {"conversations": SHAREGPT},
        {"count": 2, "data": {"items": RECORDS}},
        '{"conversations": [\n' + ",\n".join(map(json.dumps, RECORDS)) + "\n]}",
        format_lines(RECORDS, indent=2),
        [record | {"_id": {"$oid": "f0"}} for record in RECORDS],
    ],
    ids=range(16),
)
def test_each_format_gives_the_same_conversations(content):
    assert describe_conversations(parse_file(content)) == EXPECTED


def test_sharegpt_function_calls_are_tool_calls():
    items = [
        {"from": "human", "value": "A person, please"},
        {"from": "function_call", "value": '{"name": "transfer_to_human", "arguments": {}}'},
        {"from": "observation", "value": "Queued"},
    ]
    (conversation,) = parse_file({"conversations": items})
    _, call, result = conversation.messages
    assert (call.tool_calls[0].name, result.role) == ("transfer_to_human", "tool")


def test_options_map_other_columns_and_roles():
    text = "Ref,Party,Said,Message\n1,Kunde,Hi,x\n1,Robo,Hello,y"
    conversations = parse_file(
        text, ["id=ref", "role=Party", "content=Said"], ["kunde=user", "Robo=assistant"]
    )
    assert describe_conversations(conversations) == {"1": ["user: Hi", "assistant: Hello"]}
    with pytest.raises(MonitorError, match="has no field 'When'"):
        parse_file(CSV, ["timestamp=When"])
    with pytest.raises(MonitorError, match="Expected FIELD=NAME"):
        parse_file(CSV, ["colour=Red"])


def test_constant_columns_are_metadata_and_tool_rows_are_named():
    (conversation,) = parse_file(
        "chat id,date,time,role,text,tool name,Team,Latency\n"
        "1,2026-03-14,15:30,user,Hi,,IT,1\n1,2026-03-14,15:30,tool,Queued,transfer_to_human,,2"
    )
    (trace,) = conversation.traces
    assert (trace.metadata, trace.started_at) == ({"Team": "IT"}, TIMESTAMP)
    assert trace.messages[1].name == "transfer_to_human"


@pytest.mark.parametrize(
    "key",
    ["timestamp", "created_at", "started_at", "createdAt", "Sent At", "ts", "date", "create_time"],
)
def test_timestamp_of_a_message_or_of_the_conversation_is_used(key):
    message, field = {"role": "user", "content": "Hi"}, {key: "2026-03-14T15:30:00.000Z"}
    for record in ({"messages": [message | field]}, {"messages": [message]} | field):
        (conversation,) = parse_file(record)
        assert (conversation.has_timestamps, conversation.traces[0].started_at) == (True, TIMESTAMP)


@pytest.mark.parametrize(
    ("listed_order", "offsets"),
    [
        ("dcba", [9, 8, 1, 0]),
        ("dcba", [9, 9, 0, 0]),
        ("cdab", [9, 9, 0, 0]),
        ("cdab", [8, 9, 0, 1]),
        ("cdab", [9, None, 0, None]),
        ("abcd", [3, 1, 9, 8]),  # The user's clock is ahead.
    ],
)
def test_messages_are_ordered_oldest_first(listed_order, offsets):
    messages = [
        {
            "role": "user" if text in "ac" else "assistant",
            "content": text,
            "ts": None if offset is None else TIMESTAMP + offset,
        }
        for text, offset in zip(listed_order, offsets, strict=True)
    ]
    (conversation,) = parse_file({"messages": messages})
    assert "".join(message.text for message in conversation.messages) == "abcd"


@settings(max_examples=30)
@given(st.permutations(range(5)))
def test_rows_in_any_order_are_sorted_by_time(indexes):
    rows = [f"1,{'bot' if index % 2 else 'user'},{index},{TIMESTAMP + index}" for index in indexes]
    (conversation,) = parse_file("\n".join(["session,role,text,ts", *rows]))
    assert "".join(message.text for message in conversation.messages) == "01234"


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (CSV.replace('"', ""), "put quotes around"),
        (CSV.replace("Bot", "Boss"), "--role 'Boss=assistant'"),
        (format_lines([*ROW_OBJECTS, {"sessionId": "1", "sender": "bot"}]), 'no "content"'),
    ],
    ids=range(3),
)
def test_invalid_row_skips_only_its_conversation(content, expected_error):
    invalid, valid = parse_file(content)
    assert expected_error in invalid.error_message
    assert valid.id == "2"


@pytest.mark.parametrize("header", ["id,role,text", "x,role,text"])
def test_rows_without_a_conversation_id_get_one_error(header):
    (invalid,) = parse_file(f"{header}\n1,user,Hi\n2,bot,Hello")
    assert "2 of the rows" in invalid.error_message


@pytest.mark.parametrize(
    "content",
    ["sku,price\n" + "1,2\n" * 400, '{"sku": 1}\n' * 400, "Some prose\n" * 400, [1, 2]],
    ids=range(4),
)
def test_unknown_format_raises_one_error(content):
    with pytest.raises(MonitorError, match=r"export\.txt is in no known format"):
        parse_file(content)
