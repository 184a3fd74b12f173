"""The MCP endpoint.

A transport (`http`, `stdio`) makes an `exchange` of each request in a `session`, and hands it to the `endpoint`,
which routes it to `tools`, `prompts` or `resources`. `revisions` and `parking` bridge the old and the new protocol.
Messages stay plain dicts: the SDK's server would refuse a whole list or result over one part that it does not know.
"""
