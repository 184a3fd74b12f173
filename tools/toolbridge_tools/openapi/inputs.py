"""The arguments of an operation's tool: their names, their schema, and which part of the request each one is."""

from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from toolbridge_tools import ToolError
from toolbridge_tools.openapi.client import READING_METHODS, Credentials
from toolbridge_tools.openapi.description import Json, object_at
from toolbridge_tools.openapi.encoding import NO_BODY
from toolbridge_tools.openapi.media_types import JSON, MULTIPART, OCTETS, bare, is_merge_patch
from toolbridge_tools.openapi.operations import Body, Operation, Parameter
from toolbridge_tools.openapi.schemas import Detail, Schemas, SchemaWriter, TooLarge, as_patch, removable
from toolbridge_tools.openapi.uploads import (
    FILE_HINT,
    MAYBE_FILE_HINT,
    Takes,
    field_schema,
    field_takes,
    with_files,
)

if TYPE_CHECKING:
    import jsonschema_rs

# About 4,000 tokens, with the tool's description.
_MAX_SCHEMA_BYTES = 14_500
# A schema gets the first of these with which it fits.
_DETAILS = (
    Detail(depth=6, prose=400, choices=100),
    Detail(depth=3, prose=200, choices=60),
    Detail(depth=2, prose=160, choices=40),
    Detail(depth=1, prose=120, choices=30),
    Detail(depth=0, prose=100, choices=20),
    Detail(depth=0, prose=0, choices=10),
)
# The specification has the first three ignored. The others would let an argument steer the connection.
_NOT_ARGUMENTS = (
    "accept",
    "content-type",
    "authorization",
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
)
_OBJECT_TYPES = ("object", ["object"], ["object", "null"], ["null", "object"])
# A body with one of these has properties that are not under `properties`.
_OPENING_KEYWORDS = (
    "discriminator",
    "patternProperties",
    "dependentSchemas",
    "then",
    "else",
    "oneOf",
    "anyOf",
)


