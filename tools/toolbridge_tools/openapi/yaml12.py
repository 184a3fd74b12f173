"""YAML 1.2, which OpenAPI asks for. PyYAML's own rules are 1.1's, under which `NO` is false and `12:30` a number."""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, ClassVar

import yaml
from yaml.constructor import SafeConstructor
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


class _FastLoader(yaml.CSafeLoader, _Constructor):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class _PythonLoader(yaml.SafeLoader, _Constructor):
    yaml_implicit_resolvers = _FastLoader.yaml_implicit_resolvers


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
    try:
        # libyaml refuses a block of text that starts with a tab, and an emoji written as two escapes.
        with suppress(ScannerError):
            return yaml.load(data, _FastLoader)
        return yaml.load(data, _PythonLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from None
