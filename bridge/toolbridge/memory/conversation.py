"""One request's place in its conversation: what is remembered of earlier turns, and the record of this one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from toolbridge.core.caller import Caller
from toolbridge.core.calls import Result
from toolbridge.core.json import Json
from toolbridge.dialects.translation import Translation
from toolbridge.execution.approvals import Grants, code_given
from toolbridge.execution.long_results import LongResults
from toolbridge.execution.planning import target_of
from toolbridge.memory.archive import Archive
from toolbridge.memory.block import Block
from toolbridge.memory.checkpoints import UNSETTLED, Rebuilt, Recalled, checkpoint_key, may_be_deleted
from toolbridge.memory.history import ClientHistory, Cut, Exchange, system_count
from toolbridge.memory.records import MatchedRecord, Record, UnfinishedTurn
from toolbridge.memory.stubs import is_too_large, new_stubs
from toolbridge.memory.transcript import Transcript
from toolbridge.memory.unfinished import Attempt
from toolbridge.store import Entry, StoreError

# This many of the latest replies, if they have no record, may be what is left of an unfinished turn.
_MOST_UNFINISHED = 2


class Conversation:
    """Rebuilds the `transcript` from a client's history and the stored records, and stores this turn's record."""

    def __init__(
        self, archive: Archive, translation: Translation, upstream: str, caller: Caller, grants: Grants
    ) -> None:
        self._request = request = translation.request
        self._archive = archive
        self._attempts = archive.unfinished_turns(caller)
        self._listed_under: list[str] = []
        self._unfinished: list[UnfinishedTurn] = []
        self._owner = caller.identity.user
        self._reply_id = request.reply_id
        self.keys_with_rounds: Sequence[str] = ()
        """Where this turn's record is, if it holds any of the reply."""
        self._is_named = caller.options.conversation is not None
        self._new_stubs: dict[str, str] = {}
        self._checkpoint_key = key = checkpoint_key(translation, upstream, caller)
        self._checkpoint = checkpoint = archive.checkpoints.find(key, request) if key else None
        history_of = partial(ClientHistory, request.items, request.dialect, reply_ids=request.earlier_ids)
        self._former_history = partial(history_of, caller.former) if caller.former else None
        self.history = history_of(caller, known=checkpoint.exchanges if checkpoint else ())
        self.inputs = self.history.current.inputs
        """What is new in this turn."""
        self.missing = 0
        """How many earlier replies have no record that is known to be theirs."""
        self.transcript = Transcript(translation, upstream)
        self.recalled = Recalled()
        self.block: Block | None = None
        self.grants = grants

    async def recall(self, *, splice: bool) -> None:
        """Rebuild the transcript up to this turn. Without `splice`, no tool calls are put back."""
        await self._replay_earlier(splice=splice)
        if splice:
            with suppress(StoreError):
                self._unfinished, _ = await self._unfinished_in(self.history.current)
            self.inputs = self.transcript.replay_unfinished(self.inputs, self._unfinished)
            for turn in self._unfinished:
                self._take_over(turn.record)
        recalled = self.recalled
        self.grants.restore(recalled.granted)
        if splice and recalled.latest.block:
            self.block = await self._archive.recall_block(recalled.latest.block)
        for done in self.transcript.shown_rounds():
            for result in done.results.values():
                recalled.described.update(result.described)

    async def _replay_earlier(self, *, splice: bool) -> None:
        matches = await self._go_on_from_checkpoint() if splice else None
        if matches is None:
            matches = await self._archive.recall(self.history, self._former_history)
        earlier = self.history.earlier
        first = len(earlier) - len(matches)
        known = max((position + 1 for position, match in enumerate(matches, first) if match), default=0)
        # An unfinished turn gets its record in the very next turn, so a history with none has at most one.
        suspects = _MOST_UNFINISHED if known else 1
        first_suspect = max(known, len(earlier) - suspects) if splice else len(earlier)
        # Whether a checkpoint may hold the transcript, and so stand in for the records.
        is_lasting = bool(splice and self._checkpoint_key) and not may_be_deleted(self._request, earlier)
        for position, stored in enumerate(matches, first):
            exchange = earlier[position]
            if position == len(earlier) - UNSETTLED and position > first:
                self._keep_checkpoint(earlier[:position], with_transcript=is_lasting)
            match = stored if position < first_suspect else await self._adopt(exchange)
            record = match and (match.record if splice else match.record.without_tools())
            self.transcript.replay(exchange.inputs, exchange.reply, record)
            if match and match.id:
                self.recalled.parent, self.recalled.parent_key = match.id, match.key or exchange.key
            elif splice:
                # Its record may be found next time.
                self.missing, is_lasting = self.missing + 1, False
            if match:
                self._take_over(match.record)
                if is_lasting:
                    self.recalled.weigh(match.record)

    async def _go_on_from_checkpoint(self) -> list[MatchedRecord | None] | None:
        """The records of the exchanges after the checkpoint, if there is one and they bear it out."""
        checkpoint = self._checkpoint
        if not (checkpoint and (rebuilt := checkpoint.rebuilt)):
            return None
        matches = await self._archive.recall(self.history, self._former_history, len(checkpoint.exchanges))
        if not rebuilt.leads_to(matches):
            return None
        self.transcript.restore(rebuilt.transcript)
        self.recalled = rebuilt.recalled.copy()
        return matches

    def _keep_checkpoint(self, exchanges: list[Exchange], *, with_transcript: bool) -> None:
        key, start = self._checkpoint_key, self._checkpoint
        # The one before stays while a round is paused, or if the client has gone back behind it.
        if key and not self.transcript.pause and len(exchanges) >= len(start.exchanges if start else ()):
            rebuilt = Rebuilt(self.transcript.snapshot(), self.recalled.copy()) if with_transcript else None
            self._archive.checkpoints.keep(key, self._request, start, exchanges, rebuilt)

    def _take_over(self, record: Record) -> None:
        for turn in record.unfinished:
            self._take_over(turn.record)
        recalled, pause = self.recalled, self.transcript.pause
        recalled.latest = record if record.block else recalled.latest
        recalled.described.update(record.described)
        recalled.detailed.update(record.detailed)
        recalled.granted.update(record.granted)
        if pause and pause.hold and (held := self.transcript.last_round):
            recalled.holds[pause.hold.code] = held, pause.hold.outer_ids

    async def _adopt(self, exchange: Exchange) -> MatchedRecord | None:
        """If a reply is what the client kept of an unfinished turn, store that turn's record under it."""
        try:
            unfinished, own = await self._unfinished_in(exchange)
        except StoreError:
            return None
        if not (unfinished or own):
            return None
        record = replace(own or Record(), **self._place(exchange), unfinished=unfinished)
        return MatchedRecord(
            await self._archive.save([exchange.key], record, named=self._is_named, owner=self._owner), record
        )

    async def _unfinished_in(self, exchange: Exchange) -> tuple[list[UnfinishedTurn], Record | None]:
        """The unfinished turns among an exchange's inputs, and the one that its reply is a part of."""
        history, parent = self.history, self.recalled.parent
        cuts, is_anchored = history.cuts_in(exchange), history.is_anchored(exchange)
        if not (cuts or is_anchored or exchange.reply):
            return [], None
        whole = history.question_of(exchange, parent)
        questions = {history.question_of(exchange, parent, cut): cut for cut in cuts}
        questions.pop(whole, None)
        place = history.place_of(exchange, parent)
        keys = [*questions, *[whole] * bool(exchange.reply), *[place] * is_anchored]
        listed = dict(zip(keys, await self._attempts.listed(keys) if keys else (), strict=True))
        start = Cut(len(exchange.inputs) - system_count(exchange))
        dropped = await self._attempts.dropped(listed.get(place, ()), {whole, *questions})
        turns = [UnfinishedTurn(start, record, inputs) for inputs, record in dropped]
        for key, cut in questions.items():
            if record := await self._attempts.answer_to(listed[key], "", is_certain=is_anchored):
                turns.append(UnfinishedTurn(cut, record))
        # Calls for the client come only at the end of a reply.
        if not exchange.reply or exchange.calls:
            return turns, None
        return turns, await self._attempts.answer_to(listed[whole], exchange.text, is_certain=is_anchored)

    def spent_outcome(self) -> Result | None:
        """How a hold's calls went, if the user has just sent its code once more."""
        texts = self.history.current.own_texts if self.recalled.holds else []
        hold = self.recalled.holds.get(code_given(texts[-1]) or "") if texts else None
        results = [*filter(None, map(hold[0].results.get, hold[1]))] if hold else []
        return Result("\n".join(result.text for result in results)) if results else None

    @property
    def called_tools(self) -> list[str]:
        """The tools that the bridge ran in earlier turns, which the client's history does not show."""
        rounds = self.transcript.rounds
        return [target_of(call) for each in rounds for call in each.calls if call.id in each.results]

    async def keep_within_bounds(self, long_results: LongResults) -> None:
        if is_too_large(self.transcript.shown_rounds()):
            await self.make_room(long_results)

    async def make_room(self, long_results: LongResults) -> bool:
        """Replace old parts of the hidden history with stubs, and say whether there were any."""
        rounds, last = [each for each in self.transcript.rounds if each.calls], self.transcript.last_round
        made = await new_stubs(
            rounds, self.transcript.stubs, long_results, is_last_unread=bool(last and last.calls)
        )
        self._new_stubs |= made
        self.transcript.add_stubs(made)
        return bool(made)

    def before_write(
        self, journal: str, resumed_journal: str | None, turn: Record, block: Block | None
    ) -> list[Entry]:
        """What lets a later request find this turn's writes, should its reply never arrive."""
        history, current = self.history, self.history.current
        question = history.question_of(current, self.recalled.parent)
        record = replace(turn, **self._context(block), dialect=self.transcript.dialect.name)
        attempt = Attempt(journal, question, record, resumed_journal)
        self._listed_under = [question]
        if history.is_anchored(current):
            self._listed_under.append(history.place_of(current, self.recalled.parent))
            attempt = replace(attempt, inputs=self.inputs[0 if self._unfinished else system_count(current) :])
        return self._attempts.began(self._listed_under, attempt) + self._archive.entries_for(block)

    @property
    def has_written(self) -> bool:
        """Whether this turn has come as far as `before_write`."""
        return bool(self._listed_under)

    async def record_idle(self, journal: str) -> None:
        """Note that this turn has failed before any write."""
        await self._attempts.failed_idle(
            self.history.question_of(self.history.current, self.recalled.parent), journal
        )

    async def record(self, seen: Sequence[Json], turn: Record, block: Block | None, journal: str) -> bool:
        """Store what this turn did, to be found when the client sends `seen` back. Says whether that worked."""
        exchange = self.history.concluded(seen)
        record = replace(
            turn,
            **self._context(block),
            **self._place(exchange),
            unfinished=self._unfinished,
            dialect=self.transcript.dialect.name if turn.rounds else "",
        )
        keys = [exchange.key, self.history.key_of(self._reply_id)] if self._reply_id else [exchange.key]
        self.keys_with_rounds = keys if turn.rounds else []
        # Clients differ in how they join a reply that was made of several texts.
        said = [self.transcript.dialect.summarize(item) for each in turn.rounds for item in each.items]
        is_joined = turn.pause or turn.resumed is not None or sum(bool(each.text) for each in said) > 1
        needs_alias = is_joined or exchange.calls
        return bool(
            await self._archive.save(
                keys,
                record,
                block,
                named=self._is_named,
                owner=self._owner,
                alias=self.history.alias_of(exchange) if needs_alias else None,
                along=self._attempts.answered(self._listed_under, journal, exchange.text),
            )
        )

    def _context(self, block: Block | None) -> dict[str, Any]:
        """The fields of a record that say what the model was given."""
        return {
            "upstream": self.transcript.upstream,
            "dropped_reasoning": self.transcript.has_dropped_reasoning,
            "tail": self.transcript.tail,
            "block": block.stored_name if block else None,
            "granted": self.grants.to_store(),
            "stubs": self._new_stubs,
        }

    def _place(self, exchange: Exchange) -> dict[str, Any]:
        """The fields that tie a record to its exchange and to the record before it."""
        return {
            "parent": self.recalled.parent,
            "parent_key": self.recalled.parent_key,
            "gist": exchange.gist,
            "prompt": exchange.prompt if self._is_named else "",
            "history": exchange.history if self._is_named else "",
        }
