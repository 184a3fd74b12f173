"""Picks the tools that a conversation needs."""

from toolbridge.ranking import Match, Need
from toolbridge.selection.offer import Offer
from toolbridge.selection.own_tools import call_tool_definition, search_tools_definition
from toolbridge.selection.saving import Saving
from toolbridge.selection.selector import Selector
from toolbridge.selection.settings import SelectionSettings
from toolbridge.selection.signatures import describe, signature

__all__ = [
    "Match",
    "Need",
    "Offer",
    "Saving",
    "SelectionSettings",
    "Selector",
    "call_tool_definition",
    "describe",
    "search_tools_definition",
    "signature",
]
