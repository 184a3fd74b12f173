"""Picks the tools that a conversation needs.

`ranking` orders the tools by how well they fit a `Query`. `selector` and `tiers` cut that order into a
`ToolSelection`, which is plain data: the tools that get a function definition, and those that are only listed.
`presenter` turns the listed ones into text for the model, a line of `signatures` each. A signature is made of
`notation` for the schemas and `prose` for the descriptions. `learning` keeps what the ranking has learned from use.
`client_tools` makes a catalogue of a client's own tools.
"""

from toolbridge.selection.presenter import present, present_instructions, tails_in, tools_listed_in
from toolbridge.selection.ranking import Match, Query
from toolbridge.selection.selector import Selector
from toolbridge.selection.signatures import Detail, describe, return_types, signature
from toolbridge.selection.tiers import ToolSelection

__all__ = [
    "Detail",
    "Match",
    "Query",
    "Selector",
    "ToolSelection",
    "describe",
    "present",
    "present_instructions",
    "return_types",
    "signature",
    "tails_in",
    "tools_listed_in",
]
