"""The pages in which the API lists a stored response's input items."""

from collections.abc import Mapping, Sequence

from toolbridge.core.errors import RequestError
from toolbridge.core.json import Json
from toolbridge.dialects.common import text_part
from toolbridge.dialects.responses.items import kind_of, output_text, own_item_id

_LIMITS = {str(limit): limit for limit in range(1, 101)}


def page_of(inputs: Sequence[Json], response_id: str, query: Mapping[str, str]) -> Json:
    limit, order, after = (
        _LIMITS.get(query.get("limit", "20")),
        query.get("order", "desc"),
        query.get("after"),
    )
    if limit is None:
        raise RequestError("limit", "must be from 1 to 100")
    if order not in ("asc", "desc"):
        raise RequestError("order", "must be asc or desc")
    items = [_as_listed(item, response_id, position) for position, item in enumerate(inputs)]
    items = items if order == "asc" else items[::-1]
    # The last of several with one id, or a client that repeats an id would page for ever.
    ends = {str(item["id"]): end for end, item in enumerate(items, 1)}
    if after and after not in ends:
        raise RequestError("after", "is not the id of one of this response's input items")
    rest = items[ends[after] :] if after else items
    ids = [item["id"] for item in rest[:limit]] or [None]
    bounds = {"first_id": ids[0], "last_id": ids[-1], "has_more": len(rest) > limit}
    return {"object": "list", "data": rest[:limit]} | bounds


def _as_listed(item: Json, response_id: str, position: int) -> Json:
    kind = kind_of(item)
    listed = item | {
        "id": item.get("id") or own_item_id(kind, response_id, f"in{position}"),
        "type": kind,
        "status": item.get("status") or "completed",
    }
    if kind == "message" and isinstance(text := item["content"], str):
        listed["content"] = [
            output_text(text) if item["role"] == "assistant" else text_part(text, "input_text")
        ]
    return listed
