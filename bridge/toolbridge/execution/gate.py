"""The executor's policy and approval steps: which calls need a yes, and getting it from all who must give one."""

from dataclasses import replace

from toolbridge.execution.approvals import ALWAYS, HELD, Grants, Verdict
from toolbridge.execution.batch import Batch
from toolbridge.execution.held_calls import HeldCalls
from toolbridge.execution.planning import PlannedCall, ValidatedCall
from toolbridge.execution.toolbox import Toolbox


class ApprovalGate:
    """Decides, for one request, whether each of its calls may run."""

    def __init__(self, toolbox: Toolbox, held_calls: HeldCalls, grants: Grants) -> None:
        self._toolbox = toolbox
        self._held_calls = held_calls
        self._grants = grants
        self._approvals: dict[str, Verdict] = {}
        """By call id, until the call runs."""

    def to_approve(self, planned: PlannedCall, batch: Batch) -> ValidatedCall | None:
        """The call, if it needs approval."""
        if not isinstance(planned, ValidatedCall):
            return None
        is_gated = planned.call.id in batch.must_ask or (
            (self._toolbox.needs_approval(planned.tool) or batch.is_gated(planned.tool))
            # A user's standing approval is not an admin's.
            and (self._toolbox.needs_admin(planned.tool) or not self._grants.covers(planned))
        )
        # What has begun was decided then, and now only its stored outcome is fetched.
        return planned if is_gated and not batch.journal.has_begun(batch.slot(planned.call)) else None

    async def verdict_on(self, asked: ValidatedCall, batch: Batch) -> Verdict:
        """Ask about a call. A yes is kept until the call runs."""
        verdict = await self._ask(asked, batch)
        if verdict.decision in ("once", "always"):
            self._approvals[asked.call.id] = verdict
        if verdict.decision == "always":
            self._grants.add(asked)
        return verdict

    def take_approval(self, planned: PlannedCall) -> str | None:
        """Who approved a call that is about to run, if anyone had to."""
        verdict = self._approvals.pop(planned.call.id, None)
        if verdict is None and isinstance(planned, ValidatedCall) and self._grants.covers(planned):
            verdict = ALWAYS
        return self.who_gave(verdict) if verdict else None

    def who_gave(self, verdict: Verdict) -> str:
        return verdict.by or self._toolbox.caller.identity.name or "the user"

    async def as_held(self, call: ValidatedCall) -> ValidatedCall:
        """The call as a hold shows it. If it needs an admin, this puts it before them."""
        return replace(call, awaits_admin=await self._ask_admin(call, spend=False) == HELD)

    async def _ask(self, asked: ValidatedCall, batch: Batch) -> Verdict:
        """An admin comes first, who may take long: a user's yes lasts only for its request."""
        admins = await self._ask_admin(asked, spend=False)
        if admins and admins.decision == "refused":
            await self._ask_admin(asked, spend=True)
        if admins and admins.decision != "once":
            return admins
        users = await batch.approver(asked) if batch.approver else HELD
        if users.decision == "held":
            return users
        admins = await self._ask_admin(asked, spend=True)
        if admins is None or users.decision == "refused":
            return users
        is_agreed = admins.decision == "once"
        return replace(admins, by=f"{self.who_gave(users)} and {admins.by}") if is_agreed else admins

    async def _ask_admin(self, asked: ValidatedCall, *, spend: bool) -> Verdict | None:
        """None if the call needs no admin."""
        toolbox = self._toolbox
        if not toolbox.needs_admin(asked.tool):
            return None
        timeout_s = toolbox.config.policy.approval_timeout_s
        return await self._held_calls.ask_admin(asked, toolbox.caller, timeout_s, spend=spend)
