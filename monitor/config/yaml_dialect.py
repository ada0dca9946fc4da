"""The YAML dialect of judge files and suites, as a configuration of ruamel.yaml.

The dialect is YAML 1.1 as PyYAML reads it, except that keys and ambiguous scalars (`no`, `007`,
`12:30`, dates) are strings. A `%YAML` directive has no effect. Loaded values are hashed into judge
versions, so a change to the dialect can restart users' baselines.
"""

import io
import re
import sys
import warnings
from collections.abc import Hashable
from functools import cached_property
from typing import Any, override

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MantissaNoDotYAML1_1Warning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.parser import Parser
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from monitor.config.yaml_scanner import Yaml11Reader, Yaml11Scanner

_TAG_PREFIX = "tag:yaml.org,2002:"
STRING_TAG = f"{_TAG_PREFIX}str"
MERGE_TAG = f"{_TAG_PREFIX}merge"

#: The unquoted scalars that are not strings, with a group for each tag. Unlike in ruamel.yaml's
#: patterns, an exponent requires a decimal point and a sign, so an id such as `12e3` is a string.
_TYPED_SCALAR_PATTERN = re.compile(
    r"""(?:
      (?P<null> ~ | null | Null | NULL | \Z )
    | (?P<bool> true | True | TRUE | false | False | FALSE )
    | (?P<int> [-+]? (?: 0 | [1-9][0-9_]* ) | [-+]0 (?: b[01_]+ | [0-7_]+ | x[0-9a-fA-F_]+ ) )
    | (?P<float>
          (?: [-+]?[0-9][0-9_]*\.[0-9_]* | \.[0-9][0-9_]* ) (?: [eE][-+][0-9]+ )?
        | [-+]?[0-9][0-9_]* (?: :[0-5]?[0-9] )+ \.[0-9_]*
        | [-+]?\. (?: inf | Inf | INF )
        | \. (?: nan | NaN | NAN ) )
    | (?P<merge> << )
    )$""",
    re.VERBOSE,
)
_TAGS_BY_GROUP = frozendict(
    {name: Tag(suffix=_TAG_PREFIX + name) for name in _TYPED_SCALAR_PATTERN.groupindex}
)


class _Yaml11Resolver(VersionedResolver):
    """The standard YAML 1.1 resolver, whatever version the document declares."""

    processing_version = (1, 1)


class _DialectResolver(_Yaml11Resolver):
    @override
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is not ScalarNode:
            return super().resolve(kind, value, implicit)
        is_unquoted = implicit[0]
        match = _TYPED_SCALAR_PATTERN.match(value) if is_unquoted else None
        if match is None or match.lastgroup is None:
            return self.DEFAULT_SCALAR_TAG
        return _TAGS_BY_GROUP[match.lastgroup]


