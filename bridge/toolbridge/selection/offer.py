"""What selection adds to a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolbridge.core.json import Json, count_tokens
from toolbridge.core.tools import Tool


@dataclass(frozen=True)
class Offer:
    block: Sequence[Json] = ()
    """Chat-completions function definitions, the bridge's own included."""
    text: str = ""
    """Signatures for the tail of the user's turn, or the answer to a search."""
    described: Sequence[str] = ()
    """Public names of the tools that `text` describes."""
    chosen_tokens: int = 0
    """The size of the part of `block` that depends on the request, and so is in no provider's cache."""

    @property
    def defined(self) -> list[str]:
        """The names in the block."""
        return [definition["function"]["name"] for definition in self.block]

    @property
    def tokens(self) -> int:
        return sum(count_tokens(part) for part in (list(self.block), self.text) if part)

    def tokens_of(self, tool: Tool) -> int:
        """What is spent on one tool."""
        if tool.name in self.defined:
            return tool.tokens
        return sum(count_tokens(line) for line in self.text.split("\n") if line.startswith(f"{tool.name}("))

    def tier(self, name: str) -> str:
        """How the model gets a tool: `block`, `signature` or `search`."""
        return "block" if name in self.defined else "signature" if name in self.described else "search"
