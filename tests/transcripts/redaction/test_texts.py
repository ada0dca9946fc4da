import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitor.transcripts.redaction import Redactor
from tests.transcripts.helpers import redactor

KEY_BODY = "a1B2c3D4e5F6g7H8i9J0k1L2"
PEM_KEY = (
    f"-----BEGIN RSA PRIVATE KEY-----\n{KEY_BODY}\n{KEY_BODY}==\n-----END RSA PRIVATE KEY-----"
)

# Exactly the text between « and » must be replaced.
MARKED_TEXTS_BY_KIND = {
    "email": [
        "Write to «Ann.Lee+hr@mail.example.co.uk».",
        "<«o'neil@example.com»>, '«jörg@müller.de»'",
        "请联系«li@example.cn»谢谢",
        "https://example.com/?to=«ann%40example.com»&x=1",
        r'{"body": "Hi\n«ann@example.com»\nBye"}',
    ],
    "phone": [
        "«+1 415 555 2671», «+14155552671» or «+1 (415) 555-2671»",
        "«(415) 555-2671», «415-555-2671», «415.555.2671» or «1-800-555-0199».",
        "«+44 (0)20 7946 0958», «020 7946 0958», «07700 900123» or «07700900123»",
        "«06 12 34 56 78», «06.12.34.56.78», «030/12345678», «(02) 9876 5432»",
        "«+91 98765 43210», «0049 30 12345678», «(11) 91234-5678», «+33\u00a06\u00a012\u00a034\u00a056\u00a078»",  # noqa: E501
        "Call me on «4155552671», my mobile is «98765 43210». Tel. «555-2671»",
        '{"phone_number": "«4155552671»", "order_id": "4155552671"}',
        "About order 123456 («415-555-2671»), or «415-555-2671»x12",
        r'{"homePhone": «4155552671», "note": "Hi\ncall «4155552671»"}',
        "My phone order failed, reach me at «612 345 678»",
    ],
    "card": [
        "«4111 1111 1111 1111» 12/26, «4111-1111-1111-1111», «4111111111111111»",
        "«3782 822463 10005», «5555555555554444», «2223003122003222», «6011111111111117»",
        "Order 2024 «4242 4242 4242 4242» 123",
    ],
    "secret": [
        *(f"Use «{prefix}{KEY_BODY}»." for prefix in ["sk-proj-", "sk_live_", "ghp_", "lsv2_pt_"]),
        "«AKIA" + "IOSFODNN7EXAMPLE» and «xoxb-" + "12345678-abcdEFGH1234»",
        f"«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{KEY_BODY}»",
        f"Here: «{PEM_KEY}» thanks",
        f"Authorization: Bearer «{KEY_BODY}»",
        "Authorization: Basic «dXNlcjpodW50ZXIy»",
        "My password is «hunter2», or it was.",
        "my\u00a0password\u00a0is\u00a0«hunter2»",
        r'{"note": "Hi\nPIN: «4821»"}',
        "my password is «sunshine»",
        "Password: «Tr0ub4dor&3»",
        "Password:\n«Tr0ub4dor&3»",
        'She wrote "my password is «sunshine»"',
        "The password for jdoe is «Winter2026!»",
        "I changed my password to «Winter2026!» today",
        "Your temporary password is **«Xk29-pq»**.",
        'The passphrase is "«correct horse battery»".',
        "user jdoe, password «Hunter22» please",
        '{"user": "jdoe", "newPassword": "«open sesame»", "client_secret":"«abc»"}',
        r'{"body": "{\"password\": \"«abc»\"}"}',
        "{'api_key': '«abc»'}",
        "postgres://app:«p@ss:w0rd»@db.example.com/app",
        "https://example.com/login?user=jdoe&password=«abc»&next=home",
        "export DB_PASS=«abc» AWS_SECRET_ACCESS_KEY=«wJal/K7MD+x»",
        "My PIN is «4821», CVV «123» and the verification code is «918273»",
    ],
}
NON_SENSITIVE_TEXTS = [
    "Order 123456, order #4155552671, order 112-1234567-1234567 and #W2378156",
    "Order number: 415-555-2671, invoice 0123 456 789, ticket INC-20417, REQ-415-555-2671",
    "2026-03-04, 04/03/2026, 04.03.2026 10:30, 03-04-26 1030, 2026-03-04T10:30:00+01:00",
    "Please call me on 2026-03-04 or call on 04/03/2026",
    "I got a call about order 4155552671 and the phone's serial is 12345678",
    "$1,234,567.89, 1 234 567,89 €, +1234567.89, 12345678.90, 0.4111111111111111",
    "192.168.100.200, 10.0.0.1:8080, 010.020.030.040, version 10.0.19045.3803, left-pad@1.3.0",
    "550e8400-e29b-41d4-a716-446655440000 and 41111111-1111-1111-0123-012345678901",
    "Tracking 1Z999AA10123456784, 9400111899223197428490, 4111111111111112, 1234567812345670",
    '{"item_id": "4983901480", "at": 1798900000, "zip": "94105-1234", "max_tokens": 5000}',
    '{"Headphones": "6992792935"}',
    "My password is not working. The password is incorrect. My password is expired.",
    "Reset your password: open Settings. The password reset link. Your password is case-sensitive.",
    "The password is 12 characters long. See password KB-1042. Change the password to continue.",
    "The token is invalid, the key is lost, error code 0x80070005, the basic plan",
    '{"username": "jdoe", "userName": "ann.lee"}',
    '{"password": null, "pin": "top"}',
    "task-management-system-for-teams and disk-encryption-recovery-2026 and logo@2x.png",
]
MARKED_CASES = [(kind, text) for kind, texts in MARKED_TEXTS_BY_KIND.items() for text in texts]


