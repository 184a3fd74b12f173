"""Runs tool calls. Every call, from every door, takes the one path in `executor`.

- `toolbox`: the tools and servers that one caller may use.
- `planning`, `arguments` and `patterns`: what a call asks for, and whether that is valid.
- `builtin_tools`: the tools that the bridge answers itself, such as `search_tools`.
- `approvals`: asking the user, and holding a call until they answer.
- `held_calls`: holds as the console and `toolbridge approve` see and decide them.
- `idempotency`: the journal, which keeps a write from running twice.
- `results`, `images` and `long_results`: what the model is shown of a server's answer.
"""
