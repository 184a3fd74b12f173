"""The rules that decide who may use what: `rights` of keys and groups, and `access` to each tool.

`changes` says what holds for a tool that is not as it was accepted, and `differences` shows how it differs.
"""
