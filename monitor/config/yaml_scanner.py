"""A ruamel.yaml scanner for the YAML 1.1 syntax that users' files are written in.

Even in its YAML 1.1 mode, ruamel.yaml rejects or tokenizes differently some text that PyYAML and
libyaml accept. Each override here covers one such case.
"""

import re
from typing import Any, override

from ruamel.yaml.error import StreamMark
from ruamel.yaml.reader import Reader
from ruamel.yaml.scanner import Scanner, ScannerError
from ruamel.yaml.tokens import ScalarToken, TagToken

_LINE_BREAKS = "\r\n\x85\u2028\u2029"
#: The reader appends NUL to mark the end of the text.
_SEPARATORS = f"\0 \t{_LINE_BREAKS}"
_FLOW_INDICATORS = r",\[\]{}"

_BLOCK_WORD_PATTERN = re.compile(f"(?:[^{_SEPARATORS}:]+|:(?![{_SEPARATORS}]))*+")
_FLOW_WORD_PATTERN = re.compile(
    f"(?:[^{_SEPARATORS}{_FLOW_INDICATORS}?:]+|:(?![{_SEPARATORS}{_FLOW_INDICATORS}]))*+"
)
_ANCHOR_PATTERN = re.compile(rf"[&*][0-9A-Za-z_-]++(?=[{_SEPARATORS}?:,\]}}%@`])")


class Yaml11Reader(Reader):
    """A reader that also counts U+0085, U+2028 and U+2029 as line breaks. It reads only a `str`."""

    @override
    def forward(self, length: int = 1) -> None:
        # Printable text has no line break, so it needs no loop over its characters.
        if self.buffer[self.pointer : self.pointer + length].isprintable():
            self.pointer += length
            self.index += length
            self.column += length
        else:
            self.forward_1_1(length)


class Yaml11Scanner(Scanner):
    """A scanner of YAML 1.1. Its input must be a `str`, which the reader buffers whole."""

    @override
    def scan_plain(self) -> ScalarToken:
        """Scan an unquoted scalar. In `{a:[1]}` and `{a:, b: 1}`, the colon ends the key."""
        reader = self.reader
        word_pattern = _FLOW_WORD_PATTERN if self.flow_level else _BLOCK_WORD_PATTERN
        min_indent = self.indent + 1
        start_mark = end_mark = reader.get_mark()
        chunks: list[str] = []
        whitespace: list[str] = []
        while reader.peek() != "#":
            word = self._match_text(word_pattern)
            if not word:
                break
            self.allow_simple_key = False
            chunks += [*whitespace, word]
            reader.forward(len(word))
            end_mark = reader.get_mark()
            whitespace = self.scan_plain_spaces(min_indent, start_mark)
            if not whitespace or (not self.flow_level and reader.column < min_indent):
                break
        return ScalarToken("".join(chunks), True, start_mark, end_mark)

    @override
    def scan_anchor(self, TokenClass: Any) -> Any:
        """Scan an anchor or alias. In `*name: value`, the colon is not part of the name."""
        text = self._match_text(_ANCHOR_PATTERN)
        if not text:
            return super().scan_anchor(TokenClass)
        start_mark = self.reader.get_mark()
        self.reader.forward(len(text))
        return TokenClass(text[1:], start_mark, self.reader.get_mark())

    @override
    def scan_block_scalar_indentation(self) -> tuple[list[str], int, StreamMark]:
        """Scan a block scalar's leading blank lines, which may have fewer spaces than its text."""
        reader = self.reader
        line_breaks = []
        max_indent = 0
        end_mark = reader.get_mark()
        while reader.peek() in f" {_LINE_BREAKS}":
            if reader.peek() == " ":
                reader.forward()
                max_indent = max(max_indent, reader.column)
            else:
                line_breaks.append(self.scan_line_break())
                end_mark = reader.get_mark()
        return line_breaks, max_indent, end_mark

    @override
    def scan_tag(self) -> TagToken:
        """Scan a tag. Its suffix may contain `%25`, and after `!!` also `!`."""
        reader = self.reader
        start_mark = reader.get_mark()
        if reader.prefix(2) == "!!":
            reader.forward(2)
            handle, suffix = "!!", self.scan_tag_uri("tag", start_mark)
            if reader.peek() not in _SEPARATORS:
                problem = f"expected ' ', but found {reader.peek()!r}"
                raise ScannerError("while scanning a tag", start_mark, problem, reader.get_mark())
        else:
            handle, suffix = super().scan_tag().value
        # The parser percent-decodes the suffix a second time.
        return TagToken((handle, suffix.replace("%", "%25")), start_mark, reader.get_mark())

    def _match_text(self, pattern: re.Pattern[str]) -> str:
        """Return the text that `pattern` matches at the reader's position, or ""."""
        match = pattern.match(self.reader.buffer, self.reader.pointer)
        return match[0] if match else ""
