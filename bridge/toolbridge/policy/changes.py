"""What counts as a change of a tool, and what holds until somebody accepts it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from toolbridge.core.json import Json, digest, object_at
from toolbridge.core.tools import Catalogue, Effect, Tool

MOST_ABSENT_TOOLS = 5000
_MILDEST_FIRST = (Effect.READ, Effect.WRITE, Effect.DESTRUCTIVE)


def stricter(effect: Effect, other: Effect | None) -> Effect:
    return max(effect, other or effect, key=_MILDEST_FIRST.index)


@dataclass(frozen=True)
class Definition:
    """A tool as its server listed it, and the effect that this meant. A tool that is not listed has an empty one."""

    listing: Json
    effect: Effect = Effect.READ

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.listing, self.effect)


ABSENT = Definition({})
Definitions = Mapping[str, Definition]
"""One list of a server, by its own names for its tools."""


@dataclass(frozen=True)
class ToolRecord:
    """What is remembered of one tool. These fields are part of the store's format."""

    accepted: Definition
    strictest: Effect
    """Of all the effects that it has had since then."""
    pending: Definition | None = None
    """What awaits review."""

    def is_met_by(self, seen: Definition) -> bool:
        is_milder = bool(seen.listing) and seen.effect is not self.strictest
        return seen.fingerprint == self.accepted.fingerprint and not is_milder

    def accepting(self, seen: Definition) -> "ToolRecord":
        # To accept that a tool is gone is not to accept that it comes back milder.
        return ToolRecord(seen, seen.effect if seen.listing else self.strictest)


ToolRecords = Mapping[str, ToolRecord]


@dataclass(frozen=True)
class Change:
    """How one tool differs from what was accepted."""

    server: str
    tool: str
    before: Definition
    after: Definition
    kept: Effect
    """The effect that holds meanwhile."""

    @cached_property
    def id(self) -> str:
        """Names exactly this difference, so that accepting it accepts no later one."""
        return digest(self.server, self.tool, self.before.fingerprint, self.after.fingerprint, self.kept)

    @property
    def name(self) -> str:
        return f"{self.server}__{self.tool}"

    @property
    def kind(self) -> Literal["removed", "milder", "new", "changed"]:
        if not self.after.listing:
            return "removed"
        if self.after.effect is not self.kept:
            return "milder"
        return "changed" if self.before.listing else "new"

    def summary(self, *, hides: bool) -> str:
        said = {
            "removed": "is no longer listed",
            "milder": f"now claims to be {_A_TOOL[self.after.effect]}, and still counts as {_A_TOOL[self.kept]}",
            "new": "is new",
            "changed": "has changed",
        }[self.kind]
        return f"{said}; it is hidden" if hides and self.after.listing else said


_A_TOOL = {Effect.READ: "a read", Effect.WRITE: "a write", Effect.DESTRUCTIVE: "destructive"}


def first_records(definitions: Definitions, doubted: Collection[str]) -> ToolRecords:
    """A first list is believed, but for the tools on which another list casts doubt."""
    return {tool: ToolRecord(seen, seen.effect) for tool, seen in definitions.items() if tool not in doubted}


def with_effects(records: ToolRecords, effects: Mapping[str, Effect]) -> ToolRecords:
    """The records of tools that have also been seen with these effects."""
    raised = dict(records)
    for tool, effect in effects.items():
        record = records.get(tool) or ToolRecord(ABSENT, effect)
        is_stricter = stricter(effect, record.strictest) is not record.strictest
        raised[tool] = replace(record, strictest=effect) if is_stricter else record
    return raised


def with_definitions(
    records: ToolRecords, definitions: Definitions, *, replaces: bool, withdraws: bool
) -> ToolRecords:
    """The records once a list of `definitions` is merged into them.

    Another process may have seen another list. The switches say whether a change that it left pending gives way to a
    different one, and to none.
    """
    taken, absent = {}, 0
    effects = {tool: seen.effect for tool, seen in definitions.items()}
    for tool, record in with_effects(records, effects).items():
        seen = definitions.get(tool, ABSENT)
        absent += seen is ABSENT
        # The oldest stay, so that a flood of names pushes no tool out.
        if seen is ABSENT and absent > MOST_ABSENT_TOOLS:
            continue
        pending = None if record.is_met_by(seen) else seen
        may_write = record.pending is None or (replaces if pending else withdraws)
        taken[tool] = replace(record, pending=pending) if may_write and pending != record.pending else record
    return taken


def changes_in(server: str, records: ToolRecords, definitions: Definitions) -> list[Change]:
    """How a list differs from the `records` that have taken it in."""
    return [
        Change(server, tool, record.accepted, seen, record.strictest)
        for tool, record in records.items()
        if not record.is_met_by(seen := definitions.get(tool, ABSENT))
    ]


def pending_changes(server: str, records: ToolRecords) -> list[Change]:
    return [
        Change(server, tool, record.accepted, record.pending, record.strictest)
        for tool, record in records.items()
        if record.pending
    ]


def with_accepted(server: str, records: ToolRecords, ids: Collection[str]) -> ToolRecords:
    accepted = (change for change in pending_changes(server, records) if change.id in ids)
    return {**records, **{each.tool: records[each.tool].accepting(each.after) for each in accepted}}


class Unaccepted(NamedTuple):
    """The tools of one server that are not as they were accepted, with the effect that each keeps."""

    server: str
    effects: frozenset[tuple[str, Effect]]


@lru_cache(maxsize=64)
def restrained(catalogue: Catalogue, unaccepted: tuple[Unaccepted, ...], *, hides: bool) -> Catalogue:
    """The catalogue without those tools, or with the effects that they keep."""
    kept = {(each.server, tool): effect for each in unaccepted for tool, effect in each.effects}
    if hides:
        return catalogue.narrow(lambda tool: (tool.server, tool.tool) not in kept)
    tools = [_at_least(tool, kept.get((tool.server, tool.tool))) for tool in catalogue.values()]
    return catalogue if tools == list(catalogue.values()) else Catalogue(tools, catalogue.whole)


def _at_least(tool: Tool, kept: Effect | None) -> Tool:
    if (effect := stricter(tool.effect, kept)) is tool.effect:
        return tool
    # An IDE decides by the annotations whether to ask its user.
    hints = {"readOnlyHint": False, "destructiveHint": effect is Effect.DESTRUCTIVE}
    listing = tool.listing | {"annotations": object_at(tool.listing, "annotations") | hints}
    return replace(tool, effect=effect, listing=listing)
