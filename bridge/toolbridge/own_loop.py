"""For a program with a loop of its own: the definitions for some messages, and the results of some calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Result, failure
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.chat.replies import read_calls
from toolbridge.dialects.chat.requests import check_calls
from toolbridge.dialects.translation import Translation
from toolbridge.engine import Engine
from toolbridge.execution.approvals import show_call
from toolbridge.execution.executor import Approver, Held, Runner
from toolbridge.execution.idempotency import Journal
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.memory.conversation import Conversation
from toolbridge.policy.access import is_switched_off
from toolbridge.profiles.fitting import fit_definition
from toolbridge.profiles.providers import Profile
from toolbridge.selection import Match
from toolbridge.telemetry import SelectionSpan

_ANY_PROVIDER = Profile()
_AFTER_HELD = failure("not run, because an earlier call is held for approval. Send it again with that call.")


@dataclass(frozen=True)
class Selection:
    tools: list[Any]
    """Function definitions, for a request's `tools`. They stay the same as the conversation grows."""
    signatures: str
    """More tools, in brief. Append this to the latest user message, and keep it there in later requests."""
    ranking: list[Match]
    """The best tools for the latest user turn."""
    tokens: int
    """What `tools` and `signatures` cost."""


@dataclass(frozen=True)
class Answers:
    calls: list[Call]
    results: dict[str, Result]
    held: list[str]
    """The id of the call that waits for approval, if one does."""

    @property
    def messages(self) -> list[Json]:
        """One tool message for each call, and then a user message with the images, if there are any."""
        return CHAT.answer(self.calls, self.results, [], "after")


async def select(engine: Engine, caller: Caller, messages: object, limit: int) -> Selection:
    toolbox = engine.toolbox(caller)
    request = CHAT.read_request({"model": "", "messages": messages})
    conversation = Conversation(engine.archive, Translation(request, CHAT), "", caller)
    offers = OfferedTools(toolbox)
    if not is_switched_off(caller.options.tools):
        with engine.activity.request("library", caller), SelectionSpan() as span:
            await conversation.recall(splice=True)
            await offers.select(conversation)
            said = conversation.history.current.own_texts
            span.chose(toolbox.tools, offers.block, offers.added.described, offers.offered, said)
    tools = toolbox.tools
    ranking = await toolbox.selector.rank(tools, conversation.need(tools), limit) if limit and tools else []
    definitions = [fit_definition(definition, _ANY_PROVIDER) for definition in offers.sendable()]
    return Selection(definitions, offers.added.text, ranking, offers.tokens())


async def call(
    engine: Engine, caller: Caller, tool_calls: Sequence[Json], approver: Approver | None
) -> Answers:
    entries = check_calls(tool_calls, "tool_calls")
    ids = [entry["id"] for entry in entries]
    if not all(ids) or len(set(ids)) < len(ids):
        raise RequestError("tool_calls", "must each have an id of their own")
    calls = read_calls(entries)
    results: dict[str, Result] = {}
    journal = await Journal.for_request(engine.store, caller, entries)
    with engine.activity.request("library", caller):
        stop = await Runner(engine.toolbox(caller), approver).run(calls, results, journal)
    if not isinstance(stop, Held):
        return Answers(calls, results, [])
    way_on = (
        "If the user agrees, send the call again with its id in `approve`."
        if approver
        else "The program must pass `approve` to `Bridge.open`, or list the tool in `policy.allow`."
    )
    results[stop.call.id] = failure(f"held for approval, and not run:\n{show_call(stop.run)}\n{way_on}")
    return Answers(calls, {each.id: results.get(each.id, _AFTER_HELD) for each in calls}, [stop.call.id])
