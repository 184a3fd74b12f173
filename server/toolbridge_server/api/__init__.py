"""The HTTP API.

`models` has the routes that providers define, with the tool loop behind them. Unknown ones go to `relay`.
`tools` and `operations` have the bridge's own routes, which `openapi.json` describes.
"""
