"""Makes an MCP server of a list of tools, and serves it on stdio."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from mcp.server import Server
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult, PaginatedRequestParams

from toolbridge_tools.tool import Tool, failure


def build_server(name: str, tools: Sequence[Tool]) -> Server[Any]:
    by_name = {tool.listing.name: tool for tool in tools}
    schemas = {tool.listing.name: tool.listing.input_schema for tool in tools}

    async def list_tools(_: ServerRequestContext[Any], __: PaginatedRequestParams | None) -> ListToolsResult:
        return ListToolsResult(tools=[tool.listing for tool in tools])

    async def call_tool(_: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        if params.name not in by_name:
            return failure(f"Unknown tool {params.name!r}. The tools are: {', '.join(by_name)}.")
        return await by_name[params.name].call(params.arguments or {})

    return Server(
        name,
        version=version("toolbridge"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=schemas.get,
    )


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        # The SDK diverts the descriptor, but a print left in Python's buffer would reach the wire at exit.
        with redirect_stdout(sys.stderr):
            await server.run(incoming, outgoing, server.create_initialization_options())
