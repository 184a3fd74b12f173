"""The `fetch` server. Nothing is imported here, so that a worker process loads only `markdown`."""
