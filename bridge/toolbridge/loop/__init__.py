"""The tool loop, for every API, streamed or not.

A `turn` runs the rounds. Before the first, `offered_tools` picks the tools for the conversation's `query`. In each,
`model_client` sends what `request_builder` wrote and passes the reply to the client through `stream`; the executor then
runs its calls, as far as `tool_choice` allows. If the provider refuses a request, `mending` changes it, or `rerouting`
has the turn start again another way. `refused_images` puts a note in the place of an image. `showing` tells the
client of the calls. `deferred_tools` says which of the client's own tools are selected too, and `native_tools` gives
listed tools real definitions where the provider takes them. `holding` is the turn's side of approval, and `metering`
counts each request's tokens against a limit. `savings` estimates what selection saved. `own_loop` serves a program that
runs the rounds itself.
"""
