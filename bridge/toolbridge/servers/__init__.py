"""Connections to MCP servers.

`pool` holds a `server` for each entry, which keeps one `connection` alive and an `inventory` of what it offers.
Messages are plain dicts, since the SDK's models would lose a whole list over one odd tool. Only `connection` and the
modules behind it import the SDK.
"""
