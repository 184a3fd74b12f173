"""How the bridge and a worker speak: a byte for the kind of frame, four for its length, then UTF-8."""

import struct

HEADER = struct.Struct("!cI")

# From the bridge
JOB, ANSWER = b"J", b"A"
# From the worker
READY, PRINTED, QUESTION, END = b"R", b"P", b"Q", b"E"
STOPPED = b"S"
"""The worker is exiting. The text says why."""


def frame(kind: bytes, data: bytes) -> bytes:
    return HEADER.pack(kind, len(data)) + data
