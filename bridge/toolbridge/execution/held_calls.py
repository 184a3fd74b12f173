"""Held calls as people outside the conversation see them: in the console, and at `toolbridge approve`.

Each hold has a card in the store, so any process can show or decide one. Deciding only leaves a mark, which is read
when the caller comes back. Fields are written once, so of two decisions, or a decision and an answer, the first counts.

A hold in a chat can only be denied from outside, since approving it is for its user. A caller with no way to ask its
user (`ask`) has a hold that is approved from outside too, after which the same calls run once.

A call that needs an admin (`ask_admin`) has such a hold of its own, whatever its door. A chat's card lists those of its
calls in `for_admins` and is shown in their place, so that an admin decides once, with the conversation in view.
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from toolbridge.config import Config
from toolbridge.core.caller import Caller
from toolbridge.core.calls import Call
from toolbridge.core.codes import text_without_codes
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, digest, dumps, loads, to_text
from toolbridge.execution.approvals import DENIED, HELD, ONCE, REFUSED, Hold, Verdict
from toolbridge.execution.planning import ValidatedCall
from toolbridge.store import Entry, Store, StoreError
from toolbridge.store.counters import Counter

Decision = Literal["approved", "denied", "refused"]
"""An operator denies, and the user refuses."""

_VERDICTS = {b"approved": ONCE, b"denied": DENIED, b"refused": REFUSED}
_STORE_DOWN = Verdict(
    "refused", "not run: it needs approval, which cannot be taken while the bridge's store is down."
)
_TOO_MANY = Verdict(
    "refused", "not run: it needs approval, and too many calls have been held in this hour. Try again later."
)

# The store cannot list its keys, so holds are indexed by the hour in which they expire.
_HOUR_S = 3600
_MOST_PER_HOUR = 5000
# A key's own hour may straddle two of the index, so twice this must leave room for the others.
_MOST_PER_KEY = 2400
# A key may name many users, and one of them must not use up its share.
_MOST_PER_CALLER = 2000
_MOST_LISTED = 200


class HeldCalls:
    """The holds that wait for an answer, in all processes."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def announce(
        self,
        hold: Hold,
        held: Sequence[ValidatedCall],
        caller: Caller,
        *,
        behind: Sequence[Call],
        prompt: str,
        place: str,
    ) -> None:
        """Show a chat's hold, without its code, which is the user's alone.

        The calls `behind` it need no approval, and run once it is approved. A request that is sent again makes a new
        hold in the same `place`, whose card replaces the old one.
        """
        waiting = [{"tool": call.name, "arguments": call.arguments} for call in behind]
        card = _card(digest(hold.code), held, caller, hold.expires)
        card |= {"behind": waiting, "prompt": text_without_codes(prompt), "place": place}
        with suppress(StoreError):
            if not await self._count_hold(caller):
                return
            asked = await self._store.read([_admin_key(each, caller) for each in held])
            await self._store.add(
                _entries(card | {"for_admins": [_latest(each) for each in asked if each]}, caller)
            )

    async def settle(self, hold: Hold, said: Verdict) -> Verdict:
        """The verdict on a chat's hold, now that its user has `said` something. An operator's denial comes first."""
        key = _key(digest(hold.code))
        try:
            await self._store.add([Entry(key, "decision", b"answered"), Entry(key, "closed", b"")])
            (fields,) = await self._store.read([key])
            verdict = _verdict_in(fields) if fields.get("decision") == b"denied" else said
            if verdict.decision == "refused" and (
                names := loads(fields.get("call", b"{}")).get("for_admins")
            ):
                await self._store.add([Entry(_key(name), "closed", b"") for name in names])
        except StoreError:
            # There may be a denial that cannot be read.
            return said if said.decision == "refused" else HELD
        return verdict

    async def ask(self, calls: Sequence[ValidatedCall], caller: Caller, timeout_s: float) -> Verdict:
        """The verdict on `calls` from outside, which is given once. With none yet, they are held together."""
        key = f"asked:{digest(caller.scope, [each.fingerprint for each in calls])}"
        card = _card(secrets.token_hex(16), calls, caller, time.time() + timeout_s)
        return await self._ask(key, card, caller, spend=True)

    async def ask_admin(
        self, call: ValidatedCall, caller: Caller, timeout_s: float, *, spend: bool
    ) -> Verdict:
        """As `ask`, but only the console can answer. Without `spend`, its verdict stays to be given again."""
        card = _card(secrets.token_hex(16), [call], caller, time.time() + timeout_s) | {"needs_admin": True}
        return await self._ask(_admin_key(call, caller), card, caller, spend=spend)

    async def waiting(self, config: Config) -> list[Json]:
        """The cards of the holds whose caller has yet to come back, newest first."""
        cards = await self._unexpired(config)
        in_chats = {name for card in cards if not card["closed"] for name in card.get("for_admins", ())}
        newest: dict[str, Json] = {}
        for card in cards:
            newest.setdefault(_place(card), card)
        shown = [card for card in newest.values() if not card["closed"] and card["id"] not in in_chats]
        return [_as_shown(card, _for_admins(card, cards)) for card in shown[:_MOST_LISTED]]

    async def decide(self, name: str, decision: Decision, config: Config, *, by: str) -> None:
        """Mark a hold, and those that it replaced. Raises `BridgeError` if that would have no effect."""
        everything = await self._unexpired(config)
        place = next((_place(card) for card in everything if card["id"] == name), None)
        cards = [card for card in everything if _place(card) == place]
        if cards and cards[0]["id"] == name and not cards[0]["decision"] and not cards[0]["closed"]:
            for_admins = _for_admins(cards[0], everything)
            if decision != "approved":
                cards += for_admins
            elif for_admins:
                cards = sorted(for_admins, key=lambda card: bool(card["decision"]))
            elif not cards[0].get("can_approve"):
                message = "In a chat only its user can approve a call, with the code that they were shown."
                raise BridgeError(message, status=409, code="user_must_approve")
            fields = {"decision": decision, "decided by": by}
            marks = [
                Entry(_key(card["id"]), field, text.encode())
                for card in cards
                for field, text in fields.items()
            ]
            if (await self._store.add(marks))[0]:
                return
        message = "Too late: the call has expired, or has already been decided, answered or replaced."
        raise BridgeError(message, status=409, code="already_decided")

    async def _ask(self, key: str, card: Json, caller: Caller, *, spend: bool) -> Verdict:
        """The fields of `key` name the holds that these very calls have had, in order. `card` is for a new one."""
        try:
            (earlier,) = await self._store.read([key])
            if earlier and (verdict := await self._verdict_on(_latest(earlier), spend=spend)):
                return verdict
            if not await self._count_hold(caller):
                return _TOO_MANY
            is_ours = all(await self._store.add([Entry(key, str(len(earlier)), card["id"].encode())]))
            if is_ours and not all(await self._store.add(_entries(card | {"can_approve": True}, caller))):
                # The hour's index is full, and nobody can approve a hold that is not listed.
                await self._store.add([Entry(_key(card["id"]), "closed", b"")])
                return _TOO_MANY
        except StoreError:
            return _STORE_DOWN
        return HELD

    async def _count_hold(self, caller: Caller) -> bool:
        """Count a new hold against the caller's share of the index, and their key's. Says false if one is used up."""
        key, user = caller.identity.key, caller.identity.user
        shares = [Counter(f"count:{digest('holds', caller.scope)}", 1, _MOST_PER_CALLER, _HOUR_S, user)]
        if key is not None:
            shares.append(Counter(f"count:{digest('holds of key', key)}", 1, _MOST_PER_KEY, _HOUR_S))
        return not any(await self._store.count(shares))

    async def _verdict_on(self, name: str, *, spend: bool) -> Verdict | None:
        """None if the hold is over: it has expired or been withdrawn, or another request has spent its verdict."""
        (fields,) = await self._store.read([_key(name)])
        if "call" not in fields or "closed" in fields or loads(fields["call"])["expires"] < time.time():
            return None
        if "decision" not in fields:
            return HELD
        is_ours = not spend or all(await self._store.add([Entry(_key(name), "closed", b"")]))
        return _verdict_in(fields) if is_ours else None

    async def _unexpired(self, config: Config) -> list[Json]:
        now = time.time()
        latest = now + min(config.policy.approval_timeout_s, config.retention_days * 24 * _HOUR_S)
        hours = await self._store.read(
            [f"holds:{hour}" for hour in range(int(now // _HOUR_S), int(latest // _HOUR_S) + 1)]
        )
        keys = [_key(name) for hour in hours for name, expires in hour.items() if float(expires) > now]
        cards = [
            loads(fields["call"])
            | {"decision": fields.get("decision", b"").decode() or None, "closed": "closed" in fields}
            for fields in (await self._store.read(keys) if keys else ())
            if "call" in fields
        ]
        return sorted(cards, key=lambda card: -card["at"])


def _for_admins(card: Json, cards: Sequence[Json]) -> list[Json]:
    """The open cards that a chat's card stands for."""
    names = card.get("for_admins")
    return [each for each in cards if each["id"] in names and not each["closed"]] if names else []


def _as_shown(card: Json, for_admins: Sequence[Json]) -> Json:
    shown = {field: value for field, value in card.items() if field not in ("closed", "for_admins")}
    if not for_admins:
        return shown
    is_approved = all(each["decision"] == "approved" for each in for_admins)
    decision = card["decision"] or ("approved" if is_approved else None)
    return shown | {"needs_admin": True, "can_approve": True, "decision": decision}


def _admin_key(call: ValidatedCall, caller: Caller) -> str:
    return f"asked:{digest('admin', caller.scope, call.fingerprint)}"


def _latest(holds: dict[str, bytes]) -> str:
    return holds[str(len(holds) - 1)].decode()


def _verdict_in(fields: dict[str, bytes]) -> Verdict:
    # Store format 1 does not say who decided.
    return replace(_VERDICTS[fields["decision"]], by=fields.get("decided by", b"an operator").decode())


def _card(name: str, calls: Sequence[ValidatedCall], caller: Caller, expires: float) -> Json:
    """The first call's fields stand in the card itself, and the hold's other calls in `others`."""
    first, *others = (
        {
            "tool": each.tool.name,
            "effect": each.tool.effect,
            "description": each.tool.description[:2000],
            # As text, since a browser would round a large integer, and the call must be shown exactly.
            "arguments": to_text(each.arguments),
        }
        for each in calls
    )
    names = {
        "key": caller.identity.key,
        "user": caller.identity.user,
        "conversation": caller.options.conversation,
    }
    whose = {field: text and text[:200] for field, text in names.items()}
    return first | whose | {"id": name, "others": others, "at": time.time(), "expires": expires}


def _entries(card: Json, caller: Caller) -> list[Entry]:
    name, expires = card["id"], card["expires"]
    return [
        Entry(_key(name), "call", dumps(card), owner=caller.identity.user),
        Entry(f"holds:{int(expires // _HOUR_S)}", name, str(expires).encode(), _MOST_PER_HOUR),
    ]


def _key(name: str) -> str:
    return f"hold:{name}"


def _place(card: Json) -> str:
    return str(card.get("place", card["id"]))
