"""The `openapi` server: one tool for each operation of a REST API's description.

`description` reads the files and follows their references. `operations` puts OpenAPI 3 and Swagger 2 into one form,
and `inputs` gives each operation its arguments, with JSON Schema from `schemas` and files from `uploads`. For a call,
`encoding` writes the request, `client` sends it and `replies` turns the answer into a result.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import mcp_types
from mcp_types import CallToolResult, ToolAnnotations
from pydantic_core import PydanticSerializationError

from toolbridge_tools import SetupError, ToolError
from toolbridge_tools.openapi.client import READING_METHODS, Client, Credentials, origin_of
from toolbridge_tools.openapi.description import Description, Unusable
from toolbridge_tools.openapi.encoding import request_for
from toolbridge_tools.openapi.inputs import Inputs
from toolbridge_tools.openapi.operations import Operation, operations_in, own_address
from toolbridge_tools.openapi.replies import result_of
from toolbridge_tools.openapi.schemas import Schemas
from toolbridge_tools.serving import failure

log = logging.getLogger(__name__)

_MAX_NAME = 64
_is_valid_name = re.compile(rf"[A-Za-z0-9_-]{{1,{_MAX_NAME}}}").fullmatch
_READS = ToolAnnotations(read_only_hint=True)
_DESTROYS = ToolAnnotations(read_only_hint=False, destructive_hint=True)


class ApiTool:
    """One operation, as an MCP tool. It declares no output schema, since real replies break their own."""

    def __init__(self, name: str, operation: Operation, inputs: Inputs, client: Client) -> None:
        self._operation = operation
        self._inputs = inputs
        self._client = client
        self.listing = mcp_types.Tool(
            name=name,
            description=f"{operation.about}\n{inputs.note.strip()}".strip(),
            input_schema=inputs.schema,
            annotations=_READS if operation.method in READING_METHODS else _DESTROYS,
        )

    async def call(self, arguments: dict[str, Any], headers: Mapping[str, str]) -> CallToolResult:
        try:
            request = request_for(self._operation, *self._inputs.sort(arguments))
            return result_of(await self._client.call(request, headers))
        except ToolError as error:
            return failure(str(error))


def api_tools(source: str, base_url: str | None, credentials: Credentials, timeout_s: float) -> list[ApiTool]:
    if base_url and not origin_of(base_url):
        raise SetupError("--base-url must be an http or https address, such as https://api.example/v1.")
    # Until the description has been read, only --base-url says whom the credentials are for.
    description = Description(source, Client([source, base_url], credentials, base_url, timeout_s).download)
    schemas = Schemas(description)
    operations = list(operations_in(description, schemas, base_url))
    addresses = [each.base_url for each in operations if origin_of(each.base_url)]
    if operations and not addresses:
        raise SetupError(
            f"{description.name} does not say where the API is. Give its address with --base-url."
        )
    home = next((url for url in (base_url, own_address(description), *addresses) if origin_of(url)), None)
    # The user vouches for the addresses that they typed and those in a file of theirs, but not for a download's.
    client = Client(
        [source, base_url, *(() if description.is_remote else addresses)], credentials, home, timeout_s
    )
    tools = []
    for name, operation in zip(_tool_names(operations), operations, strict=True):
        try:
            tools.append(ApiTool(name, operation, Inputs(operation, schemas, credentials), client))
        except (Unusable, RecursionError, PydanticSerializationError) as reason:
            log.warning("%s %r is left out: %s", operation.method, operation.path, reason)
    if not tools:
        raise SetupError(f"{description.name} describes no operation that can be used.")
    return tools


def _tool_names(operations: Sequence[Operation]) -> list[str]:
    """An `operationId` that is valid and unique stands as it is, so the others make way for it."""
    counts = Counter(each.id for each in operations)
    standing = {name for name, count in counts.items() if count == 1 and _is_valid_name(name)}
    taken, copies, names = set(standing), Counter[str](), []
    for operation in operations:
        name = operation.id
        if name not in standing:
            name = stem = _cleaned(name) or _cleaned(f"{operation.method.lower()} {operation.path}")
            while name in taken:
                copies[stem] += 1
                suffix = f"_{copies[stem] + 1}"
                name = stem[: _MAX_NAME - len(suffix)] + suffix
            taken.add(name)
        names.append(name)
    return names


def _cleaned(name: str) -> str:
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_")[:_MAX_NAME]
