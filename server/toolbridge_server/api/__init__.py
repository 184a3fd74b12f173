"""The HTTP API.

`models` has the routes that providers define. Those that run the tool loop go to `turns`, and unknown ones to `relay`.
`tools` and `operations` have the bridge's own routes, which `openapi.json` describes.
"""
