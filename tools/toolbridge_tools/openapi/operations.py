"""The operations of a description, in one form whether it is OpenAPI 3 or Swagger 2."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urljoin, urlsplit

from toolbridge_tools import SetupError
from toolbridge_tools.openapi.client import origin_of
from toolbridge_tools.openapi.description import (
    Description,
    Json,
    Unusable,
    list_at,
    object_at,
    shortened,
    text_at,
)
from toolbridge_tools.openapi.media_types import FORM, JSON, MULTIPART, OCTETS, bare, is_among, is_json
from toolbridge_tools.openapi.schemas import Schemas
from toolbridge_tools.openapi.uploads import Takes, body_takes, field_takes

log = logging.getLogger(__name__)

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

Declared = dict[tuple[str, str], Json]
"""Parameters as they are written, by their place and name."""

_TEXT = {"type": "string"}
_TEXT_OR_JSON = {"anyOf": [_TEXT, {"type": "object"}, {"type": "array"}]}
_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_MAX_ABOUT = 800
# Routers' own spellings of a placeholder: `{+name}`, `{name+}`, `{*name}`, `{name=shelves/*}` and `{name:[0-9]+}`.
_DECORATED = re.compile(r"\{[+*]*([\w.-]+)(?:[+*?]|[:=](?:[^{}]|\{[\d,]+\})*)?\}")
_spans_segments = re.compile(r"\{(?:[+*]|[\w.-]+(?:[+*]\}|=.*(?:/|\*\*)|:path\}|:\.[+*]))").match
_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_DELIMITERS = {"spaceDelimited": " ", "ssv": " ", "pipeDelimited": "|", "pipes": "|", "tsv": "\t"}


@dataclass(frozen=True)
class Style:
    """How a list or an object is written in a URL, a header or a form."""

    name: str
    """OpenAPI's name for it, or `json` for a value that is written as JSON."""
    explode: bool = False
    delimiter: str = ","
    allow_reserved: bool = False


@dataclass(frozen=True, eq=False)
class Parameter:
    """A value that goes in the path, the query, a header or a cookie."""

    name: str
    place: str
    schema: Any
    required: bool
    style: Style
    about: str = ""


@dataclass(frozen=True)
class Body:
    """The one kind of request body that is sent, of those that the operation takes."""

    kind: str
    """`JSON`, `FORM`, `MULTIPART`, or `OCTETS` for a body that is sent as it is given."""
    media_type: str
    schema: Any
    required: bool | None
    """None if the description does not say."""
    about: str = ""
    styles: dict[str, Style] = field(default_factory=dict)
    """For the fields of a form that state one."""
    part_types: dict[str, str] = field(default_factory=dict)
    """The media types that fields of a form state."""
    accepted: Sequence[str] = ()
    """All the media types and ranges that the operation takes."""
    for_files: "Body | None" = None
    """The multipart form that the operation takes as well, for a call that gives a file."""


@dataclass(frozen=True)
class Operation:
    """One method on one path."""

    id: str
    method: str
    base_url: str
    path: str
    about: str
    parameters: list[Parameter]
    body: Body | None
    produces: list[str]


def operations_in(description: Description, schemas: Schemas, base_url: str | None) -> Iterator[Operation]:
    """Those that can be used. Each of the others gets a log line."""
    default_url = base_url or own_address(description)
    beside = description.address if description.is_remote else default_url
    try:
        paths = description.object_at(description.root, "paths")
    except Unusable as reason:
        raise SetupError(f"Cannot read the paths of {description.name}: {reason}") from None
    for path, written in paths.items():
        if path.startswith("x-"):
            continue
        try:
            item = description.follow(written)
        except Unusable as reason:
            log.warning("%r is left out: %s", path, reason)
            continue
        for method in (method for method in item if method.lower() in _METHODS):
            try:
                operation = description.follow(item[method])
                url = base_url or _server_of(operation, beside, _server_of(item, beside, default_url))
                yield _operation(description, schemas, method.upper(), url, path, item, operation)
            except (Unusable, RecursionError) as reason:
                log.warning("%s %r is left out: %s", method.upper(), path, reason)


def own_address(description: Description) -> str:
    """Where the description says that the API is. What it leaves unsaid is taken from its own address."""
    root, found_at = description.root, urlsplit(description.address)
    if "swagger" not in root:
        return _server_of(root, description.address, urljoin(description.address, "/"))
    # Against the specification, people put a whole address there.
    scheme, _, host = text_at(root, "host").rstrip("/").rpartition("://")
    host = host or found_at.netloc
    schemes = [each for each in ("https", "http") if each in list_at(root, "schemes")]
    is_here = description.is_remote and host == found_at.netloc
    scheme = scheme or (found_at.scheme if is_here else next(iter(schemes), "https"))
    return f"{scheme}://{host}/{text_at(root, 'basePath').lstrip('/')}"


