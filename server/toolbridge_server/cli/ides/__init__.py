"""`toolbridge import` and `toolbridge connect`.

`clients` says where each IDE keeps things, `survey` reads them, `merging` adds servers to the user's config,
`connecting` decides what may move behind the bridge, and `journal` remembers it for `--undo`.
"""
