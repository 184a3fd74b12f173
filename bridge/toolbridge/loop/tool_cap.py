"""Keeps a request within the number of tools that its provider takes."""

from toolbridge.catalogue import CALL_TOOL, SEARCH_TOOLS
from toolbridge.dialects.interface import Request
from toolbridge.errors import RequestError
from toolbridge.loop.conversation import Conversation
from toolbridge.loop.offers import Offers, name_in
from toolbridge.selection import call_tool_definition
from toolbridge.toolbox import Toolbox


async def keep_within(
    cap: int, request: Request, offers: Offers, toolbox: Toolbox, conversation: Conversation
) -> None:
    """Definitions that do not fit leave the block, and are reached through signatures and search."""
    theirs = len(toolbox.client_tools)
    block = offers.sendable() if theirs + len(offers.block) > cap else []
    if not block or theirs + len(block) <= cap:
        return
    tools = toolbox.tools
    kept = {SEARCH_TOOLS: toolbox.selector.search_definition(tools), CALL_TOOL: call_tool_definition()}
    kept |= {name_in(each): each for each in block if name_in(each) in (*kept, *request.choice.names)}
    if theirs + len(kept) > cap:
        raise RequestError(
            "tools",
            f"holds {theirs} tools and the bridge needs {len(kept)} more, but the upstream takes {cap}. Send fewer, "
            "raise max_tools in the upstream's profile, or send X-Toolbridge-Tools: none",
        )
    others = [each for each in block if name_in(each) not in kept]
    room = cap - theirs - len(kept)
    offers.replace_block([*kept.values(), *others[:room]])
    if not offers.added.text:
        offers.added = await toolbox.selector.later_turn(tools, conversation.need(tools), offers.offered)
        offers.offered.update(offers.added.described)
