"""Detection of values by their key, in JSON at any depth of escaping, XML and `key=value`."""

import re
from collections.abc import Iterator

from monitor.transcripts.redaction.cues import has_cjk
from monitor.transcripts.redaction.dates import build_date_match
from monitor.transcripts.redaction.keys import classify_key, is_action_key
from monitor.transcripts.redaction.names import find_name_end, split_name
from monitor.transcripts.redaction.view import SensitiveMatch, TextView, extract_digits, fold_case
from monitor.transcripts.redaction.vocabulary import (
    COMMON_WORDS,
    GIVEN_NAMES,
    STATUS_WORDS,
    THING_WORDS,
)

# The last group that matches is the value. Each level of escaping lengthens the run of backslashes
# before a quote (1, 3, 7, ...), so a quote with a longer run than the opening one is in the value.
QUOTED_VALUE = re.compile(
    r"""(?P<escape>\\++)(?P<quote>["'])
      ( (?: [^"'\\\n]++
          | (?!(?P=quote))["']          # The other kind of quote
          | \\++(?!(?P=quote))          # An escape of another character
          | (?P=escape)\\++(?P=quote)   # A quote inside the value
        )++ )
      (?:\\*+(?P=quote)|\Z)
    | "((?:[^"\\\n]|\\.)++)(?:"|\Z) | '([^'\n]++)' | `([^`\n]++)`
    | [“„«「『][ ]?([^“”«»「」『』\n]{1,256}?)[ ]?[”“»」』] | \*\*(\S{1,256}?)\*\*""",
    re.VERBOSE,
)
# A view decodes the escape of a line break, which a string of JSON can contain.
_JSON_STRING = re.compile(QUOTED_VALUE.pattern.replace(r"\n]", "]"), re.VERBOSE)
_QUOTED_KEY = r"""["']([\w$@][\w .$@/\[\]-]{0,63}+)\\*+["'][ ]{0,3}(?::|=>)\s{0,40}"""
_QUOTED_KEYS = re.compile(_QUOTED_KEY)
_JSON_TOKEN = re.compile(rf"{_QUOTED_KEY}|[{{}}\[\]]")
# Unquoted keys: `a_b=`, `<a>`, and `a_b:` or `a-b:` or `aB:`. A plain word before a colon is prose.
_UNQUOTED_KEY = re.compile(
    r"""(?<![\w.])(?<!\w-)(?:(?P<assigned>[A-Za-z][\w.-]{0,63}+)\]?(?:=(?!=)|[ ]=[ ])
    | (?P<tag>(?<=<)[A-Za-z][\w:.-]{0,63}+)>
    | (?P<labelled>(?=[A-Za-z0-9]{1,30}[_-]|[a-z]{1,30}[A-Z]|\w{1,30}:[ ]?\\*["'])
      [A-Za-z][\w.-]{0,63}+):[ ]?)""",
    re.VERBOSE,
)
_UNQUOTED_VALUE = re.compile(
    r"[^\s\"'`\\\[{<&,}][^\s\"'`\\]*?(?=[&;,][\w -]{1,40}=|[\s\"'`\\]|</|\Z)"
)
_JSON_SCALAR = re.compile(r"[^\s\"'\\\[\]{},]++")
_ELEMENT_TEXT = re.compile(r"[^<\n]{1,256}+(?=</)")
_LINE_TEXT = re.compile(r"[^\n\"\\,;&=]{1,120}+(?=[\n,;&]|\Z)")
_ARRAY_SEPARATOR = re.compile(r"\s{0,40},?\s{0,40}")
_STATUS_WORD = re.compile(r"[^\W_]+")
_SIBLING_OF_PERSON = re.compile(
    r"[\"'](?:e-?mail\w*|phone\w*|mobile|dob|\w*birth\w*|age|gender|ssn|passport\w*|address\w*"
    r"|(?:user|customer|member|employee)_?id|apellidos?|cognome|cpf|prenom)\\*[\"']"
)
_SIBLING_OF_THING = re.compile(
    r"[\"'](?:\w*(?:price|product|item|sku|rating|cost|version)\w*|qty|quantity|arguments|args"
    r"|parameters|description|category|brand|cuisine|location|url|\w+name)\\*[\"']"
)
_SIBLING_CONTEXT_LENGTH = 200
_STATUS_LIKE_NAMES = frozenset({"Do", "Field", "Link", "Long", "Na", "Short", "Strong"})
_LOGIN_KEY = re.compile(r"user[ _-]?name\Z", re.IGNORECASE)
_MAX_DEPTH = 64
# The keys whose meaning comes from the enclosing key, as in {"passport": {"number": ...}}.
_INHERITING_KEY = re.compile(
    r"value|number|num|no|id|code|text|raw|full|formatted|e164|data|hash|answer|key|date|day|month"
    r"|year|line_?[0-9]|first|last|middle|given|family|unit|apartment"
)
_DESCRIPTOR_KEYS = frozenset({"name", "key", "field", "label", "type", "id"})
_CATEGORIES = frozenset(
    {"secret", "one_time_code", "card", "bank_account", "national_id", "passport", "birth_date"}
    | {"phone", "address", "name"}
)
_SENSITIVE_CLASSES = _CATEGORIES | {"any_name", "person"}
_MIN_DIGIT_COUNTS = {"card": 12, "bank_account": 4, "national_id": 4, "passport": 4, "phone": 6}
_NUMBER = re.compile(r"[+(]*[A-Za-z0-9][A-Za-z0-9 ()./:+@-]{2,60}")
_TIMESTAMP = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ].*)?")
_POSTAL_PIN_CODE = re.compile(r"[1-8][0-9]{5}")


