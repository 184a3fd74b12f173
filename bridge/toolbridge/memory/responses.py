"""The responses that clients of the Responses API refer to by id, in place of sending them back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from toolbridge import wire
from toolbridge.dialects.interface import Request
from toolbridge.dialects.responses.items import INSTRUCTIONS, kind_of
from toolbridge.dialects.responses.writer import new_response_id
from toolbridge.errors import BridgeError
from toolbridge.store import Entry, Store, StoreError
from toolbridge.wire import Json, digest


class StoredResponses:
    """One caller's, for one request."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope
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
        stored = {"chain": self._chain, "input": self._inputs, "response": response}
        entries = [Entry(self._key(response["id"]), "response", wire.dumps(stored))]
        entries += [
            Entry(self._key(item["id"]), "item", wire.dumps(item))
            for item in response["output"]
            if item.get("id")
        ]
        with suppress(StoreError):
            await self._store.add(entries)

    async def get(self, response_id: str) -> Json:
        """Its `response` and its own `input`."""
        with _needing_the_store():
            (fields,) = await self._store.read([self._key(response_id)])
        if "response" not in fields or "deleted" in fields:
            raise BridgeError(f"Response with id {response_id[:200]!r} not found.", status=404)
        return dict(wire.loads(fields["response"]))

    async def delete(self, response_id: str) -> None:
        await self.get(response_id)
        with _needing_the_store():
            await self._store.add([Entry(self._key(response_id), "deleted", b"")])

    async def _up_to(self, last_id: str) -> list[tuple[str, Json]]:
        try:
            last = await self.get(last_id)
            with _needing_the_store():
                earlier = await self._store.read([*map(self._key, last["chain"])]) if last["chain"] else []
            if not all("response" in fields for fields in earlier):
                raise BridgeError("The start of the conversation has expired.", status=404)
        except BridgeError as error:
            if error.status != 404:
                raise
            message = (
                f"Previous response with id {last_id[:200]!r} not found. Send the whole history in `input`."
            )
            raise BridgeError(
                message, status=400, code="previous_response_not_found", param="previous_response_id"
            ) from None
        self._chain = [*last["chain"], last_id]
        return list(
            zip(self._chain, [*(wire.loads(fields["response"]) for fields in earlier), last], strict=True)
        )

    async def _dereferenced(self, items: Sequence[Json]) -> list[Json]:
        """A reference that the bridge does not know is left for the provider."""
        ids = [item["id"] for item in items if kind_of(item) == "item_reference"]
        if not ids:
            return list(items)
        with _needing_the_store():
            stored = await self._store.read([*map(self._key, ids)])
        known = {
            each: wire.loads(fields["item"])
            for each, fields in zip(ids, stored, strict=True)
            if "item" in fields
        }
        return [known.get(item["id"], item) if kind_of(item) == "item_reference" else item for item in items]

    def _key(self, name: object) -> str:
        return f"response:{digest(self._scope, name)}"


@contextmanager
def _needing_the_store() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise BridgeError(
            "The bridge's store is down, so it cannot find earlier responses.", status=503
        ) from None
