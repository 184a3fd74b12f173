"""The two failures that are somebody's to fix, as opposed to bugs."""


class ToolError(Exception):
    """A call cannot be done. The model reads the message, so it says what to do instead."""


class SetupError(Exception):
    """A server cannot start. The person who started it reads the message."""
