"""The responses that clients of the Responses API refer to by id, in place of sending them back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from toolbridge.core.caller import Caller
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.dialects.base import Request
from toolbridge.dialects.responses.items import INSTRUCTIONS, kind_of
from toolbridge.dialects.responses.writer import new_response_id
from toolbridge.store import Entry, Store, StoreError


class StoredResponses:
    """One caller's, for one request."""

    def __init__(self, store: Store, caller: Caller, user: str | None = None) -> None:
        """`user` is the one that the request's body names."""
        self._store = store
        # A GET has no body to name the user in, so a response is keyed without one, and lists who may read it.
        self._scope = (caller if caller.identity.user is None else caller.as_user(None)).scope
        self._user = caller.named(user).identity.user
        self._readers = [self._user, caller.identity.user]
        """The first is the owner, who alone may continue from it."""
        self._chain: list[str] = []
        self._inputs: list[Json] = []

    async def resolve(self, request: Request) -> Request:
        """`request` with its whole history."""
        instructions = [item for item in request.items[:1] if item.get("role") == INSTRUCTIONS]
        self._inputs = await self._dereferenced(request.items[len(instructions) :])
        items, ends = list(instructions), {}
        if previous := request.body.get("previous_response_id"):
            for response_id, stored in await self._up_to(previous):
                items += (*stored["input"], *stored["response"]["output"])
                ends[len(items) - 1] = response_id
        reply_id = None if request.body.get("store") is False else new_response_id()
        return replace(request, items=items + self._inputs, reply_id=reply_id, earlier_ids=ends)

    async def save(self, response: Json) -> None:
        # Each names all those before it, so that a history of any length takes two reads.
        stored = {"chain": self._chain, "readers": self._readers, "input": self._inputs, "response": response}
        entries = [Entry(self._key(response["id"]), "response", dumps(stored))]
        entries += [Entry(key, "item", dumps(item)) for key, item in self._keyed_output(stored)]
        with suppress(StoreError):
            await self._store.add(entries)

    async def get(self, response_id: str) -> Json:
        """Its `response` and its own `input`."""
        with _needing_the_store():
            (fields,) = await self._store.read([self._key(response_id)])
        stored: Json = loads(fields["response"]) if _is_kept(fields) else {"readers": ()}
        if self._user not in stored["readers"]:
            raise BridgeError(f"Response with id {response_id[:200]!r} not found.", status=404)
        return stored

    async def delete(self, response_id: str) -> None:
        items = self._keyed_output(await self.get(response_id))
        keys = [self._key(response_id), *(key for key, _ in items)]
        with _needing_the_store():
            await self._store.add([Entry(key, "deleted", b"") for key in keys])

    async def _up_to(self, last_id: str) -> list[tuple[str, Json]]:
        try:
            last = await self.get(last_id)
        except BridgeError as error:
            raise _cannot_continue(last_id) if error.status == 404 else error from None
        if last["readers"][0] != self._user:
            raise _cannot_continue(last_id)
        with _needing_the_store():
            earlier = await self._store.read([*map(self._key, last["chain"])]) if last["chain"] else []
        for response_id, fields in zip(last["chain"], earlier, strict=True):
            if not _is_kept(fields):
                raise _cannot_continue(response_id)
        self._chain = [*last["chain"], last_id]
        return list(zip(self._chain, [*(loads(fields["response"]) for fields in earlier), last], strict=True))

    async def _dereferenced(self, items: Sequence[Json]) -> list[Json]:
        """A reference that the bridge does not know is left for the provider."""
        ids = [item["id"] for item in items if kind_of(item) == "item_reference"]
        if not ids:
            return list(items)
        with _needing_the_store():
            stored = await self._store.read([self._key(self._user, each) for each in ids])
        known = {}
        for each, fields in zip(ids, stored, strict=True):
            if "deleted" in fields:
                raise BridgeError(f"Item with id {each[:200]!r} not found.", status=404, param="input")
            if "item" in fields:
                known[each] = loads(fields["item"])
        return [known.get(item["id"], item) if kind_of(item) == "item_reference" else item for item in items]

    def _keyed_output(self, stored: Json) -> list[tuple[str, Json]]:
        owner, output = stored["readers"][0], stored["response"]["output"]
        return [(self._key(owner, item["id"]), item) for item in output if item.get("id")]

    def _key(self, *names: object) -> str:
        return f"response:{digest(self._scope, *names)}"


def _is_kept(fields: dict[str, bytes]) -> bool:
    return "response" in fields and "deleted" not in fields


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
