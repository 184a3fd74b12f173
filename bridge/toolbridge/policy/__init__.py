"""The rules that decide who may use what: `rights` of keys and groups, and `access` to each tool."""
