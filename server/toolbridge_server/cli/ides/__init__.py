"""What `toolbridge import` and `toolbridge connect` know about IDEs and other MCP clients.

Reading: `clients` says where each client keeps things, and `survey` reads its servers, rules and hooks.
Deciding: `rule_migration` turns those rules into policy, and `trust` carries over its `approvals`, `probing` starts
the servers, and `connect_plan` picks those that can move. `shared_plan` is its counterpart for `--url`.
Writing: `user_config` gets the servers, the client gets the `bridge_entry`, and `undo` records how to go back, with
`restoring` for what has changed since. `token_moving` puts tokens into the keyring, and keeps them out of backups.
Every file is changed through `editing`, which keeps its comments and layout.
"""
