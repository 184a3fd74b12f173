"""Rewrites a JSON Schema into one that a provider accepts.

Only the provider's copy is rewritten. Arguments are still checked against the original.
"""

import logging
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from toolbridge.core import schemas
from toolbridge.core.json import Json, to_text
from toolbridge.profiles.providers import Profile

log = logging.getLogger(__name__)

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "enum", "const", "not", "if", "then", "else")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]+")
_ANY_VALUE = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
_MAX_DEPTH = 32


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_pattern(value: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.compile(value))
    except (re.error, TypeError, OverflowError):
        return False


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _maps(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_valid, value.values()))


_CHECKS: dict[str, Callable[[Any], bool]] = {
    "title description format $comment contentEncoding contentMediaType $ref": lambda v: isinstance(v, str),
    "minimum maximum exclusiveMinimum exclusiveMaximum": lambda v: type(v) in (int, float),
    "multipleOf": lambda v: type(v) in (int, float) and v > 0,
    "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains": (
        lambda v: type(v) is int and v >= 0
    ),
    "uniqueItems deprecated readOnly writeOnly nullable": lambda v: isinstance(v, bool),
    "examples enum": lambda v: isinstance(v, list) and bool(v),
    "required": _is_names,
    "pattern": _is_pattern,
    "properties $defs definitions": lambda v: isinstance(v, dict),
    "patternProperties": lambda v: _maps(_is_schema)(v) and all(map(_is_pattern, v)),
    "dependentSchemas": _maps(_is_schema),
    "allOf anyOf oneOf": lambda v: isinstance(v, list) and bool(v) and all(map(_is_schema, v)),
    "items additionalProperties contains contentSchema if then else not propertyNames": _is_schema,
    "unevaluatedItems unevaluatedProperties": _is_schema,
    # These mean different things in different drafts, or mean nothing once references are inlined.
    "$id id $schema $anchor $dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef $vocabulary "
    "prefixItems additionalItems dependencies dependentRequired": lambda v: False,
}
_IS_VALID = {keyword: check for keywords, check in _CHECKS.items() for keyword in keywords.split()}


def fit_schema(schema: Json, profile: Profile) -> tuple[Json, str]:
    """A schema that `profile` accepts, and a sentence for the tool's description on what it no longer says."""
    try:
        if not (profile.references and _has_plain_references(schema)):
            schema = schemas.inline_references(schema)
        root, rule = _as_one_object(schema)
        return _fit(root, profile, 0), rule
    except RecursionError:
        log.warning("a tool's schema is nested too deep, so the model is not shown its parameters")
        return {"type": "object", "properties": {}}, ""


def _has_plain_references(schema: Json) -> bool:
    if any(keyword in schema for keyword in ("$ref", *_COMBINATORS)):
        return False
    return all(
        _DEFINITION.fullmatch(ref) and schemas.resolve(schema, ref) for ref in schemas.references(schema)
    )


def _as_one_object(schema: Json) -> tuple[Json, str]:
    """No provider takes a choice of schemas at the root, so their properties are pooled."""
    root = {keyword: value for keyword, value in schema.items() if keyword not in _REFUSED_AT_ROOT}
    properties = dict(own) if isinstance(own := root.get("properties"), dict) else {}
    required, rules = _required(root), []
    for keyword in _COMBINATORS:
        listed = schema.get(keyword)
        parts = [_as_one_object(p) for p in listed if isinstance(p, dict)] if isinstance(listed, list) else []
        branches = [branch for branch, _ in parts]
        for name in dict.fromkeys(name for branch in branches for name in branch["properties"]):
            forms = _distinct(
                branch["properties"][name] for branch in branches if name in branch["properties"]
            )
            pooled = forms[0] if len(forms) == 1 else {"allOf" if keyword == "allOf" else "anyOf": forms}
            properties.setdefault(name, pooled)
        needs = [_required(branch) for branch in branches]
        shared = all if keyword != "allOf" else any
        required += [name for names in needs for name in names if shared(name in other for other in needs)]
        rules += [rule for _, rule in parts if rule]
        if keyword != "allOf" and all(needs) and len(options := _distinct(map(" and ".join, needs))) > 1:
            rules.append(
                f"Give {'exactly' if keyword == 'oneOf' else 'at least'} one of: {'; or '.join(options)}."
            )
    return root | {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    ), " ".join(rules)


