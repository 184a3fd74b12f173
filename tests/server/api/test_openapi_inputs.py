"""The OpenAPI document is written by hand, so it is compared with the routes and with what they accept."""

import json
from importlib.resources import files
from unittest.mock import Mock

import pytest

from toolbridge_server.api import tools
from toolbridge_server.console import Console, activity, changes, monitoring
from toolbridge_server.console import tools as console_tools

DOCUMENT = json.loads((files("toolbridge_server.api") / "openapi.json").read_text())
BODIES = [
    tools.SelectBody,
    tools.CallBody,
    console_tools.ConsoleCallBody,
    console_tools.DecisionBody,
    monitoring.RestartBody,
    changes.Acceptance,
]
QUERIES = {
    "activity": activity.ActivityQuery,
    "usage": activity.UsageQuery,
    "tools": console_tools.SearchQuery,
    "tool": console_tools.ToolQuery,
}


def test_it_has_every_route_of_the_tools_and_the_console():
    routes = [*tools.tool_routes(Mock()), *Console(Mock()).routes(Mock())]
    own = ("/v1/", "/console/api/")
    served = {(method.lower(), route.path) for route in routes for method in route.methods - {"HEAD"}}
    described = {(method, path) for path, methods in DOCUMENT["paths"].items() for method in methods}
    assert {each for each in served if each[1].startswith(own)} == {
        each for each in described if each[1].startswith(own)
    }


@pytest.mark.pure
@pytest.mark.parametrize("model", BODIES)
def test_it_has_the_fields_of_each_body(model):
    described, accepted = DOCUMENT["components"]["schemas"][model.__name__], model.model_json_schema()
    assert described["properties"].keys() == accepted["properties"].keys()
    assert described["required"] == accepted["required"]


@pytest.mark.pure
@pytest.mark.parametrize("path", QUERIES)
def test_it_has_the_fields_of_each_query(path):
    described = DOCUMENT["paths"][f"/console/api/{path}"]["get"]["parameters"]
    accepted = {name: field.is_required() for name, field in QUERIES[path].model_fields.items()}
    assert {each["name"]: each["required"] for each in described} == accepted
