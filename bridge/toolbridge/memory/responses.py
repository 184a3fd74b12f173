"""The responses that clients of the Responses API refer to by id, in place of sending them back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.dialects.base import Request
from toolbridge.dialects.responses.items import INSTRUCTIONS, kind_of
from toolbridge.dialects.responses.requests import with_tools
from toolbridge.dialects.responses.writer import new_response_id
from toolbridge.memory.resent_inputs import ResentInputs
from toolbridge.store import Entry, Store, StoreError

# Each response names this many before it, so that a long chain takes few reads and little space.
_CHAIN_STEP = 16


class StoredResponses:
    """One caller's, for one request."""

    def __init__(self, store: Store, caller: Caller, user: str | None = None) -> None:
        """`user` is the one that the request's body names."""
        self._store = store
        # A GET has no body to name the user in, so a response is keyed without one, and lists who may read it.
        self._scope = caller.shared_scope
        named = caller.named(user)
        self._user = named.identity.user
        self._places = [(self._scope, self._user)]
        """Each scope and user to look under. A person also finds what was stored with the credential they bring."""
        if named.former:
            self._places.append((named.former.shared_scope, named.former.identity.user))
        self._readers = [self._user, caller.identity.user]
        """The first is the owner, who alone may continue from it."""
        self._chain: list[str] = []
        self._inputs: list[Json] = []
        self._needed: list[str] = []
        """The keys of the chain, which must last as long as the response that continues it."""
        self._segments: list[str] = []

    async def resolve(self, request: Request) -> Request:
        """`request` with its whole history."""
        instructions = [item for item in request.items[:1] if item.get("role") == INSTRUCTIONS]
        self._inputs = await self._dereferenced(request.items[len(instructions) :])
        items, ends = list(instructions), {}
        if previous := request.body.get("previous_response_id"):
            for response_id, stored in await self._up_to(previous):
                items += (*await self._input_of(stored, response_id), *stored["response"]["output"])
                self._needed += (stored["key"], *(key for key, _ in self._keyed_output(stored)))
                ends[len(items) - 1] = response_id
        reply_id = None if request.body.get("store") is False else new_response_id()
        return with_tools(replace(request, items=items + self._inputs, reply_id=reply_id, earlier_ids=ends))

    async def save(self, response: Json, records: Sequence[str] = ()) -> None:
        """`records` are the keys of the turn's hidden rounds, which go when the response is deleted."""
        key = _key(self._scope, response["id"])
        stored: Json = {
            "earlier": self._chain[-_CHAIN_STEP:],
            "readers": self._readers,
            "input": self._inputs,
            "response": response,
            "records": records,
        }
        resent = self._resent(stored)
        # Clients vary the instructions at the start, and add to the last message, so those are never shared.
        start = len(list(takewhile(lambda item: item.get("role") in ("system", "developer"), self._inputs)))
        with suppress(StoreError):
            if (history := self._inputs[start:-1]) and (last := await resent.hold(history, key)):
                stored |= {"input": [*self._inputs[:start], self._inputs[-1]], "resent": last}
            entries = [Entry(key, "stored", dumps(stored), owner=self._user)]
            entries += [
                Entry(at, "item", dumps(item), owner=self._user)
                for at, item in self._keyed_output(stored | {"scope": self._scope})
            ]
            await self._store.add(entries)
            await self._store.renew(self._needed)
            await resent.renew(self._segments)

    async def get(self, response_id: str) -> Json:
        """Its `response` and its own `input`."""
        stored = await self._stored(response_id)
        return {"response": stored["response"], "input": await self._input_of(stored, response_id)}

    async def delete(self, response_id: str) -> None:
        stored = await self._stored(response_id)
        items = [key for key, _ in self._keyed_output(stored)]
        records = stored.get("records", [])
        with _needing_the_store():
            # A key with several records also serves other conversations that had the same words.
            found = await self._store.read(records)
            own = [key for key, fields in zip(records, found, strict=True) if len(fields) == 1]
            await self._store.delete([stored["key"], *items, *own])
            await self._resent(stored).release(stored.get("resent", ""))
        # An unknown reference is left for the provider, which may have a copy. On a full disk, deleting matters more.
        with suppress(StoreError):
            await self._store.add([Entry(key, "deleted", b"") for key in items])

    async def _stored(self, response_id: str) -> Json:
        (stored,) = await self._find([response_id])
        if stored is None or not any(user in stored["readers"] for _, user in self._places):
            raise BridgeError(f"Response with id {response_id[:200]!r} not found.", status=404)
        return stored

    async def _find(self, ids: Sequence[str]) -> list[Json | None]:
        """Each response, with the `key` and the `scope` that it was found under."""
        found: dict[str, Json] = {}
        for scope, _ in self._places:
            keys = {each: _key(scope, each) for each in ids if each not in found}
            with _needing_the_store():
                read = await self._store.read([*keys.values()])
            for (each, key), fields in zip(keys.items(), read, strict=True):
                if stored := _decoded(fields):
                    found[each] = stored | {"key": key, "scope": scope}
        return [*map(found.get, ids)]

    async def _input_of(self, stored: Json, response_id: str) -> list[Json]:
        own: list[Json] = stored["input"]
        try:
            with _needing_the_store():
                history, segments = await self._resent(stored).read(stored.get("resent", ""))
        except KeyError:
            raise _cannot_continue(response_id) from None
        self._segments += segments
        return [*own[:-1], *history, *own[-1:]]

    def _resent(self, stored: Json) -> ResentInputs:
        return ResentInputs(self._store, self._scope, stored["readers"][0])

    async def _up_to(self, last_id: str) -> list[tuple[str, Json]]:
        try:
            last = await self._stored(last_id)
        except BridgeError as error:
            raise _cannot_continue(last_id) if error.status == 404 else error from None
        if not any(last["readers"][0] == user for _, user in self._places):
            raise _cannot_continue(last_id)
        newest_first = [(last_id, last)]
        while earlier := newest_first[-1][1]["earlier"][::-1]:
            for response_id, stored in zip(earlier, await self._find(earlier), strict=True):
                if stored is None:
                    raise _cannot_continue(response_id)
                newest_first.append((response_id, stored))
        self._chain = [response_id for response_id, _ in reversed(newest_first)]
        return newest_first[::-1]

    async def _dereferenced(self, items: Sequence[Json]) -> list[Json]:
        """A reference that the bridge does not know is left for the provider."""
        ids = [item["id"] for item in items if kind_of(item) == "item_reference"]
        if not ids:
            return list(items)
        keys = [(each, _key(scope, user, each)) for scope, user in self._places for each in ids]
        with _needing_the_store():
            stored = await self._store.read([key for _, key in keys])
        known = {}
        for (each, _), fields in zip(keys, stored, strict=True):
            if "deleted" in fields:
                raise BridgeError(f"Item with id {each[:200]!r} not found.", status=404, param="input")
            if "item" in fields:
                known[each] = loads(fields["item"])
        return [known.get(item["id"], item) if kind_of(item) == "item_reference" else item for item in items]

    def _keyed_output(self, stored: Json) -> list[tuple[str, Json]]:
        owner, output = stored["readers"][0], stored["response"]["output"]
        return [(_key(stored["scope"], owner, item["id"]), item) for item in output if item.get("id")]


def _key(scope: str, *names: object) -> str:
    return f"response:{digest(scope, *names)}"


def _decoded(fields: dict[str, bytes]) -> Json | None:
    if "stored" in fields:
        return dict(loads(fields["stored"]))
    # As 0.1.0 wrote it: with the whole chain, and with a mark in place of deletion.
    if "response" in fields and "deleted" not in fields:
        stored: Json = loads(fields["response"])
        return stored | {"earlier": stored["chain"]}
    return None


def _cannot_continue(response_id: str) -> BridgeError:
    message = f"Previous response with id {response_id[:200]!r} not found. Send the whole history in `input`."
    return BridgeError(message, status=400, code="previous_response_not_found", param="previous_response_id")


@contextmanager
def _needing_the_store() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise BridgeError(
            "The bridge's store is down, so it cannot find earlier responses.", status=503
        ) from None
