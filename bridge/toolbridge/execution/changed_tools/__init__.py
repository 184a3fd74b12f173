"""Remembering each tool's definition, so that none changes unseen. The rules are in `policy/changes.py`.

`watcher` shows each list in use to its `tracker`, which compares it from memory at once and then brings the store up
to date. `stored` is what the store holds, and `review` lists and accepts the changes that are pending there.
"""
