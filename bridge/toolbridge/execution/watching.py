"""How an executor tells of each call while it happens."""

from toolbridge.core.calls import Ending, Result
from toolbridge.execution.planning import PlannedCall
from toolbridge.servers.context import RequestContext


class CallWatcher:
    """Is told of calls, each by a `place` that is the same if the call is repeated. This one takes no notice."""

    def started(self, place: str, planned: PlannedCall, context: RequestContext) -> RequestContext:
        """Gives the context for the call's request: `context`, or one that hears of its progress."""
        return context

    def ended(self, place: str, planned: PlannedCall, ending: Ending, result: Result) -> None:
        """A call that was refused, or whose result comes from a journal, ends without having started."""
