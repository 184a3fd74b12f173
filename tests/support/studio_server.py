"""A server on the official SDK whose tools report progress, make files and link to resources."""

import base64
import io
import sys

import anyio
import PIL.Image
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ImageContent, ResourceLink, ToolAnnotations

READ = ToolAnnotations(read_only_hint=True)
ENTRY = {"command": sys.executable, "args": [__file__]}
server = MCPServer("studio", log_level="ERROR")


@server.tool(annotations=READ)
async def render(context: Context, steps: list[str], until: str = "") -> ImageContent:
    """Report each step, wait for the file `until` to exist, and give a picture."""
    for number, step in enumerate(steps, 1):
        await context.report_progress(number, len(steps), step)
    while until and not await anyio.Path(until).exists():
        await anyio.sleep(0.02)
    PIL.Image.new("RGB", (4, 4), "red").save(file := io.BytesIO(), "PNG")
    return ImageContent(data=base64.b64encode(file.getvalue()).decode(), mime_type="image/png")


@server.tool(annotations=READ)
def publish(name: str) -> ResourceLink:
    """Give a link to a report."""
    return ResourceLink(uri=f"reports://all/{name}", name=name)


@server.resource("reports://all/{name}", mime_type="text/csv")
def report(name: str) -> str:
    return f"the figures of {name}"


if __name__ == "__main__":
    server.run("stdio")