def remove_markers(text):
    return text.replace("«", "").replace("»", "")


@pytest.mark.parametrize(("kind", "text"), MARKED_CASES)
def test_exactly_the_sensitive_value_is_replaced(kind, text):
    redacted = re.sub(r":[0-9a-f]{4}\]", "]", redactor(remove_markers(text)))
    assert redacted == re.sub(r"«[^»]*»", f"[{kind}]", text)


@pytest.mark.parametrize("text", NON_SENSITIVE_TEXTS)
def test_non_sensitive_text_is_unchanged(text):
    assert redactor(text) == text


@pytest.mark.parametrize(
    "notations",
    [
        ["Ann@Example.com", "ann@example.com", "ann%40example.com"],
        ["+44 7700 900123", "07700 900123", "+447700900123"],
        ["(415) 555-2671", "+1 415 555 2671"],
        ["4111 1111 1111 1111", "4111111111111111"],
    ],
)
def test_notations_of_one_value_share_a_placeholder(notations):
    assert len(set(map(redactor, notations))) == 1


def test_the_placeholder_depends_on_the_value_and_the_key():
    other_redactor = Redactor(b"a key that is longer than the thirty-two bytes that BLAKE2s takes")
    assert (
        len({redactor("a@example.com"), redactor("b@example.com"), other_redactor("a@example.com")})
        == 3
    )


def test_nul_and_lone_surrogate_are_replaced():
    assert redactor("a\0b\ud800c") == "a\ufffdb\ufffdc"


@pytest.mark.parametrize("secret", ["ann.lee@example.com", "4111 1111 1111 1111", PEM_KEY])
def test_truncation_leaves_no_partial_secret(secret):
    # The key shrinks when it is redacted, which moves the end of the scanned text within the limit.
    key = PEM_KEY.replace(KEY_BODY, KEY_BODY * 42)
    for padding in range(len(secret) + 30):
        for text in (" " * (85 + padding), key + " " * (2_070 - len(key) + padding)):
            redacted = redactor.redact_and_truncate(f"{text}{secret} {'.' * 3_000}", 100)
            assert re.search(r"\[cut from [\d,]+ characters\]$", redacted)
            assert not re.search("ann|4111|a1B2", redacted)


