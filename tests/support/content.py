"""Blocks of an MCP tool result."""

import base64


def blob(media_type, content, uri="x:1"):
    resource = {"uri": uri, "mimeType": media_type, "blob": base64.b64encode(content).decode()}
    return {"type": "resource", "resource": resource}
