"""Turns a typed, documented Python function into an MCP tool."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import docstring_parser
import mcp_types
from mcp.server.mcpserver.utilities.func_metadata import UntitledJsonSchema, func_metadata
from mcp_types import CallToolResult, ContentBlock, ToolAnnotations
from pydantic import ValidationError
from pydantic_core import to_json

from toolbridge_tools import ToolError, hints_of
from toolbridge_tools.media import is_media, media_content, without_media
from toolbridge_tools.serving import failure, text_content

logger = logging.getLogger(__name__)


class Tool:
    """The signature gives the schemas; the docstring describes the tool and its parameters."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        open_world: bool | None = False,
    ) -> None:
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function)
        gives_media = is_media(inspect.signature(function).return_annotation)
        self._metadata = func_metadata(function, structured_output=False if gives_media else None)
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        hints = hints_of(function)
        self.listing = mcp_types.Tool(
            name=name or function.__name__,
            description=description or (doc.description or "").strip() or None,
            input_schema=self._input_schema(doc),
            # Text and lists go out once, as text, not again inside a {"result": ...} wrapper.
            output_schema=None if self._metadata.wrap_output else self._metadata.output_schema,
            annotations=ToolAnnotations(**hints, open_world_hint=open_world) if hints else None,
        )

    async def call(self, arguments: dict[str, Any], headers: Mapping[str, str]) -> CallToolResult:
        """Run the function, a sync one on a thread. Every failure becomes a result for the model."""
        try:
            value = await self._metadata.call_fn(self._function, self._is_async, self._validated(arguments))
            # A plain decorator round an async function hides that it is one.
            return self._result(await value if inspect.isawaitable(value) else value)
        except ToolError as error:
            return failure(str(error))
        except (Exception, SystemExit) as error:  # A hosted script may call sys.exit().
            logger.exception("%s failed", self.listing.name)
            return failure(f"{type(error).__name__}: {error}")

    def _input_schema(self, doc: docstring_parser.Docstring) -> dict[str, Any]:
        schema = self._metadata.arg_model.model_json_schema(schema_generator=UntitledJsonSchema)
        descriptions = {each.arg_name: each.description for each in doc.params if each.description}
        for name, parameter in schema["properties"].items():
            _drop_null_choice(parameter)
            if name in descriptions:
                parameter.setdefault("description", descriptions[name])
        del schema["title"]
        return schema | {"additionalProperties": False}

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        known = self.listing.input_schema["properties"]
        # Ignoring a misspelt option would answer a different question than the one asked.
        if unknown := [name for name in arguments if name not in known]:
            raise ToolError(
                f"Unknown argument {unknown[0]!r}. The arguments are: {', '.join(known) or 'none'}."
            )
        # Models send null for an option that they mean to leave out.
        required = self.listing.input_schema.get("required", ())
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None or name in required or known[name].keys().isdisjoint({"type", "$ref"})
        }
        try:
            return self._metadata.validate_arguments(given)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {describe_invalid(error)}.") from None

    def _result(self, value: object) -> CallToolResult:
        parts = value if isinstance(value, list | tuple) else [value]
        if not self.listing.output_schema and any(is_media(type(part)) for part in parts):
            return CallToolResult(content=[_content(part) for part in parts])
        data, attached = without_media(value)
        result = self._data_result(data)
        result.content += attached
        return result

    def _data_result(self, value: object) -> CallToolResult:
        if not self.listing.output_schema:
            return CallToolResult(content=[_content(value)])
        try:
            result = self._metadata.convert_result(value)
        except ValidationError as error:
            raise ToolError(
                f"The tool ran, but its result does not fit its return type. {describe_invalid(error)}."
            ) from None
        assert isinstance(result, CallToolResult)
        return result


def describe_invalid(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links and type codes."""
    return "; ".join(
        f"{'.'.join(map(str, found['loc']))}: {found['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for found in error.errors()
    )


def _drop_null_choice(parameter: dict[str, Any]) -> None:
    """Show `x: int | None = None` as an optional integer, which small models follow better than a union."""
    if parameter.get("default", ...) is None:
        del parameter["default"]
        if parameter.get("anyOf", [])[1:] == [{"type": "null"}]:
            parameter.update(parameter.pop("anyOf")[0])


def _as_data(value: Any) -> object:
    """What JSON has no form for. The text of an array or a table would leave out its middle."""
    for method in ("to_dict", "tolist"):  # pandas' and NumPy's
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "keys"):  # A database row, or a mapping that is not a dict.
        return dict(value)
    has_own_text = str(value) != object.__repr__(value)
    if has_own_text or not hasattr(value, "__dict__"):
        return str(value)
    return {name: each for name, each in vars(value).items() if not name.startswith("_")}


def _content(value: object) -> ContentBlock:
    if is_media(type(value)):
        return media_content(value)
    return text_content(
        value if isinstance(value, str) else to_json(value, fallback=_as_data, bytes_mode="base64").decode()
    )
