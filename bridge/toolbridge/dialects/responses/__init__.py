"""OpenAI's Responses API.

An item is an entry of `input`, and `instructions` is the first item, under a role of its own. The upstream always
gets the whole history, because the client's response ids are the bridge's and may each stand for several of its own.
"""

from toolbridge.dialects.responses.dialect import ResponsesDialect

RESPONSES = ResponsesDialect()