class Inputs:
    """Parameters are arguments under their own names. So are an object body's properties, unless a name clashes."""

    def __init__(self, operation: Operation, schemas: Schemas, credentials: Credentials) -> None:
        self.note = ""
        """What the schema cannot say, for the tool's description."""
        self._schemas = schemas
        self._parameters: dict[str, Parameter] = {}
        self._nodes: dict[str, tuple[Any, str]] = {}
        """Each argument's schema as the description has it, and its description."""
        self._required: list[str] = []
        self._needed_in_body: list[str] = []
        """The arguments that a body must have if one is sent at all."""
        self._sends_empty_body = False
        self._body = body = operation.body
        self._whole_body: str | None = None
        """The argument that holds the body, if its properties are not arguments."""
        self._other_nodes: list[Any] = []
        """The schemas of the properties that the body takes without naming them."""
        self._is_patch = bool(body and is_merge_patch(body.media_type))
        self._takes: dict[str, Takes] = {}
        """Which fields of a form are files."""
        self._others_take = Takes.TEXT
        """The same for the fields that the form does not name."""
        self._is_open = False
        """The body takes properties that it does not name."""
        for parameter in sorted(operation.parameters, key=lambda each: each.place != "path"):
            is_ignored = parameter.place == "header" and parameter.name.lower() in _NOT_ARGUMENTS
            if not is_ignored and not credentials.supply(parameter.place, parameter.name):
                name = self._add(
                    parameter.name, parameter.place, parameter.schema, parameter.about, parameter.required
                )
                self._parameters[name] = parameter
        if body:
            self._add_body(body, is_read=operation.method in READING_METHODS)
        self.schema = self._fitted_schema()

    def sort(self, arguments: Json) -> tuple[dict[Parameter, Any], Any]:
        """The value of each parameter, and the body or `NO_BODY`. Raises `ToolError`."""
        given = self._schemas.with_integers(self._checked(arguments), [self._as_described])
        values = {parameter: given.pop(name) for name, parameter in self._parameters.items() if name in given}
        if self._body is None:
            return values, NO_BODY
        body = given.get(self._whole_body, NO_BODY) if self._whole_body else given
        if not self._whole_body and not given and not self._sends_empty_body:
            body = NO_BODY
        if isinstance(body, dict):
            body = {
                name: with_files(value, name, self._takes.get(name, self._others_take))
                for name, value in body.items()
            }
        return values, body

    def _add(self, name: str, place: str, node: Any, about: str, required: bool) -> str:
        while name in self._nodes:
            name = f"{name}_{place}"
        self._nodes[name] = node, about
        if required:
            self._required.append(name)
        return name

    def _add_body(self, body: Body, *, is_read: bool) -> None:
        if body.kind == OCTETS:
            about = f"The request body, in {bare(body.media_type)}. {FILE_HINT} {body.about}"
            self._whole_body = self._add("body", "content", body.schema, about, bool(body.required))
            return
        variants = self._schemas.variants(body.schema)
        fields = [self._schemas.fields(each) for each in variants]
        properties = _union([properties for properties, _ in fields])
        required = [name for name in fields[0][1] if all(name in names for _, names in fields)]
        properties |= {name: {} for name in required if name not in properties}
        # By the specification a body is optional by default, but most authors who say nothing expect one.
        # Frameworks describe an optional one as nullable.
        is_implied = body.required is None and not is_read and not self._schemas.admits_null(body.schema)
        is_asked_for = bool(body.required or (is_implied and required))
        self._other_nodes = [node for each in variants for node in _other_properties(each)]
        if self._is_patch:
            self.note += " A null removes a field; leave out those that are to stay."
        files = self._find_files(body, properties)
        properties |= files
        is_object = all(each.get("type", "object") in _OBJECT_TYPES for each in variants)
        is_closed = all(each.get("additionalProperties") is False for each in variants)
        if not (is_object and (properties or is_closed)) or not self._nodes.keys().isdisjoint(properties):
            node = (
                {"type": "object", "properties": properties, "required": required} if files else body.schema
            )
            self._whole_body = self._add("body", "content", node, body.about, is_asked_for)
            return
        for name, node in properties.items():
            self._add(name, "body", node, "", is_asked_for and name in required)
        self._needed_in_body = required
        self._is_open = any(
            each.get("additionalProperties", each.get("unevaluatedProperties", False)) is not False
            or not each.keys().isdisjoint(_OPENING_KEYWORDS)
            for each in variants
        )
        needs = dict.fromkeys(", ".join(names) for _, names in fields)
        self._sends_empty_body = body.required or (is_implied and body.kind == JSON and not all(needs))
        if all(needs) and (len(needs) > 1 or not is_asked_for):
            self.note += f" The body needs: {'; or '.join(needs)}"[:400] + "."

    def _find_files(self, body: Body, properties: Json) -> Json:
        """Notes which fields take files, and gives new schemas for those."""
        form = body.for_files or body
        if form.kind == JSON:
            return {}
        for name, node in properties.items():
            takes = field_takes(self._schemas, node, form.part_types.get(name, ""))
            # Outside multipart, only what is declared as a file is one.
            if body.kind == MULTIPART or takes is Takes.FILE:
                self._takes[name] = takes
        if body.kind == MULTIPART:
            if self._other_nodes or not properties:
                self._others_take = field_takes(self._schemas, {"anyOf": self._other_nodes or [{}]})
            if self._others_take in (Takes.FILE, Takes.EITHER):
                self.note = MAYBE_FILE_HINT
        return {
            name: field_schema(self._schemas, node, self._takes[name])
            for name, node in properties.items()
            if self._takes.get(name) in (Takes.FILE, Takes.EITHER)
        }

    def _fitted_schema(self) -> Json:
        for detail in _DETAILS:
            with suppress(TooLarge):
                writer = SchemaWriter(self._schemas, detail)
                properties = {name: writer.write(*node) for name, node in self._nodes.items()}
                if self._is_patch:
                    patched = as_patch if self._whole_body else removable
                    properties |= {
                        name: patched(properties[name]) for name in properties.keys() - self._parameters
                    }
                if len(to_json([properties, self._required])) <= _MAX_SCHEMA_BYTES:
                    break
        else:
            properties = self._first_that_fit(properties)
        required = [name for name in self._required if name in properties]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def _first_that_fit(self, properties: Json) -> Json:
        """The others can still be given, by a model that knows their names."""
        kept, room, required = {}, _MAX_SCHEMA_BYTES, set(self._required)
        for name in dict.fromkeys([*self._required, *properties]):
            size = len(to_json({name: properties[name]})) + len(to_json([name])) * (name in required)
            if size <= room:
                kept[name], room = properties[name], room - size
        self.note += f" {len(properties) - len(kept)} more arguments are not shown."
        return kept

    def _checked(self, arguments: Json) -> Json:
        if (
            self._body
            and not self._whole_body
            and "body" not in self._nodes
            and isinstance(arguments.get("body"), dict)
        ):
            # A model that knows the API may wrap the body all the same.
            arguments = arguments["body"] | {
                name: value for name, value in arguments.items() if name != "body"
            }
        # Ignoring a misspelt filter would answer a different question than the one asked.
        if not self._is_open and (unknown := [name for name in arguments if name not in self._nodes]):
            known = ", ".join(islice(self._nodes, 100)) or "none"
            raise ToolError(f"Unknown argument {unknown[0]!r}. The arguments are: {known}.")
        # Models send null for what they mean to leave out. Only in a body that admits it does it clear a field.
        given = {
            name: value for name, value in arguments.items() if value is not None or self._takes_null(name)
        }
        has_body = (self._body and self._body.required) or given.keys() - self._parameters.keys()
        needed = (
            self._required + self._needed_in_body
            if has_body
            else filter(self._parameters.get, self._required)
        )
        if missing := [name for name in needed if name not in given]:
            raise ToolError(f"The argument {missing[0]!r} is required.")
        errors = islice(self._validator.iter_errors(given), 5) if self._validator else ()
        if problems := [
            f"{'.'.join(map(str, each.instance_path))}: {each.message[-300:]}" for each in errors
        ]:
            raise ToolError(f"Invalid arguments. {'; '.join(problems)}.")
        return given

    def _takes_null(self, name: str) -> bool:
        return name not in self._parameters and (
            not self._validator or self._validator.is_valid({name: None})
        )

    @cached_property
    def _as_described(self) -> Json:
        """The schema of the arguments with nothing cut."""
        nodes = {name: node for name, (node, _) in self._nodes.items()}
        return {"properties": nodes, "additionalProperties": {"anyOf": self._other_nodes}}

    @cached_property
    def _validator(self) -> "jsonschema_rs.Validator | None":
        """For the values alone: `_checked` sees to it that none is missing."""
        import jsonschema_rs

        # It may refuse a pattern that Python took. The API then judges.
        with suppress(ValueError):
            return jsonschema_rs.validator_for(self.schema | {"required": []}, validate_formats=False)
        return None


def _union(variants: list[Json]) -> Json:
    """The properties of all the variants. One that they define differently takes any of those forms."""
    forms: dict[str, dict[int, Any]] = {}
    for properties in variants:
        for name, node in properties.items():
            forms.setdefault(name, {})[id(node)] = node
    return {
        name: {"anyOf": [*nodes.values()]} if len(nodes) > 1 else next(iter(nodes.values()))
        for name, nodes in forms.items()
    }


def _other_properties(schema: Json) -> list[Any]:
    """The schemas of the properties that it takes without naming them."""
    nodes = [*object_at(schema, "patternProperties").values(), schema.get("additionalProperties", False)]
    return [node for node in nodes if node is not False]