@pytest.mark.parametrize(
    "unit",
    ["a", "1", "1 ", "0-", "+1", "a@", "a.", "%40", "eyJ", "sk-", "://a:", "token:", "pin=", 'pw "',
     "password for ", "-----BEGIN PRIVATE KEY-----", "pw .", "call 1234567."],
)  # fmt: skip
def test_value_after_many_partial_matches_is_redacted(unit):
    text = unit * (2_000 // len(unit))
    assert "example.com" not in redactor(f"{text}!\nann@example.com")


FRAGMENTS = st.sampled_from(
    [
        *re.findall("«([^»]*)»", " ".join(text for _, text in MARKED_CASES)),
        *" \n\"':=@.,-+()[]\\/01",
        *["password", " is ", "token", "call ", "order ", "://", "PIN", "[secret:12ab]"],
    ]
)
TEXTS = st.lists(FRAGMENTS | st.text(max_size=3), max_size=12).map("".join)


@settings(max_examples=150)
@given(TEXTS)
def test_redaction_is_idempotent(text):
    redacted = redactor(text)
    assert redactor(redacted) == redacted


def encode_as_json_string(text, depth):
    for _ in range(depth):
        text = json.dumps(text, ensure_ascii=False)
    return text


@given(st.sampled_from(MARKED_CASES), st.text(max_size=20), st.integers(0, 6))
@example(marked=("secret", r'{"body": "{\"password\": \"«abc»\"}"}'), noise="", depth=1)
def test_a_value_is_found_on_a_line_of_its_own_and_inside_json(marked, noise, depth):
    _, text = marked
    document = f"{noise}\n{remove_markers(text)}\n{noise}"
    redacted = redactor(encode_as_json_string(document, depth))
    for value in re.findall("«([^»]*)»", text):
        assert redacted.count(value) <= document.count(value) - 1


@pytest.mark.parametrize("depth", [1, 2, 3, 5, 10])
def test_redaction_is_identical_at_every_escaping_depth(depth):
    for text in [*(remove_markers(text) for _, text in MARKED_CASES), *NON_SENSITIVE_TEXTS]:
        expected = encode_as_json_string(redactor(text), depth)
        assert redactor(encode_as_json_string(text, depth)) == expected


@pytest.mark.parametrize("depth", range(5))
@pytest.mark.parametrize("password", ['xx"yy', "xx\\yy", "xx'yy", "xx\nyy", '"xx yy"', "xx yy\\"])
def test_password_with_escaped_characters_is_redacted_completely(password, depth):
    document = json.dumps({"password": password, "user": "jdoe"})
    redacted = redactor(encode_as_json_string(document, depth))
    assert not re.search("xx|yy", redacted)
    assert "jdoe" in redacted


@pytest.mark.parametrize("depth", range(4))
def test_password_without_closing_quote_is_redacted(depth):
    document = encode_as_json_string('{"password": "open sesame"}', depth)
    assert "open" not in redactor(document.partition("ame")[0])


def test_password_in_nested_python_repr_is_redacted():
    assert "sesame" not in redactor(repr(repr({"password": "open sesame", "note": '"'})))


def test_full_width_digits_share_the_placeholder_of_ascii_digits():
    card = "4111 1111 1111 1111"
    full_width_card = "".join(chr(ord(char) + 0xFEE0) if char != " " else char for char in card)
    assert redactor(f"カード番号は{full_width_card}です。") == f"カード番号は{redactor(card)}です。"


def test_unicode_escapes_do_not_hide_a_key_or_a_value():
    document = json.dumps({"contraseña": "año2020", "note": "me llamo José Núñez", "id": "é"})
    values = json.loads(redactor(document))
    assert re.fullmatch(r"\[secret:\w+\]", values["contraseña"])
    assert re.fullmatch(r"me llamo \[name:\w+\] \[name:\w+\]", values["note"])
    assert values["id"] == "é"
