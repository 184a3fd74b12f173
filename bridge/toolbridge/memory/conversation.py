"""One request's place in its conversation: what is remembered of earlier turns, and the record of this one."""

from collections.abc import Sequence
from dataclasses import replace

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result
from toolbridge.core.json import Json, dumps
from toolbridge.dialects.translation import Translation
from toolbridge.execution.approvals import Grants, code_given
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.planning import target_of
from toolbridge.memory.archive import Archive, name_of
from toolbridge.memory.history import History
from toolbridge.memory.records import Record, Round
from toolbridge.memory.transcript import Transcript, stub_key

# A stub would save nothing on a shorter result.
_SHORTEST_STUBBED = 500


class Conversation:
    """Rebuilds the `transcript` from a client's history and the stored records, and stores this turn's record."""

    def __init__(
        self, archive: Archive, translation: Translation, upstream: str, caller: Caller, grants: Grants
    ) -> None:
        request = translation.request
        self._archive = archive
        self._reply_id = request.reply_id
        self._is_named = caller.options.conversation is not None
        self._new_stubs: dict[str, str] = {}
        self._holds: dict[str, tuple[Round, list[str]]] = {}
        self.history = History(request.items, request.dialect, caller, request.earlier_ids)
        self.transcript = Transcript(translation, upstream)
        self._parent: str | None = None
        self.latest = Record()
        """The last record that holds a selection."""
        self.block: Sequence[Json] | None = None
        self.described: set[str] = set()
        self.grants = grants

    async def recall(self, *, splice: bool) -> None:
        matches = await self._archive.recall(self.history.earlier)
        for exchange, match in zip(self.history.earlier, matches, strict=True):
            self.transcript.replay(
                exchange, match and (match.record if splice else match.record.without_tools())
            )
            if match:
                self._parent = match.id or self._parent
                self.latest = match.record if match.record.block else self.latest
                self.described.update(match.record.described)
                self.grants.restore(match.record.granted)
                pause = self.transcript.pause
                if pause and pause.hold and (held := self.transcript.last_round):
                    self._holds[pause.hold.code] = held, pause.hold.call_ids
        if splice and self.latest.block:
            self.block = await self._archive.recall_block(self.latest.block)
        for earlier in self.transcript.rounds:
            for call_id, result in earlier.results.items():
                if result.described and stub_key(call_id, result) not in self.transcript.stubs:
                    self.described.update(result.described)

    def spent_outcome(self) -> Result | None:
        """How a hold's calls went, if the user has just sent its code once more."""
        texts = self.history.current.own_texts if self._holds else []
        hold = self._holds.get(code_given(texts[-1]) or "") if texts else None
        results = [*filter(None, map(hold[0].results.get, hold[1]))] if hold else []
        return Result("\n".join(result.text for result in results)) if results else None

    @property
    def called_tools(self) -> list[str]:
        """The tools that the bridge ran in earlier turns, which the client's history does not show."""
        rounds = self.transcript.rounds
        return [target_of(call) for each in rounds for call in each.calls if call.id in each.results]

    async def make_room(self, long_results: LongResults) -> bool:
        """Replace old results with stubs, and say whether there were any."""
        stubs = self.transcript.stubs
        *older, newest = [
            {
                key: result.text
                for call_id, result in earlier.results.items()
                if (len(result.text) > _SHORTEST_STUBBED or result.images)
                and (key := stub_key(call_id, result)) not in stubs
            }
            for earlier in self.transcript.rounds
        ] or [{}]
        texts = {key: text for results in older for key, text in results.items()}
        # The model has not read the results that it has just asked for, so they go only if they are the bulk.
        is_unread = bool((last := self.transcript.last_round) and last.calls)
        if not is_unread or sum(map(len, newest.values())) > sum(map(len, texts.values())):
            texts |= newest
        for key, text in texts.items():
            self._new_stubs[key] = await long_results.stub(text)
            self.transcript.add_stub(key, self._new_stubs[key])
        return bool(texts)

    async def record(self, seen: Sequence[Json], turn: Record, block: Sequence[Json] | None) -> bool:
        """Store what this turn did, to be found when the client sends `seen` back. Says whether that worked."""
        exchange = self.history.concluded(seen)
        record = replace(
            turn,
            parent=self._parent,
            prompt=exchange.prompt if self._is_named else "",
            history=exchange.history if self._is_named else "",
            dialect=self.transcript.dialect.name if turn.rounds else "",
            upstream=self.transcript.upstream,
            dropped_reasoning=self.transcript.has_dropped_reasoning,
            tail=self.transcript.tail,
            block=name_of(dumps(block)) if block else None,
            granted=self.grants.to_store(),
            stubs=self._new_stubs,
        )
        keys = [exchange.key, self.history.key_of(self._reply_id)] if self._reply_id else [exchange.key]
        return await self._archive.save(keys, record, block, named=self._is_named)
