"""Standalone MCP servers. Each works in any MCP client, with or without the bridge."""