def _server_of(holder: Json, beside: str, otherwise: str) -> str:
    """The first of the `servers` that can be reached, a relative one from `beside`. Empty if none of them can."""
    servers = [each for each in list_at(holder, "servers") if isinstance(each, dict) and text_at(each, "url")]
    for server in servers:
        with suppress(ValueError):
            url = urljoin(beside, _filled_in(text_at(server, "url"), object_at(server, "variables")))
            if origin_of(url) and not PLACEHOLDER.search(url):
                return url
    return "" if servers else otherwise


def _filled_in(url: str, variables: Json) -> str:
    def value(placeholder: re.Match[str]) -> str:
        variable = object_at(variables, placeholder[1])
        return str(variable.get("default", next(iter(list_at(variable, "enum")), placeholder[0])))

    return PLACEHOLDER.sub(value, url)


def _template(written: str, declared: Declared) -> tuple[str, Declared]:
    """The path with plain placeholders, and the parameters with one for each of those.

    A path may end in a fragment or a query, often only to differ from another.
    """
    found = dict(declared)

    def plain(placeholder: re.Match[str]) -> str:
        if ("path", placeholder[0][1:-1]) in declared:
            return placeholder[0]
        parameter = declared.get(("path", placeholder[1]), _TEXT)
        found["path", placeholder[1]] = parameter | (
            {"allowReserved": True} if _spans_segments(placeholder[0]) else {}
        )
        return f"{{{placeholder[1]}}}"

    # Express writes a placeholder as `/:name`, and so do descriptions that are made from its routes.
    written = re.sub(
        r"/:(\w+)", lambda at: f"/{{{at[1]}}}" if ("path", at[1]) in declared else at[0], written
    )
    path, _, query = _DECORATED.sub(plain, written).partition("#")[0].partition("?")
    in_path, fixed = PLACEHOLDER.findall(path), []
    for pair in query.split("&") if query else ():
        name, _, value = pair.partition("=")
        if placeholder := PLACEHOLDER.fullmatch(value):
            found.setdefault(("query", name), found.get(("path", placeholder[1]), _TEXT))
        else:
            fixed.append(pair)
    found |= {("path", name): _TEXT for name in in_path if ("path", name) not in found}
    used = {key: each for key, each in found.items() if key[0] != "path" or key[1] in in_path}
    return "/" + path.lstrip("/") + ("?" + "&".join(fixed) if fixed else ""), used


def _declared(description: Description, item: Json, own: Json) -> Declared:
    """The operation's own replace those of its path. A header's name has no case, and a body's does not count."""
    latest = {}
    written = (*description.list_at(item, "parameters"), *description.list_at(own, "parameters"))
    for each in map(description.follow, written):
        place, name = text_at(each, "in").lower(), str(each.get("name", ""))
        latest[place, {"header": name.lower(), "body": ""}.get(place, name)] = (place, name), each
    return dict(latest.values())


def _operation(
    description: Description, schemas: Schemas, method: str, url: str, path: str, item: Json, own: Json
) -> Operation:
    path, declared = _template(path, _declared(description, item, own))
    is_swagger = "swagger" in description.root
    parameters = [
        _parameter(name, place, each, is_swagger=is_swagger)
        for (place, name), each in declared.items()
        if name and place in _DEFAULT_STYLES
    ]
    for place, name in declared:
        if place not in _DEFAULT_STYLES and not (is_swagger and place in ("body", "formdata")):
            log.warning("%s %r goes without its parameter %r, which is in %r", method, path, name, place)
    if is_swagger:
        body = _swagger_body(schemas, declared, _media_types(description.root | own, "consumes"))
        produces = _media_types(description.root | own, "produces")
    else:
        body = (
            _body(description, schemas, description.follow(own["requestBody"]))
            if own.get("requestBody")
            else None
        )
        successes = (each for status, each in object_at(own, "responses").items() if status.startswith("2"))
        produces = [
            kind for each in successes if isinstance(each, dict) for kind in object_at(each, "content")
        ]
    about = _about(own) or _about(item) or f"{method} {path}"
    about += " Deprecated." if own.get("deprecated") is True else ""
    return Operation(text_at(own, "operationId"), method, url, path, about, parameters, body, produces)


def _about(operation: Json) -> str:
    summary, detail = (
        shortened(text_at(operation, "summary"), 200).rstrip("."),
        shortened(text_at(operation, "description"), _MAX_ABOUT),
    )
    # Some frameworks make a summary out of the operation's name.
    repeats_name = summary.lower().replace(" ", "_") in text_at(operation, "operationId").lower()
    if summary.lower() in detail.lower() or (detail and repeats_name):
        return detail
    return f"{summary}. {detail}".strip()


