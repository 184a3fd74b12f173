"""Clients resend only what they saw. This remembers the rest of each turn, and puts it back.

`conversation` is the way in. It cuts the client's `history` into exchanges, finds their `records` in the `archive`,
and rebuilds the `transcript` that the model saw, with `stubs` where it has grown too large. `block` holds its
function definitions. `checkpoints` spare a long conversation most of that work. `unfinished` finds the turns whose
replies never arrived. `responses` keeps what clients of the Responses API refer to by id.
"""
