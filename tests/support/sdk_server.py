"""A server on the official SDK, which speaks both the old and the new revision: sdk_server.py TRANSPORT [PORT]"""

import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations

READ = ToolAnnotations(read_only_hint=True)
server = MCPServer("sdk", log_level="ERROR")


@server.tool(annotations=READ)
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


@server.tool(annotations=READ)
def header(name: str, context: Context) -> str:
    """Give a header of the request."""
    return context.request_context.request.headers.get(name, "none")


def extra() -> str:
    """Appears later."""
    return "extra ran"


@server.tool(annotations=READ)
async def unlock(context: Context) -> str:
    """Add a tool."""
    server.add_tool(extra, annotations=READ)
    await context.notify_tools_changed()
    return "unlocked"


if __name__ == "__main__":
    transport, *port = sys.argv[1:]
    server.run(transport, **({"port": int(port[0])} if port else {}))