def _parameter(name: str, place: str, written: Json, *, is_swagger: bool) -> Parameter:
    required = place == "path" or written.get("required") is True
    if is_swagger:
        # The schema's keywords stand in the parameter itself.
        schema, style = written.get("schema", written), _swagger_style(written, place)
    elif content := object_at(written, "content"):
        kind = next(iter(content))
        schema, style = (
            object_at(content, kind).get("schema"),
            Style("json") if is_json(kind) else _style({}, place),
        )
    else:
        schema, style = written.get("schema", written), _style(written, place)
    return Parameter(name, place, schema, required, style, text_at(written, "description"))


def _style(written: Json, place: str) -> Style:
    name = text_at(written, "style") or _DEFAULT_STYLES[place]
    explode = written.get("explode", name == "form") is True
    return Style(name, explode, _DELIMITERS.get(name, ","), written.get("allowReserved") is True)


def _swagger_style(written: Json, place: str) -> Style:
    listing = text_at(written, "collectionFormat")
    delimiter = _DELIMITERS.get(listing, ",")
    return Style(_DEFAULT_STYLES[place], listing == "multi", delimiter, written.get("allowReserved") is True)


def _body(description: Description, schemas: Schemas, written: Json) -> Body | None:
    if not (content := description.object_at(written, "content")):
        return None

    def body_in(media_type: str) -> Body:
        media = description.object_at(content, media_type)
        fields = {name: each for name, each in object_at(media, "encoding").items() if isinstance(each, dict)}
        return replace(
            _plain_body(schemas, written, media.get("schema"), media_type, list(content)),
            styles={
                name: _style(each, "query")
                for name, each in fields.items()
                if each.keys() & {"style", "explode"}
            },
            part_types={
                name: text_at(each, "contentType").partition(",")[0] for name, each in fields.items()
            },
        )

    body = body_in(_preferred(list(content)))
    multipart = next((each for each in content if bare(each) == MULTIPART), None)
    return replace(body, for_files=body_in(multipart)) if multipart and body.kind != MULTIPART else body


def _swagger_body(schemas: Schemas, declared: Declared, consumes: list[str]) -> Body | None:
    for (place, _), each in declared.items():
        if place == "body":
            schema = each.get("schema")
            accepted = consumes or [OCTETS if body_takes(schemas, schema) is Takes.FILE else JSON]
            return _plain_body(schemas, each, schema, _preferred(accepted), accepted)
    if not (fields := {name: each for (place, name), each in declared.items() if place == "formdata"}):
        return None
    needed = [name for name, each in fields.items() if each.get("required") is True]
    # Against the specification, some give a field a `schema`.
    properties = {name: object_at(each, "schema") | each for name, each in fields.items()}
    has_file = any(field_takes(schemas, each) is Takes.FILE for each in properties.values())
    kind = MULTIPART if has_file or {FORM, MULTIPART} & set(map(bare, consumes)) == {MULTIPART} else FORM
    return Body(
        kind,
        kind,
        {"type": "object", "properties": properties, "required": needed},
        bool(needed),
        styles={name: _swagger_style(each, "query") for name, each in fields.items()},
    )


def _plain_body(schemas: Schemas, written: Json, schema: Any, media_type: str, accepted: list[str]) -> Body:
    """The body in `media_type`, unless its schema says that it is a file."""
    kind, takes = _kind(media_type, schemas.merged(schema)), body_takes(schemas, schema)
    raw = [each for each in accepted if not is_json(each) and bare(each) not in (FORM, MULTIPART)]
    if kind == JSON and (takes is Takes.FILE or (takes is Takes.EITHER and raw)):
        kind, media_type = OCTETS, next(iter(raw), media_type)
    if kind == OCTETS:
        schema = _TEXT_OR_JSON if takes is Takes.EITHER and is_among(JSON, accepted) else _TEXT
    # A request cannot be labelled with a range, such as `*/*`.
    label = kind if "*" in media_type else media_type
    required, about = _stated(written, "required"), text_at(written, "description")
    return Body(kind, label, schema, required, about, accepted=accepted)


def _kind(media_type: str, schema: Json) -> str:
    name = bare(media_type)
    if is_json(name) or is_among(JSON, [name]):
        return JSON
    if name.startswith("multipart/") and "properties" in schema:
        return MULTIPART
    return name if name in (FORM, MULTIPART) else OCTETS


def _preferred(media_types: Sequence[str]) -> str:
    """The one whose fields are easiest for a model to fill."""

    def rank(media_type: str) -> tuple[bool, ...]:
        name = bare(media_type)
        return (
            name == JSON,
            name == "application/merge-patch+json",
            is_json(name),
            name == FORM,
            name == MULTIPART,
        )

    return max(media_types, key=rank)


def _stated(holder: Json, key: str) -> bool | None:
    return value if isinstance(value := holder.get(key), bool) else None


def _media_types(holder: Json, key: str) -> list[str]:
    return [each for each in list_at(holder, key) if isinstance(each, str)]
