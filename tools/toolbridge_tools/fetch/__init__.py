"""The `fetch` server. `server` has the tool, which gets a page with `download` and converts it with `markdown`.

Nothing is imported here, so that the worker process that converts a page loads only `markdown`.
"""
