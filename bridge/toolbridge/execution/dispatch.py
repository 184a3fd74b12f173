"""The executor's dispatch step: gets the answer to a call that may run, from its server or from the bridge itself."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from toolbridge.core.calls import Outcome, failure, unknown_outcome
from toolbridge.execution.attachments import Attachments
from toolbridge.execution.batch import Batch
from toolbridge.execution.builtin_tools import BuiltinContext
from toolbridge.execution.limits import LimitReached
from toolbridge.execution.long_results import KeptValue, LongResults
from toolbridge.execution.planning import BuiltinCall, PlannedCall, SignInCall, ValidatedCall
from toolbridge.execution.results import value_of, with_text
from toolbridge.execution.signing_in import SignInPrompter, not_run
from toolbridge.execution.toolbox import Toolbox
from toolbridge.selection import Selector
from toolbridge.selection.client_tools import joined
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import NotDelivered, OutcomeUnknown, RpcError
from toolbridge.servers.server import Server

T = TypeVar("T")


class _Changed(NotDelivered):
    """The tool, its server's entry or the caller's right to it has changed since the call was planned."""


class Dispatcher:
    """Makes the calls of one request. It asks nobody and journals nothing, so only the executor may use it."""

    def __init__(
        self,
        toolbox: Toolbox,
        selector: Selector,
        long_results: LongResults,
        attachments: Attachments,
        sign_in: SignInPrompter,
        context: RequestContext,
        *,
        whole_results: bool,
    ) -> None:
        self._toolbox = toolbox
        self._selector = selector
        self._long_results = long_results
        self._attachments = attachments
        self._sign_in = sign_in
        self._context = context
        self._whole_results = whole_results

    async def connect(self, planned: ValidatedCall) -> Server | NotDelivered:
        """A server that starts now may list the tool differently from the list that the call was judged by."""
        try:
            return await self._if_unchanged(
                planned, partial(self._toolbox.connect, planned.tool, self._context)
            )
        except NotDelivered as reason:
            return reason

    def is_unchanged(self, planned: ValidatedCall) -> bool:
        """Whether the tool and its server's entry are still those that the call was judged by."""
        tool = self._toolbox.tools.get(planned.tool.name)
        if tool is None or tool.listing != planned.tool.listing:
            return False
        entry = self._toolbox.entry_of(tool)
        return entry is planned.entry or entry == planned.entry

    async def perform(
        self,
        planned: ValidatedCall | BuiltinCall | SignInCall,
        batch: Batch,
        server: Server | NotDelivered | None,
        context: RequestContext,
    ) -> Outcome:
        """`server` is what `connect` gave."""
        match planned:
            case SignInCall() if isinstance(server, NotDelivered):
                return Outcome(not_run(planned.name, server))
            case SignInCall():
                return Outcome(self._sign_in.success(planned.server))
            case BuiltinCall():
                means = BuiltinContext(
                    joined(self._toolbox.tools, batch.deferred),
                    self._selector,
                    self._long_results,
                    batch.offered,
                    self._toolbox.outages(),
                    partial(self._attachments.read_link, context=context),
                    batch.introduced,
                    self._toolbox.caller,
                )
                return Outcome(await planned.tool.run(planned.arguments, means))
            case ValidatedCall():
                return await self._send(
                    planned, server, context, is_shown=not (self._whole_results or batch.is_inner)
                )

    async def cut_to_size(self, outcome: Outcome, planned: PlannedCall, batch: Batch) -> Outcome:
        """A long result is stored, and its start is shown, unless it goes to a script or is wanted whole."""
        is_by_name = isinstance(planned, ValidatedCall) and planned.call.name == planned.tool.name
        if (
            batch.is_inner
            or (self._whole_results and is_by_name)
            or self._long_results.fits(outcome.result.text)
        ):
            return outcome
        kept = KeptValue(value_of(outcome), planned.tool.server if isinstance(planned, ValidatedCall) else "")
        result = await self._long_results.shorten(outcome.result, kept, for_scripts=self._toolbox.has_scripts)
        # The server's own answer is what an MCP client gets.
        return Outcome(
            result, with_text(outcome.response, result.text) if self._whole_results else outcome.response
        )

    async def _send(
        self,
        planned: ValidatedCall,
        server: Server | NotDelivered | None,
        context: RequestContext,
        *,
        is_shown: bool,
    ) -> Outcome:
        """Send the call to its server. Whatever goes wrong is a result that tells the model so."""
        tool = planned.tool
        try:
            await self._toolbox.allowance.take_call()
        except LimitReached as limit:
            return Outcome(failure(f"{tool.name} was not run. {limit.message}"))
        try:
            if not isinstance(server, Server):
                raise server or _Changed
            raw = await self._if_unchanged(
                planned, partial(server.call_tool, tool.tool, planned.arguments, context)
            )
        except _Changed:
            return Outcome(failure(f"{tool.name} was not run: it has just been changed or removed."))
        except NotDelivered as reason:
            return Outcome(not_run(tool.name, reason))
        except OutcomeUnknown as reason:
            return Outcome(unknown_outcome(f"the server of {tool.name} gave no answer: {reason}"))
        except RpcError as error:
            result = failure(f"{error.message} (MCP error {error.code})", ran=True)
            return Outcome(result, {"error": error.to_json()})
        return Outcome(
            await self._attachments.result_of(raw, tool, server, is_shown=is_shown), {"result": raw}
        )

    async def _if_unchanged(self, planned: ValidatedCall, send: Callable[[], Awaitable[T]]) -> T:
        """`send()`, with a sign-in if need be. The config may change in any wait, so each try is checked first."""

        async def checked() -> T:
            if not self.is_unchanged(planned):
                raise _Changed
            return await send()

        return await self._sign_in.around(planned.tool.server, checked)
