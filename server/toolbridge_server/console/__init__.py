"""The console at `/`: the files in `static`, and the routes below `/console/api` that they read."""

from toolbridge_server.console.site import Console

__all__ = ["Console"]
