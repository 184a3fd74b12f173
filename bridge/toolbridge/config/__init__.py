"""The config: where it is found, what it may hold, and how mistakes are reported."""

from toolbridge.config.loading import ConfigSource, load_config
from toolbridge.config.model import Config
from toolbridge.config.server_entry import ServerEntry
from toolbridge.config.upstream_entry import UpstreamEntry

__all__ = ["Config", "ConfigSource", "ServerEntry", "UpstreamEntry", "load_config"]
