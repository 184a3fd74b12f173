"""Gives a model the few MCP tools that a conversation needs, and keeps the prompt cache.

A request flows one way: `engine` (servers, catalogue, store) → `toolbox` (one caller's view) → `loop`
(selection, memory, `upstreams`, `calls`), in a `dialects` adapter's plain dicts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolbridge.core.errors import BridgeError, ConfigError, RequestError, UpstreamError
    from toolbridge.core.tools import Tool
    from toolbridge.library import Bridge
    from toolbridge.loop.own_loop import Selection

__all__ = ["Bridge", "BridgeError", "ConfigError", "RequestError", "Selection", "Tool", "UpstreamError"]

_HOMES = {"Bridge": "library", "Selection": "loop.own_loop", "Tool": "core.tools"}


def __getattr__(name: str) -> Any:
    # The `openai` and `mcp` packages take over a second to import, which commands that need neither would pay.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"toolbridge.{_HOMES.get(name, 'core.errors')}"), name)
