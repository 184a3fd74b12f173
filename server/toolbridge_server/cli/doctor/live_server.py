"""The MCP server that `doctor --live` gives a model, so that none of the user's own tools can run."""

import io
import sys

import PIL.Image
from mcp.server.mcpserver import Image, MCPServer
from mcp_types import ToolAnnotations


def main(code: str, colour: str) -> None:
    server, read = MCPServer("doctor"), ToolAnnotations(read_only_hint=True)

    @server.tool(annotations=read)
    def get_code(door: str) -> str:
        """Get the code that opens a door."""
        return f"The code of the {door} door is {code}."

    @server.tool(annotations=read)
    def get_picture() -> Image:
        """Get a picture of the wall."""
        PIL.Image.new("RGB", (224, 224), colour).save(file := io.BytesIO(), "PNG")
        return Image(data=file.getvalue(), format="png")

    server.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
