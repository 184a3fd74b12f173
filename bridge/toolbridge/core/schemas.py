"""Rewrites of a tool's input schema for the model's copy. Arguments are checked against the original."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolbridge.core.json import Json

_DEFINITIONS = ("$defs", "definitions")
# Keywords whose value is a schema or a list of schemas, and those whose value maps names to schemas.
# Knowing them keeps a property named "$schema", or a default that looks like a schema, from being rewritten.
_HOLDS_SCHEMAS = frozenset(
    """
    additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf prefixItems
    propertyNames then unevaluatedItems unevaluatedProperties
    """.split()
)
_MAPS_SCHEMAS = frozenset(
    ("properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS)
)

# References can double a schema at every level, so only this many are expanded.
_MAX_EXPANSIONS = 200
_MAX_DEPTH = 16


def map_children(schema: Json, rewrite: Callable[[Json], Json]) -> Json:
    """A copy of `schema` with each of its direct subschemas rewritten."""

    def each(value: Any) -> Any:
        if isinstance(value, list):
            return [each(item) for item in value]
        return rewrite(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = each(value)
        elif keyword in _MAPS_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: each(child) for name, child in value.items()}
    return copy


def resolve(root: Json, reference: object) -> Json | None:
    """What a `$ref` within `root` points at. Remote references are never fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node: Any = root
    for step in _steps(reference):
        try:
            node = node[int(step)] if isinstance(node, list) else node[step]
        except (LookupError, TypeError, ValueError):
            return None
    return node if isinstance(node, dict) else None


def trim(schema: Json) -> Json:
    """`schema` as an object schema, without `$schema` or the definitions that nothing refers to."""
    trimmed = _without_dialect(_with_own_root(schema))
    body = {keyword: value for keyword, value in trimmed.items() if keyword not in _DEFINITIONS}
    used: set[tuple[str, ...]] = set()
    waiting = list(references(body))
    while waiting:
        reference = waiting.pop()
        if not reference.startswith("#/") and reference != "#":
            # An anchor or an `$id` may name any definition.
            return _as_object(trimmed)
        place = tuple(_steps(reference)[:2])
        if len(place) == 2 and place[0] in _DEFINITIONS and place not in used:
            used.add(place)
            waiting.extend(references(resolve(trimmed, "/".join(reference.split("/")[:3])) or {}))
    for keyword in _DEFINITIONS:
        definitions = trimmed.get(keyword)
        if isinstance(definitions, dict):
            kept = {name: value for name, value in definitions.items() if (keyword, name) in used}
            if kept:
                body[keyword] = kept
    return _as_object(body)


def inline_references(schema: Json) -> Json:
    """`schema` with every `$ref` expanded. One that is recursive, remote or broken accepts anything."""
    expansions = 0

    def expand(node: Json, trail: tuple[object, ...]) -> Json:
        nonlocal expansions
        own = {key: value for key, value in node.items() if key != "$ref" and key not in _DEFINITIONS}
        own = map_children(own, lambda child: expand(child, trail))
        reference = node.get("$ref")
        target = resolve(schema, reference)
        if target is None:
            return own
        if reference in trail or expansions >= _MAX_EXPANSIONS or len(trail) > _MAX_DEPTH:
            return {key: target[key] for key in ("type", "description") if key in target} | own
        expansions += 1
        return _laid_over(own, expand(target, (*trail, reference)))

    return expand(schema, ("#",))


def _with_own_root(schema: Json) -> Json:
    """Pydantic's schema of a recursive model is only a `$ref`, but providers look for properties at the root."""
    root = schema
    for _ in range(_MAX_DEPTH):
        if (target := resolve(schema, root.get("$ref"))) is None:
            break
        root = _laid_over(root, target)
    return root


def _laid_over(node: Json, target: Json) -> Json:
    """`node` with the `target` of its `$ref` in place of it. Both count, so their properties add up."""
    merged = target | {keyword: value for keyword, value in node.items() if keyword != "$ref"}
    match target.get("properties"), node.get("properties"):
        case dict(theirs), dict(own):
            merged["properties"] = theirs | own
    match target.get("required"), node.get("required"):
        case list(their_names), list(names):
            merged["required"] = [*their_names, *(name for name in names if name not in their_names)]
    return merged


def _steps(reference: str) -> list[str]:
    return [unquote(step).replace("~1", "/").replace("~0", "~") for step in reference.split("/")[1:]]


def _without_dialect(schema: Json) -> Json:
    return map_children({key: value for key, value in schema.items() if key != "$schema"}, _without_dialect)


def references(schema: Json) -> Iterator[str]:
    waiting = [schema]

    def queue(child: Json) -> Json:
        waiting.append(child)
        return child

    while waiting:
        node = waiting.pop()
        map_children(node, queue)
        yield from (node[key] for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str))


def _as_object(schema: Json) -> Json:
    # Providers refuse a root that is not an object, and some an object with no `properties`.
    properties = schema.get("properties")
    return schema | {"type": "object", "properties": properties if isinstance(properties, dict) else {}}
