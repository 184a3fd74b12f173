"""The checks of `toolbridge doctor`. Each yields a `findings.Finding`, and `commands.doctor` prints them.

`checkup` starts a bridge and checks its config and servers, `upstreams` tries a tool call on each upstream,
and `catalogue` reviews the tools' descriptions and schemas, with `likeness` to find duplicates.
"""
