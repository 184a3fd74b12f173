"""Finds a user's things among those that store format 1 wrote, which carry no owner.

Its records and journals cannot be found: their keys are digests of a conversation, and nothing in them names a user.
"""

from collections.abc import Iterable

from toolbridge.core.caller import Caller, Identity
from toolbridge.core.json import loads
from toolbridge.store import Store

_READ_AT_ONCE = 100


async def unmarked_keys(store: Store, user: str, key_names: Iterable[str]) -> list[str]:
    """The keys of `user`'s held calls and responses, and of their long results under one of `key_names` or none."""
    scopes = {Caller(Identity(key, user)).scope for key in (None, *key_names)}
    found = [key for key in await store.keys("result:") if key.split(":")[1] in scopes]
    others = [*await store.keys("hold:"), *await store.keys("response:")]
    their_items, item_at = set[str](), dict[str, str]()
    for at in range(0, len(others), _READ_AT_ONCE):
        keys = others[at : at + _READ_AT_ONCE]
        for key, fields in zip(keys, await store.read(keys), strict=True):
            if "call" in fields and _names(user, loads(fields["call"]).get("user")):
                found.append(key)
            elif "item" in fields:
                item_at[key] = loads(fields["item"])["id"]
            elif "response" in fields and _names(user, *(stored := loads(fields["response"]))["readers"]):
                found.append(key)
                their_items.update(item.get("id") for item in stored["response"]["output"])
    return found + [key for key, item_id in item_at.items() if item_id in their_items]


def _names(user: str, *stored_names: str | None) -> bool:
    # Format 1 joined the user of a header and that of the body with a line end.
    return any(name and user in (name, name.partition("\n")[0]) for name in stored_names)
