"""Standalone MCP servers, and the few names that a file served by `toolbridge-tools host` may want."""

from toolbridge_tools.effects import destructive, read_only, writes
from toolbridge_tools.errors import ToolError

__all__ = ["ToolError", "destructive", "read_only", "writes"]
