"""Servers from the MCP registry, for `toolbridge add --registry`.

`api` finds a server's `description`. `entries` makes a config entry of it, with `questions` for the user.
All that a description says is a stranger's text: none of it becomes a placeholder, or the program that is run.
"""
