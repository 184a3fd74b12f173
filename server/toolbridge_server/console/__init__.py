"""The console at `/`.

`site` serves the page in `static` and guards `/console/api`, whose handlers are in `tools` and `monitoring`.
"""

from toolbridge_server.console.site import Console

__all__ = ["Console"]