def find_json_values(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the values of quoted keys. Enclosing and neighboring keys decide unclear cases."""
    text = view.text
    keys = set(_QUOTED_KEYS.findall(text))
    if "value" not in keys and _SENSITIVE_CLASSES.isdisjoint(map(classify_key, keys)):
        return
    parents: list[str] = []
    container_key, container_start = "", -1
    descriptor = ""
    position = 0
    while token := _JSON_TOKEN.search(text, position):
        position = token.end()
        parent = parents[-1] if parents else ""
        if key := token[1]:
            if text.startswith(("{", "["), position):
                container_key, container_start = key, position
                continue
            is_described = descriptor and key.lower() == "value"
            key_class = _resolve_key_class(descriptor if is_described else key, parent)
            is_descriptor = key.lower() in _DESCRIPTOR_KEYS and "value" in keys
            if key_class not in _SENSITIVE_CLASSES and not is_descriptor:
                continue
            if quoted := _JSON_STRING.match(text, position):
                start, end = quoted.span(quoted.lastindex or 0)
            elif scalar := _JSON_SCALAR.match(text, position):
                start, end = scalar.span()
            else:
                continue
            if is_descriptor and classify_key(text[start:end][:64]) in _CATEGORIES:
                descriptor = text[start:end][:64]
            elif matches := list(_match_value(view, start, end, key, key_class)):
                yield from matches
                position = end
        elif token[0] in "{[":
            owner = container_key if token.start() == container_start else parent
            parents.append(owner)
            del parents[:-_MAX_DEPTH]
            if token[0] == "[" and classify_key(owner) in _CATEGORIES:
                yield from _match_array_items(view, position, owner)
        else:
            descriptor = ""
            del parents[-1:]


def find_assigned_values(view: TextView) -> Iterator[SensitiveMatch]:
    """Find the values of unquoted keys: in query strings, environments, YAML, headers and XML."""
    text = view.text
    position = 0
    while token := _UNQUOTED_KEY.search(text, position):
        position = token.end()
        key = token[token.lastindex or 0]
        key_class = classify_key(key)
        if key.lower() in ("key", "sig", "signature") and text[token.start() - 1] in "?&":
            key_class = "secret"
        if key_class not in _CATEGORIES and key_class != "any_name":
            continue
        if token["tag"]:
            value = _ELEMENT_TEXT.match(text, position)
        elif not (value := QUOTED_VALUE.match(text, position)):
            is_phrase = key_class not in ("secret", "one_time_code", "any_name")
            value = _LINE_TEXT.match(text, position) if is_phrase else None
            value = value or _UNQUOTED_VALUE.match(text, position)
        if not value:
            continue
        start, end = value.span(value.lastindex or 0)
        position = end
        if not value.lastindex:
            end = start + len(value[0].rstrip(".,;)}? "))
            if token["labelled"] and view.folded[start:end] in COMMON_WORDS:
                continue
        yield from _match_value(view, start, end, key, key_class)


def find_field_value(view: TextView, path: str) -> Iterator[SensitiveMatch]:
    """Find the value if all of `view` is sensitive under the dotted key `path`."""
    parent, _, key = path.rpartition(".")
    key_class = _resolve_key_class(key, parent.rpartition(".")[2])
    if key_class not in _SENSITIVE_CLASSES and parent:
        key_class = classify_key(path)
    if key_class not in _SENSITIVE_CLASSES:
        return iter(())
    if view.text.startswith("["):
        return _match_array_items(view, 1, path)
    return _match_value(view, 0, len(view.text), key, key_class)


def _resolve_key_class(key: str, parent: str) -> str:
    key_class = classify_key(key)
    if not parent:
        return key_class
    parent_class = classify_key(parent)
    if key_class == "any_name":
        if parent_class in ("person", "name", "address", "card", "bank_account", "passport"):
            return "name"
        return "needed" if parent_class == "needed" else key_class
    if key_class not in _CATEGORIES and _INHERITING_KEY.fullmatch(key.lower()):
        if parent_class in ("any_name", "name"):
            return "name"
        is_record_id = key.lower() == "id" and parent_class in ("address", "card", "phone")
        is_outcome = is_action_key(parent) or (key.lower() == "code" and parent_class == "secret")
        if parent_class in _CATEGORIES and not is_record_id and not is_outcome:
            return parent_class
    return key_class


def _match_array_items(view: TextView, position: int, key: str) -> Iterator[SensitiveMatch]:
    while separator := _ARRAY_SEPARATOR.match(view.text, position):
        start = separator.end()
        item = _JSON_STRING.match(view.text, start) or _JSON_SCALAR.match(view.text, start)
        if not item:
            return
        yield from _match_value(view, *item.span(item.lastindex or 0), key, classify_key(key))
        position = item.end()


def is_status(value: str) -> bool:
    """Return whether `value` reports a state, such as `expired` or `NOT_PROVIDED`."""
    if len(value) > 80:
        return False
    words = _STATUS_WORD.findall(fold_case(value))
    if len(words) == 2 and words[1].endswith("ed") and words[1] in STATUS_WORDS:
        return bool(words[0].isalpha())
    if len(words) > 2 and not STATUS_WORDS.isdisjoint(words[:2]) and " " in value:
        return sum(word in COMMON_WORDS or word.isdigit() for word in words) >= len(words) - 1
    return all(word in STATUS_WORDS for word in words) or words == ["n", "a"]


def _match_value(
    view: TextView, start: int, end: int, key: str, key_class: str
) -> Iterator[SensitiveMatch]:
    value = view.text[start:end]
    if is_status(value) and not (key_class == "name" and value in _STATUS_LIKE_NAMES):
        return
    digit_count = len(extract_digits(value))
    if key_class == "secret":
        is_outcome = is_action_key(key) and (not digit_count or " " in value)
        is_setting = fold_case(key) == "auth" and len(value) < 12 and ":" not in value
        if not (is_outcome or is_setting or _TIMESTAMP.fullmatch(value)):
            yield view.build_match(start, end, "secret")
    elif key_class == "one_time_code":
        is_postal = "pin" in key.lower() and "code" in key.lower() and "user" not in key.lower()
        is_postal = is_postal and bool(_POSTAL_PIN_CODE.fullmatch(value))
        is_code = digit_count >= 3 or (value.isupper() and len(value) >= 6 and value.isalnum())
        if is_code and len(value) <= 64 and not (is_postal or _TIMESTAMP.fullmatch(value)):
            yield view.build_match(start, end, "secret")
    elif key_class in _MIN_DIGIT_COUNTS:
        is_number = digit_count >= _MIN_DIGIT_COUNTS[key_class] and _NUMBER.fullmatch(value)
        if is_number and not _TIMESTAMP.fullmatch(value):
            is_card = key.lower() == "pan" and digit_count >= 12
            yield view.build_match(start, end, "card" if is_card else key_class)
    elif key_class == "birth_date":
        if digit_count and len(value) <= 60:
            yield build_date_match(view, start, end)
    elif key_class == "address":
        is_network_address = " " not in value and value.isascii() and re.search("[@.:_]|^0x", value)
        if not is_network_address and value.lower() not in ("home", "work", "billing", "shipping"):
            yield view.build_match(start, end, "address")
    elif _LOGIN_KEY.search(key) and value.isascii() and " " not in value and not value.istitle():
        return  # A login such as `jdoe` is an id, which the judge needs to follow the tool calls.
    elif not digit_count and _is_person_name(view, start, end, key_class):
        yield from split_name(view, start, end)


def _is_person_name(view: TextView, start: int, end: int, key_class: str) -> bool:
    value = view.folded[start:end]
    if len(value) > 80 or "@" in value or "_" in value:
        return False
    words = value.replace("-", " ").split()
    if key_class == "name":
        return not all(word in THING_WORDS or word in ("support", "agent") for word in words)
    if key_class == "any_name":
        context_start = max(0, start - _SIBLING_CONTEXT_LENGTH)
        context_start = max(context_start, view.folded.rfind("{", context_start, start))
        siblings = view.folded[context_start : end + _SIBLING_CONTEXT_LENGTH]
        siblings = siblings[: end - context_start] + siblings[end - context_start :].split("}")[0]
        if _SIBLING_OF_THING.search(siblings):
            return find_name_end(view, start, "given") == end
        if _SIBLING_OF_PERSON.search(siblings):
            return THING_WORDS.isdisjoint(words)
        if (has_cjk(value) and len(value) <= 5) or words[0] in GIVEN_NAMES:
            return find_name_end(view, start, "stated") == end
    return find_name_end(view, start, "full") == end
