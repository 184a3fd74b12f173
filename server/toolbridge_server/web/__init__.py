"""What the HTTP doors share.

A request arrives on one of the `connections`, and passes through `middleware` and then `auth`. Its handler reads and
answers it with `responses`, which leaves a compressed body to `compression`.
`auth` asks `identities` whose key or token a request has. `issuer` checks tokens, and `protected_resource` says where
to get one. `azure_paths` first rewrites the paths of Azure's clients.
`views` gives tools their JSON form.
"""
