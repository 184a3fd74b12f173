"""The bridge's own JSON routes. One declaration gives a route its checks and its place in the OpenAPI document."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolbridge.core.errors import RequestError
from toolbridge.engine import Engine
from toolbridge_server.web.responses import json_response, read_json


class Shape(BaseModel):
    """A field's docstring is its description in the OpenAPI document."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class NoInput(Shape):
    pass


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    answer: Callable[[Engine, Request, Any], Awaitable[object]]
    """Takes an instance of `takes`. Its docstring is the route's summary."""
    takes: type[Shape] = NoInput
    """The body of a POST, or the query of a GET."""
    gives: type[Shape] | None = None

    def route(self, engine: Engine) -> Route:
        async def respond(request: Request) -> Response:
            return json_response(await self.answer(engine, request, await self._read(engine, request)))

        return Route(self.path, respond, methods=[self.method])

    async def _read(self, engine: Engine, request: Request) -> Shape:
        try:
            if self.method == "GET":
                return self.takes.model_validate(dict(request.query_params))
            return self.takes.model_validate(
                await read_json(request, engine.config.http.max_body_mb), strict=True
            )
        except ValidationError as error:
            problem = error.errors()[0]
            fix = (
                "is required"
                if problem["type"] == "missing"
                else problem["msg"].replace("Input should", "must")
            )
            raise RequestError(".".join(map(str, problem["loc"])), fix) from None
