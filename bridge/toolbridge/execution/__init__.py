"""Runs tool calls. Every call, from every door, takes the one path in `executor`.

- `batch`: the calls that the executor is given, and how far it got with them.
- `toolbox`: the tools and servers that one caller may use.
- `planning`, `arguments` and `patterns`: what a call asks for, and whether that is valid.
- `builtin_tools`: the tools that the bridge answers itself, such as `search_tools`.
- `gate` and `dispatch`: the steps that decide whether a call may run, and that make it.
- `limits`: how many requests, calls and tokens a caller has left.
- `signing_in`: getting a user the link to a server that wants their own login.
- `approvals`: asking the user, and holding a call until they answer.
- `listed_approvals`: approval by call id, on `/v1/tools/call`.
- `held_calls`: holds as the console and `toolbridge approve` see and decide them.
- `idempotency`: the journal, which keeps a write from running twice. `retries` finds a retry's journal.
- `results`, `images`, `long_results` and `outlines`: what the model is shown of a server's answer.
- `attachments`, `artifacts` and `links`: the files in an answer, kept for the user, and the resources that it links to.
- `large_values`: stores a long result or a file in parts.
- `watching`: how a turn hears of each call while it runs.
- `changed_tools/`: compares the servers' lists with those that were accepted.
- `scripts/`: a model's Python, whose inner calls come back to the executor.
"""
