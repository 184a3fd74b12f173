"""FastMCP's code mode as a proxy for the servers of mcp.json. code_mode.py PORT"""

import json
import sys
from pathlib import Path

from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.server import create_proxy

if __name__ == "__main__":
    proxy = create_proxy({"mcpServers": json.loads(Path("mcp.json").read_text())["mcpServers"]}, name="proxy")
    proxy.add_transform(CodeMode())
    proxy.run(
        transport="http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, json_response=True
    )
