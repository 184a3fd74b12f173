"""What `toolbridge import` and `toolbridge connect` know about IDEs and other MCP clients.

Reading: `clients` says where each client keeps things, and `survey` reads its servers, rules and hooks.
Deciding: `rule_migration` turns those rules into policy, and `connect_plan` picks the servers that can move.
Writing: `user_config` gets the servers, the client gets the bridge's entry, and `undo` records how to go back.
Every file is changed through `editing`, which keeps its comments and layout.
"""
