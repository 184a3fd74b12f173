"""What `toolbridge import` and `toolbridge connect` know about IDEs and other MCP clients.

Reading: `clients` says where each client keeps things. `survey` reads its servers, rules and `hooks`, and
`portable_entries` respells the servers for the user's config.
Deciding: `rule_migration` turns those rules into policy, `trust` carries over its `approvals`, and `connect_plan`
picks the servers that can move, a project's only with `project_trust`. `shared_plan` is its counterpart for `--url`.
Writing: `user_config` gets the servers, the client gets the `bridge_entry`, and `undo` records how to go back, with
`restoring` and `changed_approvals` for what has changed since. `token_moving` puts tokens into the keyring, and keeps
them out of backups.
Every file is changed through `editing`, which keeps its comments and layout.
"""
