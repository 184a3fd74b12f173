"""`/openapi.json`: the bridge's own routes. The providers' routes and `/mcp` have specifications of their own."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

from pydantic.json_schema import models_json_schema
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.json import Json
from toolbridge_server.web.endpoints import Endpoint, Shape
from toolbridge_server.web.responses import json_response

_SCHEMAS = "#/components/schemas/"
_CALLER_HEADERS = {
    "X-Toolbridge-Tools": "Narrows the tools: `none`, `read-only`, or patterns with commas between.",
    "X-Toolbridge-Conversation": "Names the conversation.",
    "X-Toolbridge-User": "Names its user. What is stored for one user is hidden from the others.",
}


class ErrorDetail(Shape):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(Shape):
    error: ErrorDetail


class Status(Shape):
    status: str


def openapi_route(endpoints: Sequence[Endpoint]) -> Route:
    build = cache(lambda: _document(endpoints))

    async def document(request: Request) -> Response:
        return json_response(build())

    return Route("/openapi.json", document)


def _document(endpoints: Sequence[Endpoint]) -> Json:
    bodies = [endpoint.takes for endpoint in endpoints if endpoint.method == "POST"]
    shapes: list[type[Shape]] = [
        Error,
        Status,
        *bodies,
        *(endpoint.gives for endpoint in endpoints if endpoint.gives),
    ]
    _, schemas = models_json_schema(
        [(shape, "validation") for shape in shapes], ref_template=_SCHEMAS + "{model}"
    )
    paths = _operations_paths()
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "toolbridge",
            "version": version("toolbridge"),
            "description": "The bridge's own routes. The rest of `/v1` is as OpenAI and Anthropic define it, "
            "and `/mcp` is MCP's Streamable HTTP.",
        },
        "tags": [
            {"name": "tools", "description": "For a program with a loop of its own."},
            {"name": "operations", "description": "For probes and scrapers."},
            {
                "name": "console",
                "description": "What the console uses. Needs an admin key or the printed token.",
            },
        ],
        "security": [{"key": []}, {}],
        "paths": dict(sorted(paths.items(), key=lambda path: not path[0].startswith("/v1"))),
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer", "description": "Needed if the bridge has keys."}
            },
        },
    }


def _operation(endpoint: Endpoint) -> Json:
    operation: Json = {
        "operationId": endpoint.answer.__name__,
        "summary": endpoint.answer.__doc__,
        "responses": {
            "200": _content("The answer.", endpoint.gives),
            "default": _content("An error.", Error),
        },
    }
    if endpoint.path.startswith("/console/"):
        operation |= {"tags": ["console"], "security": [{"key": []}], "parameters": []}
    else:
        headers = [
            {"name": name, "in": "header", "description": about, "schema": {"type": "string"}}
            for name, about in _CALLER_HEADERS.items()
        ]
        operation |= {"tags": ["tools"], "parameters": headers}
    if endpoint.method == "POST":
        return operation | {"requestBody": _content("The request.", endpoint.takes) | {"required": True}}
    query = endpoint.takes.model_json_schema()
    operation["parameters"] += [
        {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
        for name, schema in query["properties"].items()
    ]
    return operation


def _operations_paths() -> Json:
    def get(name: str, summary: str, responses: Json, **more: object) -> Json:
        return {
            "get": {"operationId": name, "summary": summary, "tags": ["operations"], "responses": responses}
            | more
        }

    text = {"description": "Prometheus text.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    return {
        "/healthz": get(
            "health", "Whether the bridge is alive.", {"200": _content("Alive.", Status)}, security=[]
        ),
        "/readyz": get(
            "readiness",
            "Whether every server and the ranker have come up or been given up on.",
            {"200": _content("Ready.", Status), "503": _content("Starting.", Status)},
            security=[],
        ),
        "/metrics": get("metrics", "Metrics of requests, rounds, tokens and calls.", {"200": text}),
        "/openapi.json": get("openapi", "This document.", {"200": _content("The document.", None)}),
    }


def _content(description: str, shape: type[Shape] | None) -> Json:
    schema = {"$ref": _SCHEMAS + shape.__name__} if shape else {"type": "object"}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
