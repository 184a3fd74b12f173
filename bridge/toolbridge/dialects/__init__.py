"""The three model APIs (chat completions, Messages, Responses), each behind one interface and on plain dicts.

`base` is the interface. Each API is a package with the same files:

    __init__    the `Dialect`: what the loop does to a history, and how a request goes upstream
    requests    checks and reads a client's request
    replies     reads an upstream's reply, whole or streamed
    writer      writes the client's one reply from all the rounds of a turn
    converter   converts requests and replies to and from chat completions

`translation` joins two converters when the client and the upstream speak different APIs. `settings` and `ordering`
fit a request's settings and the order of its roles to a model. `prompted` gives tools to a model that has none.
`added_tools` has the providers' forms for tools that join a conversation.
`shown` words the bridge's work for a user and takes it back out of a history, as `responses/mcp_items` does with items.
`common`, `checks`, `usage`, `cache_markers` and `streamed_arguments` hold what the APIs share.
"""
