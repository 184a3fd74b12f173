"""Picks the tools that a conversation needs."""

from toolbridge.config.model import SelectionSettings
from toolbridge.core.tokens import Saving
from toolbridge.selection.offer import Offer
from toolbridge.selection.own_tools import call_tool_definition, search_tools_definition
from toolbridge.selection.ranking import Match, Query
from toolbridge.selection.selector import Selector
from toolbridge.selection.signatures import describe, signature

__all__ = [
    "Match",
    "Offer",
    "Query",
    "Saving",
    "SelectionSettings",
    "Selector",
    "call_tool_definition",
    "describe",
    "search_tools_definition",
    "signature",
]
