"""For a program with a loop of its own: the definitions for some messages, and the results of some calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call, Result, failure
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json, dig
from toolbridge.core.sign_in import SignInLink
from toolbridge.core.tools import CALL_TOOL
from toolbridge.dialects.chat import CHAT, check_calls, read_calls
from toolbridge.dialects.translation import Translation
from toolbridge.execution.approvals import Approver, Grants, awaiting_admin, show_calls
from toolbridge.execution.batch import Batch
from toolbridge.execution.executor import Executor
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.listed_approvals import ListedApprovals
from toolbridge.execution.toolbox import Toolbox
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.loop.query import query_of
from toolbridge.loop.turn import Services
from toolbridge.memory.conversation import Conversation
from toolbridge.policy.access import is_switched_off
from toolbridge.profiles.providers import Profile
from toolbridge.selection import Match
from toolbridge.telemetry import SelectionSpan

_ANY_PROVIDER = Profile()
_AFTER_HELD = failure("not run, because an earlier call is held for approval. Send it again with that call.")
_GOES_ON = "The same code, unchanged, goes on from here, and repeats no call."


@dataclass(frozen=True)
class Selection:
    """The tools to give a model for a conversation."""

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
    """The results of a reply's calls."""

    calls: list[Call]
    results: dict[str, Result]
    held: list[str]
    """The ids of the calls that wait for approval."""
    sign_in: list[SignInLink]
    """Links for the user, which must not be shown to the model."""
    structured: dict[str, Any]
    """The structured content of each result, or None."""

    @property
    def messages(self) -> list[Json]:
        """One tool message for each call, and then a user message with the images, if there are any."""
        return CHAT.answer(self.calls, self.results, [], "after")


async def select(services: Services, toolbox: Toolbox, messages: object, limit: int) -> Selection:
    caller = toolbox.caller
    request = CHAT.read_request({"model": "", "messages": messages})
    conversation = Conversation(services.archive, Translation(request, CHAT), "", caller, Grants())
    history, offered = conversation.history, OfferedTools(toolbox, services.selector)
    if not is_switched_off(caller.options.tools):
        with services.telemetry.request("library", caller), SelectionSpan() as span:
            await toolbox.recall()
            await conversation.recall(splice=True)
            await offered.select(conversation, caller.options.tools)
            span.chose(
                toolbox.tools,
                offered.block.by_name,
                offered.added.listed_names,
                offered.names,
                history.current.own_texts,
            )
    tools = toolbox.tools
    query = query_of(conversation, tools, caller)
    ranking = await services.selector.rank(tools, query, limit) if limit and tools else []
    definitions, _ = offered.sendable().fitted(_ANY_PROVIDER)
    return Selection([*definitions], offered.tail, ranking, offered.tokens())


async def call(
    services: Services,
    caller: Caller,
    executor: Executor,
    tool_calls: Sequence[Json],
    approval: Approver | Sequence[str] | None,
) -> Answers:
    entries = check_calls(tool_calls, "tool_calls")
    ids = [entry["id"] for entry in entries]
    if not all(ids) or len(set(ids)) < len(ids):
        raise RequestError("tool_calls", "must each have an id of their own")
    calls = read_calls(entries)
    journal = await Journal.for_request(services.store, caller, entries, keeps_responses=True)
    # Whoever has `search_tools` from `select` has `call_tool` too, and reaches what it finds through that.
    batch = partial(Batch, calls, journal, offered=(CALL_TOOL,))
    with services.telemetry.request("library", caller):
        if isinstance(approval, Sequence):
            listed = ListedApprovals(services.store, caller, approval)
            execution = await executor.run(batch(listed.verdict_on))
            await listed.note(execution)
        else:
            execution = await executor.run(batch(approval))
    await journal.mark_answered()
    results = execution.results
    way_on = (
        "If the user agrees, send the call again with its id in `approve`."
        if approval is not None
        else "The program must pass `approve` to `Bridge.open`, or list the tool in `policy.allow`."
    )
    if waiting := awaiting_admin(execution.held):
        way_on = f"{waiting} {way_on}"
    held_ids = [*dict.fromkeys(held.outer_id for held in execution.held)]
    for call_id in held_ids:
        shown = show_calls([held for held in execution.held if held.outer_id == call_id])
        so_far = execution.scripts_so_far.get(call_id)
        if so_far is None:
            results[call_id] = failure(f"held for approval, and not run:\n{shown}\n{way_on}")
        else:
            lines = [
                "the script is held for approval of this, which has not run:",
                shown,
                way_on,
                _GOES_ON,
                so_far,
            ]
            results[call_id] = failure("\n".join(lines).rstrip())
    structured = {
        call_id: dig(outcome.response, "result", "structuredContent")
        for call_id, outcome in execution.outcomes.items()
    }
    return Answers(
        calls,
        {each.id: results.get(each.id, _AFTER_HELD) for each in calls},
        held_ids,
        executor.sign_in.links,
        structured,
    )
