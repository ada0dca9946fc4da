import pytest

from monitor.text_files import TextFileError, open_text_file, read_text_file


def read_as_stream(path):
    with open_text_file(path) as file:
        return file.read()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.txt"


@pytest.mark.parametrize("read_text", [read_text_file, read_as_stream])
def test_byte_order_mark_is_removed_and_newlines_are_normalized(path, read_text):
    path.write_bytes(b"\xef\xbb\xbfa\r\nb\rc")
    assert read_text(path) == "a\nb\nc"


@pytest.mark.parametrize("read_text", [read_text_file, read_as_stream])
def test_missing_file_error_names_the_path(path, read_text):
    with pytest.raises(TextFileError, match=r"input\.txt: cannot read the file"):
        read_text(path)


@pytest.mark.parametrize(("read_text", "line"), [(read_text_file, 2), (read_as_stream, None)])
def test_encoding_error_has_line_number_unless_streaming(path, read_text, line):
    path.write_bytes(b"a\n\xff")
    with pytest.raises(TextFileError, match="not UTF-8") as raised:
        read_text(path)
    assert raised.value.line == line


def test_size_limit_is_inclusive(path):
    path.write_text("abc")
    assert read_text_file(path, max_bytes=3) == "abc"
    with pytest.raises(TextFileError, match="over 2 bytes"):
        read_text_file(path, max_bytes=2)
