"""FastMCP as a proxy for the one server of mcp.json. fastmcp_proxy.py PORT"""

import json
import sys
from pathlib import Path

from fastmcp.server import create_proxy

if __name__ == "__main__":
    proxy = create_proxy(json.loads(Path("mcp.json").read_text()), name="proxy")
    proxy.run(transport="http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
