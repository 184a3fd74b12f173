"""YAML 1.2, which OpenAPI asks for. PyYAML's own rules are 1.1's, under which `NO` is false and `12:30` a number."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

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


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Keys are text, as in JSON, so `200:` is "200"."""
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}

    def construct_int(self, node: yaml.ScalarNode) -> int:
        return int(node.value, 0 if node.value[1:2] in ("o", "x") else 10)


for _kind, (_pattern, _first) in _PLAIN.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_first))
_Loader.add_constructor(f"{_TAG}int", _Loader.construct_int)
# Where it is no key, `<<` is text.
_Loader.add_constructor(f"{_TAG}merge", lambda _, node: str(node.value))
# Another program's tag, such as CloudFormation's `!Sub`, costs only its own value.
_Loader.add_multi_constructor("!", lambda *_: None)


def load(data: bytes) -> Any:
    """Raises `ValueError`."""
    try:
        return yaml.load(data, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from None
