"""OpenAI's chat completions, as the many servers that imitate it speak it."""

from toolbridge.dialects.chat.dialect import ChatDialect

CHAT = ChatDialect()
