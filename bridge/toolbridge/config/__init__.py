"""The config: where it is found, what it may hold, and how mistakes are reported.

`model` says what a config holds. `loading` makes one: it parses a file (`documents`), fills in placeholders
(`variables`, `workspace`), reads each server entry (`servers`) and words mistakes (`checking`). `watching` reloads it.
Secrets come from `secret_sources`, one of which is the `keychain`; `literal_tokens` finds those that are spelled out.

An IDE's own MCP file is a valid config too. `client_formats` tells whose file it is, `respelling` rewrites its
entries, and `client_rules` reads its rules about tools.
"""

from toolbridge.config.loading import ConfigSource, load_config
from toolbridge.config.model import Config, ServerEntry, UpstreamEntry

__all__ = ["Config", "ConfigSource", "ServerEntry", "UpstreamEntry", "load_config"]
