"""YAML 1.2, which OpenAPI asks for. PyYAML's own rules are 1.1's, under which `NO` is false and `12:30` a number."""

import json
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, ClassVar

import yaml
from yaml.composer import Composer, ComposerError
from yaml.constructor import SafeConstructor
from yaml.parser import ParserError
from yaml.scanner import ScannerError

_TAG = "tag:yaml.org,2002:"
_DIGITS = "-+0123456789."
# For each type: its plain scalars, and the characters that they can start with. All else is text.
_PLAIN = {
    "null": (r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    "bool": (r"true|True|TRUE|false|False|FALSE", "tTfF"),
    "int": (r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+", _DIGITS),
    "float": (r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", _DIGITS),
    "merge": (r"<<", "<"),
}
# Text in 1.2. Version 1.1 takes U+0085, U+2028 and U+2029 for line breaks, and refuses the others even in quotes.
_MISREAD = [*map(chr, range(0x7F, 0xA0)), "\u2028", "\u2029", "\ufffe", "\uffff"]
_PRIVATE_USE = range(0x100000, 0x10FFFE)
_END_OF_ANCHOR = "\0 \t\r\n,[]{}"


class _Constructor(SafeConstructor):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Keys are text, as in JSON, so `200:` is "200"."""
        self.flatten_mapping(node)
        nodes = {str(key.value): value for key, value in node.value}
        if "enum" in nodes and "type" in nodes and nodes["type"].value == "string":
            _keep_spellings(nodes["enum"])
        return {key: self.construct_object(value, deep) for key, value in nodes.items()}


def _construct_int(_: Any, node: yaml.ScalarNode) -> int:
    return int(node.value, 0 if node.value[1:2] in ("o", "x") else 10)


def _keep_spellings(enum: yaml.Node) -> None:
    """Read as numbers, the unquoted `01` and `1.10` of a text enum would become other values."""
    for item in enum.value if isinstance(enum, yaml.SequenceNode) else ():
        if isinstance(item, yaml.ScalarNode) and item.tag != f"{_TAG}null":
            item.tag = f"{_TAG}str"


class _Composer(Composer):
    """Unlike libyaml's, it can be adapted."""

    def __init__(self, originals: dict[int, str]) -> None:
        Composer.__init__(self)
        self._originals = originals

    def compose_node(self: Any, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        # An anchor's name may be used again, and an alias means the latest.
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(self.peek_event().anchor, None)
        node = Composer.compose_node(self, parent, index)
        if self._originals and isinstance(node, yaml.ScalarNode):
            node.value = node.value.translate(self._originals)
        return node


class _FastLoader(yaml.CSafeLoader, _Constructor):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class _MixedLoader(_Composer, _FastLoader):
    def __init__(self, data: bytes, originals: dict[int, str]) -> None:
        _FastLoader.__init__(self, data)
        _Composer.__init__(self, originals)


class _PythonLoader(_Composer, yaml.SafeLoader, _Constructor):
    yaml_implicit_resolvers = _FastLoader.yaml_implicit_resolvers

    def __init__(self, data: bytes, originals: dict[int, str]) -> None:
        yaml.SafeLoader.__init__(self, data)
        _Composer.__init__(self, originals)

    def scan_anchor(self, token_class: type[yaml.AnchorToken | yaml.AliasToken]) -> yaml.Token:
        """PyYAML's own takes only ASCII letters, digits, `-` and `_`."""
        start, length = self.get_mark(), 1
        while self.peek(length) not in _END_OF_ANCHOR:
            length += 1
        # As in `*name: value`, which libyaml reads too.
        written = self.prefix(length).removesuffix(":")
        self.forward(len(written))
        return token_class(written[1:], start, self.get_mark())


for _kind, (_pattern, _first) in _PLAIN.items():
    _FastLoader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_first))
for _loader in (_FastLoader, _PythonLoader):
    _loader.add_constructor(f"{_TAG}int", _construct_int)
    # Where it is no key, `<<` is text.
    _loader.add_constructor(f"{_TAG}merge", lambda _, node: str(node.value))
    # Another program's tag, such as CloudFormation's `!Sub`, costs only its own value.
    _loader.add_multi_constructor("!", lambda *_: None)


def load(data: bytes) -> Any:
    """Raises `ValueError`."""
    data, originals = _with_stand_ins(data)
    try:
        # Each loader is slower than the one before. libyaml's parser refuses a block of text that starts with a
        # tab, an emoji written as two escapes, and most punctuation in an anchor.
        with suppress(ScannerError, ParserError):
            if not originals:
                with suppress(ComposerError):
                    return _FastLoader(data).get_single_data()
            return _MixedLoader(data, originals).get_single_data()
        return _PythonLoader(data, originals).get_single_data()
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from None


def _with_stand_ins(data: bytes) -> tuple[bytes, dict[int, str]]:
    """UTF-8 in which unused characters stand for those that PyYAML misreads, and the table that undoes this."""
    # YAML 1.2 tells its encodings apart as JSON does.
    text = data.decode(json.detect_encoding(data))
    if not (misread := [each for each in _MISREAD if each in text]):
        return text.encode(), {}
    used = {*map(ord, set(text)), *(int(code, 16) for code in re.findall(r"\\U([0-9a-fA-F]{8})", text))}
    originals = dict(zip((code for code in _PRIVATE_USE if code not in used), misread, strict=False))
    for code, character in originals.items():
        text = text.replace(character, chr(code))
    return text.encode(), originals
