"""One caller's view of the tools: what they may see, and the running of one call. Every door goes through it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result, failure, unknown_outcome
from toolbridge.core.json import Json
from toolbridge.core.tools import CALL_TOOL, OWN_TOOLS, Catalogue
from toolbridge.execution.long_results import READ_RESULT_DEFINITION, LongResults
from toolbridge.execution.planning import Reread, Search, Step, ValidatedCall
from toolbridge.execution.results import render
from toolbridge.policy.access import Access, needs_approval
from toolbridge.selection import Offer, Query, Selector
from toolbridge.servers.context import NO_CLIENT, RequestContext
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.protocol import NotDelivered, OutcomeUnknown, RpcError
from toolbridge.store import Store


class Toolbox:
    def __init__(
        self,
        current_config: Callable[[], Config],
        pool: ServerPool,
        selector: Selector,
        store: Store,
        caller: Caller,
        client_tools: frozenset[str] = frozenset(),
    ) -> None:
        self._current_config = current_config
        self.pool = pool
        self.selector = selector
        self.store = store
        self.caller = caller
        self.client_tools = client_tools
        self.roots: Sequence[Json] | None = None
        """An MCP client's, if they are known."""
        self.long_results = LongResults(store, caller.scope, self.config.loop.max_result_tokens)
        self._tools: Catalogue | None = None
        self._tools_version = 0

    @property
    def config(self) -> Config:
        return self._current_config()

    @property
    def tools(self) -> Catalogue:
        """What the caller may use at this moment. A reload takes effect even in the middle of a turn."""
        if self._tools is None or self._tools_version != self.pool.version:
            self._tools = self.access.permitted(self.pool.catalogue(self.caller))
            self._tools_version = self.pool.version
        return self._tools

    def is_revoked(self, name: str) -> bool:
        """Whether a tool that is not among `tools` is gone, or only waits for its server to come up."""
        return not (self.pool.may_yet_list(name, self.caller) and self.access.could_permit(name))

    def needs_approval(self, step: Step) -> bool:
        return isinstance(step, ValidatedCall) and needs_approval(self.config.policy, step.tool)

    async def wait_for(self, names: Collection[str]) -> None:
        """Wait for the servers that these tools may belong to, and for no others."""
        while any(
            server.is_awaited
            for name in names
            if name not in self.tools and name not in OWN_TOOLS
            for server in self.pool.may_yet_list(name, self.caller)
        ):
            await self.pool.next_change()

    async def first_offer(self, need: Query) -> Offer:
        """The block and the signatures that open a conversation."""
        await self.pool.wait_briefly(self.caller)
        tools, starting = self.tools, self.pool.is_starting(self.caller)
        if not tools and not starting:
            return Offer()
        offer = await self.selector.first_turn(tools, need, more_to_come=starting)
        if any(definition["function"]["name"] == CALL_TOOL for definition in offer.block):
            return offer
        # The block may not change later, when a result turns out to be too long.
        return replace(offer, block=[*offer.block, READ_RESULT_DEFINITION])

    async def perform(self, step: Step, offered: Collection[str] = ()) -> Result:
        """Carry out one step. Whatever goes wrong is a result that tells the model so."""
        match step:
            case ValidatedCall():
                result, _ = await self.call(step)
                return await self.long_results.shorten(result)
            case Search(query):
                found = await self.selector.search(self.tools, query, offered)
                return Result(found.text, described=tuple(found.described))
            case Reread():
                return await self.long_results.read(step.id, step.offset, step.search)
        return step

    async def call(
        self, run: ValidatedCall, requester: RequestContext = NO_CLIENT
    ) -> tuple[Result, Json | RpcError | None]:
        """What a model is told of a call, and the server's own reply if it gave one."""
        tool = run.tool
        if tool.name not in self.tools:
            return failure(f"{tool.name} is no longer available."), None
        try:
            was_remembered = self.pool.server_for(tool.server, self.caller).inventory.is_remembered
            server = await self.pool.server_for_call(tool.server, self.caller, requester)
            if was_remembered:
                # The call was judged by a list from an earlier run, and a read may have become a write since.
                await server.wait_connected()
                if (current := self.tools.get(tool.name)) is None or current.effect is not tool.effect:
                    return failure(f"{tool.name} was not run: its server has changed or removed it."), None
            reply = await server.call_tool(tool.tool, run.arguments, requester)
        except NotDelivered as reason:
            return failure(f"{tool.name} was not run: its server is unavailable ({reason})."), None
        except OutcomeUnknown as reason:
            return unknown_outcome(f"the server of {tool.name} gave no answer: {reason}"), None
        except RpcError as error:
            return failure(f"{error.message} (MCP error {error.code})", ran=True), error
        return render(reply), reply

    @property
    def access(self) -> Access:
        config, key = self.config, self.caller.identity.key
        key_tools = ("*",) if key is None else config.keys[key].tools if key in config.keys else ()
        return Access(config.policy.deny, key_tools, self.caller.options.tools, self.client_tools)