class _DialectConstructor(SafeConstructor):
    @override
    def flatten_mapping(self, node: Any) -> None:
        """Replace the `<<` key of `node` with the merged entries. Of several, the last applies."""
        merge_values = {key.value: value for key, value in node.value if key.tag == MERGE_TAG}
        if not merge_values:
            return
        node.value = [(key, value) for key, value in node.value if key.tag != MERGE_TAG]
        # Keyed by node, so that an entry inherited through several mappings is merged once.
        merged_entries: dict[Node, Node] = {}
        for merge_value in merge_values.values():
            sources = merge_value.value if isinstance(merge_value, SequenceNode) else [merge_value]
            for source in reversed(sources):
                if not isinstance(source, MappingNode):
                    problem = f"expected a mapping to merge, but found a {source.id}"
                    raise ConstructorError(None, None, problem, source.start_mark)
                self.flatten_mapping(source)
                for key, value in source.value:
                    merged_entries.setdefault(key, value)
        node.value = [*merged_entries.items(), *node.value]

    @override
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Construct a dict in which the last of several equal keys wins."""
        if isinstance(node, MappingNode):
            self.flatten_mapping(node)
        entries = self.construct_pairs(node, deep=deep)
        if not all(isinstance(key, Hashable) for key, _ in entries):
            raise ConstructorError(None, None, "found a list or mapping as a key", node.start_mark)
        return dict(entries)


_DialectConstructor.add_constructor(f"{_TAG_PREFIX}omap", SafeConstructor.construct_yaml_pairs)


# These two cache the components that ruamel.yaml looks up, through slow properties, for each token.
class _CachingParser(Parser):
    @cached_property
    @override
    def scanner(self) -> Any:
        return self.loader.scanner


class _CachingComposer(Composer):
    @cached_property
    @override
    def parser(self) -> Any:
        return self.loader.parser

    @cached_property
    @override
    def resolver(self) -> Any:
        return self.loader.resolver


class _DialectLoader(YAML):
    #: Replaces a property whose setter rejects any `%YAML` version but 1.1 and 1.2.
    version: Any = None

    def __init__(self) -> None:
        super().__init__(typ="safe", pure=True)
        self.Reader = Yaml11Reader
        self.Scanner = Yaml11Scanner
        self.Parser = _CachingParser
        self.Composer = _CachingComposer
        self.Resolver = _DialectResolver
        self.Constructor = _DialectConstructor
        self.top_level_block_style_scalar_no_indent_error_1_1 = True


def compose_nodes(text: str, max_depth: int) -> Node | None:
    """Parse `text` into a node graph, or return None if it has no document.

    Raises `MaxDepthExceededError` for a node more than `max_depth` levels below the root, and
    another `YAMLError` for invalid syntax.
    """
    loader = _DialectLoader()
    loader.max_depth = max_depth + 1
    loader.composer.warn_double_anchors = False
    root: Node | None = loader.compose(text)
    return root


def construct_value(root: Node) -> Any:
    """Convert a node graph to Python values, and expand its `<<` keys in place."""
    # The warning is for `!!float 1e-05`, which is how a JSON number is passed to the loader.
    with warnings.catch_warnings(action="ignore", category=MantissaNoDotYAML1_1Warning):
        return _DialectLoader().constructor.construct_document(root)


def is_ambiguous_scalar(node: Node) -> bool:
    """Return True if `node` must load as a string despite its tag, as `!!int 007` does.

    A model field of another type converts the string.
    """
    text = node.value.lower()
    match str(node.tag).removeprefix(_TAG_PREFIX):
        case "timestamp" | "value":
            return True
        case "bool":
            return text not in ("true", "false")
        case "int":
            return ":" in text or (text.startswith("0") and text != "0")
        case _:
            return False


class _DialectRepresenter(SafeRepresenter):
    @override
    def ignore_aliases(self, data: Any) -> bool:
        """Write no anchors, which could collide with those of the file being edited."""
        return True

    @override
    def represent_str(self, data: Any) -> ScalarNode:
        # The emitter uses a requested style even for text that the style cannot represent.
        style = None
        if not data.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in data:
            is_indentation_ambiguous = data[0].isspace()
            has_trailing_whitespace = " \n" in data or data.endswith((" ", "\n\n"))
            style = '"' if is_indentation_ambiguous or has_trailing_whitespace else "|"
        return self.represent_scalar(STRING_TAG, data, style)

    @override
    def represent_float(self, data: Any) -> ScalarNode:
        node = super().represent_float(data)
        if "." not in node.value:
            # Without a decimal point, `1e-05` would load as a string.
            node.value = node.value.replace("e", ".0e")
        return node


_DialectRepresenter.add_representer(str, _DialectRepresenter.represent_str)
_DialectRepresenter.add_representer(float, _DialectRepresenter.represent_float)


def dump_yaml(data: object) -> str:
    """Serialize JSON-like `data` as block-style YAML that loads to the same values."""
    dumper = YAML(typ="safe", pure=True)
    dumper.Resolver = _Yaml11Resolver
    dumper.Representer = _DialectRepresenter
    dumper.default_flow_style = False
    dumper.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    # No wrapping: the emitter can add or drop a space where it wraps a line.
    dumper.width = sys.maxsize
    dumper.indent(mapping=2, sequence=4, offset=2)
    output = io.StringIO()
    dumper.dump(data, output)
    if isinstance(data, list):
        # The dash offset also indents a top-level list.
        return re.sub("(?m)^  ", "", output.getvalue())
    return output.getvalue()
