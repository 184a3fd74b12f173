"""What `tool_choice` means over several rounds."""

from toolbridge.core.tools import CALL_TOOL, READ_RESOURCE, READ_RESULT, SEARCH_TOOLS
from toolbridge.dialects.base import ToolChoice
from toolbridge.memory.records import Round


def veto(choice: ToolChoice, name: str) -> str | None:
    """Why a call to `name` may not run. Not every provider holds its model to the choice."""
    if choice.mode == "none":
        return "tools are switched off for this request. Answer in words."
    if choice.allowed is None or name in choice.allowed or name in (SEARCH_TOOLS, READ_RESULT, READ_RESOURCE):
        return None
    if CALL_TOOL in choice.allowed:
        return None
    return f"this request allows only these tools: {', '.join(choice.allowed) or 'none'}."


def awaits_own_call(choice: ToolChoice, client_tools: frozenset[str]) -> bool:
    """Whether the client forces a call that it could answer itself, as for structured output. It reads no text."""
    is_its_own = not client_tools.isdisjoint(choice.names) if choice.names else bool(client_tools)
    return choice.mode == "required" and is_its_own


def relaxed(choice: ToolChoice, done: Round, client_tools: frozenset[str]) -> ToolChoice:
    """The choice for the round after `done`. One that stayed forced would never let the model answer."""
    if choice.mode != "required" or awaits_own_call(choice, client_tools):
        return choice
    is_met = any(
        result.ran or (call.name in choice.names and not result.is_error)
        for call in done.calls
        if (result := done.results.get(call.id))
    )
    return ToolChoice(allowed=choice.allowed) if is_met else choice
