"""The MCP endpoint.

A transport (`http`, `stdio`) makes an `exchange` of each request in a `session`, and hands it to the `endpoint`,
which routes it to `tools`, `prompts` or `resources`. `revisions` and `parking` bridge the old and the new protocol.

The SDK supplies the schemas (`validity`), the header rules and URI templates, but not the server. Its server does not
carry a question from one revision to the other, fails a whole list or result over one odd part, must choose between
plain JSON and progress for all requests at once, and has to be imported before a handshake can be answered.
"""
