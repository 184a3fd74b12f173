"""The MCP endpoint.

A transport (`http`, `stdio`) makes a `ClientRequest` in the client's `session` and hands it to the `endpoint`, which
routes it to `tools`, `aggregation` (prompts), `resources` or `subscriptions`. `revisions` fits the
reply to the client, and `large_results` gets a large one past a limit of the Python SDK.
"New" is the stateless revision of MCP, and "old" those that begin with `initialize`.

The SDK supplies the schemas, the header rules and URI templates, but not the server. Its server does not
carry a question from one revision to the other, fails a whole list or result over one odd part, must choose between
plain JSON and progress for all requests at once, and has to be imported before a handshake can be answered.
"""
