"""Anthropic's Messages API.

An item is a message. The `system` field is the first item, under a role of its own, and a user message that holds
both results and other blocks is two items. `write_request` undoes both.
"""

from toolbridge.dialects.messages.dialect import MessagesDialect

MESSAGES = MessagesDialect()
