import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.domain.json import MAX_JSON_DEPTH, JsonDepthError, decode_json


def build_nested_json(depth, text=""):
    """Nest `text` in `depth` levels: one object with `text` as key and value, around arrays."""
    string = json.dumps(text)
    return f"{{{string}: {'[' * (depth - 1)}{string}{']' * (depth - 1)}}}".encode()


@given(st.text('[]{}"\\a', max_size=8))
def test_depth_limit_is_exact_and_ignores_string_content(text):
    assert decode_json(build_nested_json(MAX_JSON_DEPTH, text))
    with pytest.raises(JsonDepthError, match="nested too deeply"):
        decode_json(build_nested_json(MAX_JSON_DEPTH + 1, text))


def test_wide_document_is_accepted():
    value = [{"items": []}] * (2 * MAX_JSON_DEPTH)
    assert decode_json(json.dumps(value).encode()) == value
