"""What the HTTP doors share.

A request passes through `middleware` and then `auth`. Its handler reads and answers it with `responses`.
`views` gives tools their JSON form.
"""