def _fit(schema: Json, profile: Profile, depth: int) -> Json:
    if depth > _MAX_DEPTH:
        return {}
    node = _mended(schema)
    if profile.schema_keywords is not None or profile.drop_keywords:
        node = _within_keywords(node, profile)
    if profile.property_name:
        node = _without_refused_names(node, profile.property_name)
    if profile.single_types:
        node = _with_single_type(node)
    if "required" in node:
        # A provider that takes only part of JSON Schema reads `required` as a list of the properties beside it.
        is_whole = profile.schema_keywords is None
        node["required"] = [
            name for name in _required(node) if is_whole or name in node.get("properties", ())
        ]
    node = schemas.map_children(node, lambda child: _fit(child, profile, depth + 1))
    kinds = node.get("type", ())
    if ("items" in node or "array" in kinds) and not node.get("items"):
        node["items"] = _ANY_VALUE if profile.single_types else {}
    return node


def _mended(schema: Json) -> Json:
    """One level of a schema, valid in both draft 7 and 2020-12."""
    node = {key: value for key, value in schema.items() if key not in _IS_VALID or _IS_VALID[key](value)}
    positions = schema.get("prefixItems", schema.get("items"))
    if isinstance(positions, list) and (forms := _distinct(p for p in positions if isinstance(p, dict))):
        node["items"] = forms[0] if len(forms) == 1 else {"anyOf": forms}
    if isinstance(node.get("items"), bool):
        del node["items"]
    for keyword in ("properties", "$defs", "definitions"):
        if keyword in node:
            children = ((name, child) for name, child in node[keyword].items() if child is not False)
            node[keyword] = {name: child if isinstance(child, dict) else {} for name, child in children}
    if "enum" in node:
        node["enum"] = _distinct(node["enum"])
    if "type" in node:
        written = node["type"] if isinstance(node["type"], list) else [node["type"]]
        kinds = [kind for kind in _distinct(str(kind).lower() for kind in written) if kind in _TYPES]
        node["type"] = kinds[0] if len(kinds) == 1 else kinds
        if not kinds:
            del node["type"]
    return node


def _within_keywords(node: Json, profile: Profile) -> Json:
    def is_kept(keyword: str) -> bool:
        return keyword not in profile.drop_keywords and keyword in (profile.schema_keywords or (keyword,))

    if "allOf" in node and not is_kept("allOf"):
        own = {keyword: value for keyword, value in node.items() if keyword != "allOf"}
        for part in [_mended(part) for part in node["allOf"] if isinstance(part, dict)]:
            properties = part.get("properties", {}) | own.get("properties", {})
            required = _required(part) + _required(own)
            own = part | own | ({"properties": properties, "required": required} if properties else {})
        return _within_keywords(own, profile)
    if "const" in node and not is_kept("const"):
        node["enum"] = [node["const"]]
    if "oneOf" in node and not is_kept("oneOf"):
        node.setdefault("anyOf", node["oneOf"])
    return {keyword: value for keyword, value in node.items() if is_kept(keyword)}


def _without_refused_names(node: Json, pattern: str) -> Json:
    """A property whose name is refused is described in words. The model can still write it."""
    properties = node.get("properties", {})
    refused = {name: child for name, child in properties.items() if not re.fullmatch(pattern, name)}
    if not refused:
        return node
    needed = [name for name in _required(node) if name in refused]
    node = node | {"properties": {name: child for name, child in properties.items() if name not in refused}}
    node.pop("additionalProperties", None)
    if needed:
        node["required"] = [name for name in _required(node) if name not in refused]
    return with_note(
        node, f"More properties: {to_text(refused)}." + (f" Required: {to_text(needed)}." if needed else "")
    )


def _with_single_type(node: Json) -> Json:
    if not all(isinstance(value, str) for value in node.get("enum", ())):
        values = node.pop("enum")
        node = with_note(node, f"One of {to_text(values)}.")
    elif "enum" in node:
        node.setdefault("type", "string")
    if not isinstance(node.get("type"), list):
        return node
    listed = node.pop("type")
    kinds = [kind for kind in listed if kind != "null"]
    if kinds != listed:
        node["nullable"] = True
    if len(kinds) == 1:
        return node | {"type": kinds[0]}
    owners = {"items": "array", "properties": "object", "required": "object", "enum": "string"}
    options = [
        {"type": kind} | {k: node[k] for k in owners if owners[k] == kind and k in node} for kind in kinds
    ]
    return {keyword: value for keyword, value in node.items() if keyword not in owners} | {"anyOf": options}


def _required(node: Json) -> list[str]:
    return list(dict.fromkeys(node["required"])) if _is_names(node.get("required")) else []


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({to_text(value): value for value in values}.values())


def with_note(node: Json, note: str) -> Json:
    return node | {"description": f"{node.get('description', '')} {note}".strip()}
