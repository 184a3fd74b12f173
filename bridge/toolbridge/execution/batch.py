"""The calls that the executor is given, and how far it got with them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from toolbridge.core.calls import Call, Outcome, Result
from toolbridge.core.tools import EMPTY_CATALOGUE, Catalogue, Tool
from toolbridge.execution.approvals import Approver, ScriptApprover
from toolbridge.execution.idempotency import Journal
from toolbridge.execution.planning import ValidatedCall


@dataclass(frozen=True)
class Batch:
    """The calls of one reply of a model, or of one step of a script, and the terms on which they run."""

    calls: Sequence[Call]
    journal: Journal
    approver: Approver | None = None
    """With none, a call that needs approval is held."""
    slot: Callable[[Call], str] = attrgetter("id")
    """A call's place in the journal, which must be the same when the work is repeated."""
    done: Collection[str] = ()
    """The ids of the calls that were answered, or handed to the client, before the batch was suspended."""
    must_ask: Collection[str] = ()
    """The ids of the calls that go to the approver whatever the policy says now, since they were held."""
    parallel: bool = True
    offered: Collection[str] = ()
    """The tools that the model has been told of."""
    deferred: Catalogue = EMPTY_CATALOGUE
    """The client's tools that a search finds, and that `call_tool` reaches."""
    introduced: Collection[str] = ()
    """The servers whose instructions it has been given, besides those of the `offered` tools."""
    veto: Callable[[str], str | None] = lambda name: None
    """Why the request's `tool_choice` forbids a call of this tool, if it does."""
    place: str | None = None
    """Names a chat's round before and after its holds. Elsewhere a held script is found by its code."""
    script_approver: ScriptApprover | None = None
    """Is asked about a script's calls in place of `approver`."""
    is_inner: bool = False
    """A script makes these calls, so their results go to no model."""
    is_gated: Callable[[Tool], bool] = lambda tool: False
    """Whether a call of this tool needs approval here, whatever its effect."""


@dataclass
class Execution:
    """How far a batch got. A call with no outcome is held, is the client's, or waits behind one that is."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """By call id."""
    held: list[ValidatedCall] = field(default_factory=list)
    """The call that stopped the batch, and every later one that needs approval too."""
    for_client: list[Call] = field(default_factory=list)
    scripts_so_far: dict[str, str] = field(default_factory=dict)
    """The account of a held script's calls, by its id."""

    @property
    def results(self) -> dict[str, Result]:
        return {call_id: outcome.result for call_id, outcome in self.outcomes.items()}
