"""The bridge as a client of MCP servers.

The `pool` holds a `server` for each config entry. A server keeps an `inventory` of what it offers, and replaces its
`connection` whenever that is lost, after a `back_off`, or ends it when it is `idling`. `redaction` masks the
secrets in its errors, and a `broadcast` wakes those who wait for it to change.

A connection makes its `handshake` and reads its lists (`listing`) through a `channel`, over `stdio` or a `remote`
transport (with `oauth` logins). Those bound what they read (`framing`, `bodies`) and report to it through `transport`.
Each request carries a `context`, the client that it is made for, and `pending` works out which request a server's
question belongs to. `cycles` stops a bridge from being its own server, and the `watchdog` sees that no server's process
outlives it.

A `per_user` or `forward_headers` server has a copy for each caller who is using it. What such a copy lists is that
caller's (`own_lists`), and `catalogues` adds the lists up. A user's `sign_in` leaves their tokens in the `token_store`.

Messages are plain dicts (`protocol`), since the SDK's models would lose a whole list over one odd tool. The SDK is
slow to import, so only `connection`, `sign_in` and the modules below them do so.
"""
