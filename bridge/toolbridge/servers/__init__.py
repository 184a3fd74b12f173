"""The bridge as a client of MCP servers.

The `pool` holds a `server` for each config entry. A server keeps an `inventory` of what it offers, and replaces its
`connection` whenever that is lost, or ends it when it is `idling`. A connection makes its `handshake` and reads its
lists (`listing`) through a `channel`, over `stdio` or a `remote` transport (with `oauth` logins). Those bound what
they read (`framing`, `bodies`) and report to it through `transport`. Each request carries a `context`, the client
that it is made for, and `pending` works out which request a server's question belongs to. `cycles` stops a bridge
from being its own server.

Messages are plain dicts (`protocol`), since the SDK's models would lose a whole list over one odd tool. The SDK is
slow to import, so only `connection` and the modules below it do so.
"""
