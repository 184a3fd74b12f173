"""Turns a typed, documented Python function into an MCP tool."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import docstring_parser
import mcp_types
from mcp.server.mcpserver import Audio, Image
from mcp.server.mcpserver.utilities.func_metadata import UntitledJsonSchema, func_metadata
from mcp_types import CallToolResult, ContentBlock, TextContent, ToolAnnotations
from pydantic import ValidationError
from pydantic_core import to_json, to_jsonable_python

from toolbridge_tools.errors import ToolError

logger = logging.getLogger(__name__)

READ = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITE = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
DESTRUCTIVE = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)


class Tool:
    """The signature gives the schemas; the docstring describes the tool and its parameters."""

    def __init__(self, function: Callable[..., Any], annotations: ToolAnnotations | None) -> None:
        self._function = function
        self._metadata = func_metadata(function)
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        schema = self._metadata.arg_model.model_json_schema(schema_generator=UntitledJsonSchema)
        del schema["title"]
        for parameter in doc.params:
            if parameter.description and parameter.arg_name in schema["properties"]:
                schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
        self.listing = mcp_types.Tool(
            name=function.__name__,
            description=(doc.description or "").strip() or None,
            input_schema=schema | {"additionalProperties": False},
            # Text and lists go out once, as text, not again inside a {"result": ...} wrapper.
            output_schema=None if self._metadata.wrap_output else self._metadata.output_schema,
            annotations=annotations,
        )

    async def call(self, arguments: dict[str, Any]) -> CallToolResult:
        """Run the function, a sync one on a thread. Every failure becomes a result for the model."""
        try:
            is_async = inspect.iscoroutinefunction(self._function)
            value = await self._metadata.call_fn(self._function, is_async, self._validated(arguments))
            structured = to_jsonable_python(value) if self.listing.output_schema else None
            return CallToolResult(content=[_content(value)], structured_content=structured)
        except ToolError as error:
            return failure(str(error))
        except (Exception, SystemExit) as error:  # A hosted script may call sys.exit().
            logger.exception("%s failed", self.listing.name)
            return failure(f"{type(error).__name__}: {error}")

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        known = self.listing.input_schema["properties"]
        # Ignoring a misspelt option would answer a different question than the one asked.
        if unknown := [name for name in arguments if name not in known]:
            raise ToolError(
                f"Unknown argument {unknown[0]!r}. The arguments are: {', '.join(known) or 'none'}."
            )
        try:
            return self._metadata.validate_arguments(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {describe_invalid(error)}.") from None


def failure(message: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=message)], is_error=True)


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links and type codes."""
    return "; ".join(f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors())


def _content(value: object) -> ContentBlock:
    if isinstance(value, Image):
        return value.to_image_content()
    if isinstance(value, Audio):
        return value.to_audio_content()
    return TextContent(text=value if isinstance(value, str) else to_json(value, fallback=str).decode())
