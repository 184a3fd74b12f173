"""The doors' whole interface to the bridge, and the owner of the parts that live as long as it does."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

import anyio

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.core.tools import CALL_TOOL, Catalogue
from toolbridge.dialects.base import Request
from toolbridge.dialects.responses import RESPONSES
from toolbridge.dialects.responses.mcp_items import without_own_server
from toolbridge.dialects.shown import without_shown
from toolbridge.execution.approvals import Approver, Grants, ScriptApprover
from toolbridge.execution.artifacts import Artifacts
from toolbridge.execution.attachments import Attachments
from toolbridge.execution.batch import Batch, Execution
from toolbridge.execution.changed_tools.watcher import ChangeWatcher
from toolbridge.execution.executor import Executor
from toolbridge.execution.held_calls import HeldCalls
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.limits import Counts
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.scripts.capacity import ScriptCapacity
from toolbridge.execution.toolbox import Toolbox
from toolbridge.history import History, open_history
from toolbridge.history.recorder import Recorder
from toolbridge.loop import own_loop
from toolbridge.loop.offered_tools import OfferedTools
from toolbridge.loop.own_loop import Answers, Selection
from toolbridge.loop.stream import Output
from toolbridge.loop.turn import Services, Turn
from toolbridge.memory.archive import Archive
from toolbridge.memory.responses import StoredResponses
from toolbridge.profiles.clients import are_background_tools, is_background_prompt
from toolbridge.selection import Query, Selector
from toolbridge.servers.context import NO_CLIENT, RequestContext
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.server import Server
from toolbridge.store import open_store
from toolbridge.telemetry import Telemetry
from toolbridge.upstreams import Router, Upstream

if TYPE_CHECKING:
    from toolbridge.servers.sign_in import SignIns

log = logging.getLogger(__name__)

_INDEX_DELAY_S = 1.0
# As long as the longest names that providers give models, which are Amazon's.
LONGEST_NAME = 2048
_TOOL_NAME_CHARACTERS = 250_000


class Engine:
    """One running bridge. A door turns its request into a `Caller` and one call of a method here."""

    def __init__(self, config: Config, *, is_inspection: bool = False) -> None:
        self.config = config
        self.needs_key = False
        """Whether there have been keys or an issuer in this run. Removing the last one must not let everyone in."""
        self.telemetry = Telemetry()
        self.store = open_store(config)
        self._history = open_history(self.store)
        self._recorder = Recorder(self._history, lambda: self.config.history.payloads)
        self.telemetry.watch(self._recorder)
        self.selector = Selector(config.selection, self.store)
        self.upstreams = Router()
        self.held_calls = HeldCalls(self.store)
        self._scripts = ScriptCapacity(self.store)
        self.artifacts = Artifacts(self.store)
        self._archive = Archive(self.store)
        self._counts = Counts(self.store)
        self._indexing: asyncio.TimerHandle | None = None
        self._pool = ServerPool(on_change=self._lists_changed, store=self.store)
        self.changes = ChangeWatcher(self.store, self._pool, lambda: self.config, withdraws=not is_inspection)

    @classmethod
    @asynccontextmanager
    async def running(cls, config: Config, *, is_inspection: bool = False) -> AsyncIterator["Engine"]:
        """Start the servers without waiting for them, and stop them on the way out."""
        engine = cls(config, is_inspection=is_inspection)
        try:
            engine.reload(config)
            yield engine
        finally:
            with anyio.CancelScope(shield=True):
                await engine._scripts.close()
                await engine._pool.close()
                await engine.changes.close()
                if engine._indexing:
                    engine._indexing.cancel()
                await engine.upstreams.aclose()
                await engine._recorder.close()
                await engine.selector.finish_learning()
                await engine.store.close()
                engine.selector.close()

    @classmethod
    def inspecting(cls, config: Config) -> AbstractAsyncContextManager["Engine"]:
        """`running`, to look at the servers: all start now, nothing is embedded, and no pending change is dropped."""
        servers = {name: entry.model_copy(update={"lazy": False}) for name, entry in config.servers.items()}
        selection = config.selection.model_copy(update={"model": False})
        return cls.running(
            config.model_copy(update={"servers": servers, "selection": selection}), is_inspection=True
        )

    def reload(self, config: Config) -> None:
        """Switch to `config`. Servers whose entries are unchanged, or newly broken, keep running."""
        before = self.config
        if (config.store, config.retention_days) != (before.store, before.retention_days):
            log.warning("a change to `store` or `retention_days` takes effect at the next start")
        if config.selection != before.selection:
            self.selector.close()
            self.selector = Selector(config.selection, self.store)
        kept = {name: entry for name, entry in before.servers.items() if name in config.broken_servers}
        for name, problem in config.broken_servers.items():
            log.error(
                "%s (server %s %s)",
                problem,
                name,
                "keeps its last good entry" if name in kept else "is left out",
            )
        self.config = config.model_copy(update={"servers": kept | config.servers})
        if self.needs_key and not config.needs_key:
            log.warning(
                "no key is left, so every request is refused; add one, or restart to run without keys"
            )
        if config.groups and not config.auth:
            log.warning("nobody can be in one of the `groups` until `auth` names an issuer")
        if config.auth and not config.groups:
            log.warning("every token is refused until `groups` gives its user some rights")
        self.needs_key |= config.needs_key
        if config.loop.scripts and self.why_no_sandbox:
            log.warning("models get no run_script: %s", self.why_no_sandbox)
        self._pool.apply(self.config.servers)
        self._pool.keep_keys(self.config.keys)

    @property
    def ready(self) -> bool:
        return self.servers_settled and self.selector.ready

    @property
    def why_no_sandbox(self) -> str | None:
        return self._scripts.why_unavailable

    async def prepare_scripts(self) -> None:
        """Do now what this machine's first script would wait for."""
        if self.config.loop.scripts:
            await self._scripts.prepare()

    async def wait_ready(self) -> None:
        """Wait for the servers and for the ranking model."""
        await self.wait_for_servers()
        await self.selector.wait_ready()

    async def history(self) -> History:
        """The history, with all that this process has done so far."""
        await self._recorder.flush()
        return self._history

    # Servers and their tools

    @property
    def servers(self) -> Mapping[str, Server]:
        return self._pool.servers

    @property
    def servers_settled(self) -> bool:
        """Whether every server has come up or been given up on."""
        return self._pool.settled

    async def wait_for_servers(self) -> None:
        await self._pool.wait_settled()
        await self.changes.wait_sure(Caller())

    @property
    def forwarded_headers(self) -> set[str]:
        """The request headers that some server is to be sent."""
        return self._pool.forwarded_headers

    @property
    def host(self) -> RequestContext | None:
        """The bridge's only client, if it has just one."""
        return self._pool.host

    @property
    def sign_ins(self) -> "SignIns":
        return self._pool.sign_ins

    def serve_only(self, host: RequestContext) -> None:
        """Make the servers that start from now on this client's own, as if it had started them."""
        self._pool.host = host

    def catalogue(self, caller: Caller) -> Catalogue:
        """Every tool, denied and hidden ones included, for an operator to look at."""
        return self.changes.catalogue(caller, with_hidden=True)

    def toolbox(
        self, caller: Caller, client_tools: frozenset[str] = frozenset(), roots: Sequence[Json] | None = None
    ) -> Toolbox:
        """What `caller` may use."""
        return Toolbox(
            lambda: self.config,
            self._pool,
            self.changes,
            self._counts,
            caller,
            client_tools,
            roots,
            has_sandbox=not self.why_no_sandbox,
        )

    # Turns

    async def open_turn(
        self,
        request: Request,
        caller: Caller,
        output: Output,
        approver: Approver | None = None,
        *,
        upstream: Upstream | None = None,
        grants: Grants | None = None,
    ) -> Turn:
        """The turn that answers a chat request, ready to `run`. Its `upstream` is by default the config's."""
        _check_names(request)
        await self._admit(request, caller.named(request.user))
        responses = self.stored_responses(caller, request.user) if request.dialect is RESPONSES else None
        if responses:
            request = await responses.resolve(request)
        if "mcp" in request.hosted_tools:
            declared, request = (
                request,
                without_own_server(request, is_native=caller.options.show == "native"),
            )
            if request is not declared:
                caller = caller.with_options(show=caller.options.show or "native")
        request = without_shown(request)
        if upstream is None:
            upstream = await self.upstreams.for_model(
                request.model, self.config, caller, request.dialect.name
            )
        caller = caller.named(request.user)
        if request.tools_off:
            caller = caller.with_options(tools="none")
        elif _is_background(request):
            caller = caller.with_options(tools="none", conversation=None)
        # Some tools that a provider defines, such as a shell, are the client's to run.
        toolbox = self.toolbox(caller, request.client_tools | request.hosted_tools)
        return Turn(
            self._services, toolbox, request, upstream, output, approver, responses, grants or Grants()
        )

    async def _admit(self, request: Request, caller: Caller) -> None:
        toolbox = self.toolbox(caller)
        rights, allowance = toolbox.rights, toolbox.allowance
        rights.require_model(request.model)
        rights.require_models_in(request.body)
        await allowance.require_tokens()
        await allowance.take_request()

    async def count_tokens(self, request: Request, caller: Caller) -> Json:
        """The input tokens of the first upstream request that a turn would send."""
        return await (await self.open_turn(request, caller, Output())).count()

    def stored_responses(self, caller: Caller, user: str | None = None) -> StoredResponses:
        return StoredResponses(self.store, caller, user)

    # Selecting and calling, without a model

    async def select_tools(self, caller: Caller, messages: object, limit: int) -> Selection:
        """The tools for a conversation in chat-completions messages, with the best `limit` ranked."""
        return await own_loop.select(self._services, self.toolbox(caller), messages, limit)

    async def preview(self, caller: Caller, query: Query) -> OfferedTools:
        """What a conversation that opens with `query` is offered."""
        offered = OfferedTools(self.toolbox(caller), self.selector)
        await offered.open(query)
        return offered

    async def call_tools(
        self, caller: Caller, tool_calls: Sequence[Json], approval: Approver | Sequence[str] | None
    ) -> Answers:
        """Run the `tool_calls` of a chat-completions reply, with results as a model gets them.

        `approval` is a way to ask the user, or the ids of the calls that they have approved.
        """
        return await own_loop.call(self._services, caller, self._executor(caller), tool_calls, approval)

    async def call_tool(
        self,
        caller: Caller,
        call: Call,
        approver: Approver | None,
        *,
        door: str,
        client: str | None = None,
        script_approver: ScriptApprover | None = None,
        context: RequestContext = NO_CLIENT,
        introduced: Collection[str] = (),
    ) -> Execution:
        """Run one call for a client that wants the server's result whole."""
        # Answers to a server's questions make a new step of the call.
        answers = {name: value for name, value in context.extra_params.items() if name != "_meta"}
        journal = await Journal.for_call(self.store, caller, call, answers)
        batch = Batch(
            [call],
            journal,
            approver,
            slot=lambda _: "call",
            offered={CALL_TOOL},
            introduced=introduced,
            script_approver=script_approver,
        )
        with self.telemetry.request(door, caller) as request:
            request.sent_with(client)
            return await self._executor(caller, context, whole_results=True).run(batch)

    @property
    def _services(self) -> Services:
        return Services(self.store, self._archive, self.selector, self.telemetry, self._scripts)

    def _executor(
        self, caller: Caller, context: RequestContext = NO_CLIENT, *, whole_results: bool = False
    ) -> Executor:
        long_results = LongResults(self.store, caller, self.config.loop.max_result_tokens)
        toolbox = self.toolbox(caller)
        return Executor(
            toolbox,
            self.selector,
            long_results,
            self._scripts,
            self.held_calls,
            Attachments(self.store, toolbox, keeps_files=not whole_results),
            context=context,
            whole_results=whole_results,
        )

    def _lists_changed(self) -> None:
        self.changes.see_shared_lists()
        self._index_soon()

    def _index_soon(self) -> None:
        if self.host:
            # An IDE keeps a bridge for each window, and most never search. The first search builds the index.
            return
        # Servers come up one by one, and a catalogue for each of them would take quadratic time.
        if self._pool.settled:
            self._index()
        elif self._indexing is None:
            self._indexing = asyncio.get_running_loop().call_later(_INDEX_DELAY_S, self._index)

    def _index(self) -> None:
        if self._indexing:
            self._indexing.cancel()
            self._indexing = None
        self.selector.prepare(self.toolbox(Caller()).tools.whole)


def _check_names(request: Request) -> None:
    """Names outlive their request, as the keys of caches and in the console."""
    tools = request.client_tools | request.hosted_tools
    longest = {"model": request.model, "user": request.user or "", "tools": max(tools, key=len, default="")}
    for field, name in longest.items():
        if len(name) > LONGEST_NAME:
            raise RequestError(field, f"has a name of over {LONGEST_NAME:,} characters")
    if sum(map(len, tools)) > _TOOL_NAME_CHARACTERS:
        raise RequestError("tools", f"must have at most {_TOOL_NAME_CHARACTERS:,} characters of names in all")


def _is_background(request: Request) -> bool:
    ends = map(request.dialect.summarize, request.items[:1] + request.items[-1:])
    return are_background_tools(request.client_tools) or any(
        end.role == role and is_background_prompt(end.text, role)
        for end, role in zip(ends, ("system", "user"), strict=False)
    )
