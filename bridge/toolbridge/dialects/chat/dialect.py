"""The chat-completions adapter: its history items, its requests and its errors."""

from collections.abc import Callable, Mapping, Sequence

from toolbridge.calls.model import Call, Result, failure
from toolbridge.dialects.chat import replies, requests
from toolbridge.dialects.chat.assembly import ChatAssembler
from toolbridge.dialects.chat.writer import ChatWriter
from toolbridge.dialects.interface import Assembler, Choice, Dialect, Reply, Request, Said, Writer
from toolbridge.errors import BridgeError, UpstreamError
from toolbridge.wire import Json, dumps

_NO_ANSWER = failure("no result was recorded for this call.")
_ROLE_ALIASES: Json = {"developer": "system", "function": "tool"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatDialect(Dialect):
    name = "chat"
    path = "/chat/completions"

    def read_request(self, body: Json) -> Request:
        return requests.read_request(body)

    def write_request(
        self, request: Request, items: list[Json], block: Sequence[Json], choice: Choice
    ) -> Json:
        body = request.body | {"model": request.model, "messages": items}
        if block:
            body["tools"] = [*(body.get("tools") or ()), *block]
        elif not body.get("tools"):
            # Providers refuse these where there are no tools.
            return {k: v for k, v in body.items() if k not in ("tools", "tool_choice", "parallel_tool_calls")}
        if choice != request.choice:
            forced = request.body["tool_choice"]
            relaxed = (
                forced | {"allowed_tools": forced["allowed_tools"] | {"mode": "auto"}}
                if choice.allowed
                else None
            )
            body["tool_choice"] = relaxed or "auto"
        return body

    def read_reply(self, body: Json) -> Reply:
        return replies.read_reply(body)

    def assembler(self) -> Assembler:
        return ChatAssembler()

    def writer(self, request: Request) -> Writer:
        return ChatWriter(request)

    def said(self, item: Json) -> Said:
        role, content = item["role"], item.get("content")
        text = content if type(content) is str else replies.text_of(content)
        if role == "assistant":
            calls = item.get("tool_calls")
            named = (
                tuple((call["id"], replies.details_of(call).get("name", "")) for call in calls)
                if calls
                else ()
            )
            return Said(role, text or replies.text_of(item.get("refusal")), named)
        if role == "user" and len(item) == 2 and text is content:
            return Said(role, text)
        parts = content if isinstance(content, list) else ()
        other = [
            item.get("name"),
            item.get("tool_call_id"),
            *(p.get(p["type"]) for p in parts if p["type"] != "text"),
        ]
        return Said(_ROLE_ALIASES.get(role) or role, text, (), tuple(filter(None, other)))

    def assistant_item(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def add_user_text(self, items: Sequence[Json], text: str) -> list[Json]:
        for index in reversed(range(len(items))):
            if items[index]["role"] == "user":
                content = items[index]["content"]
                longer = f"{content}\n\n{text}" if isinstance(content, str) else [*content, _text_part(text)]
                return [*items[:index], items[index] | {"content": longer}, *items[index + 1 :]]
        return [*items, {"role": "user", "content": text}]

    def edit_user_text(self, items: Sequence[Json], edit: Callable[[str], str]) -> list[Json]:
        def edited(content: str | list[Json]) -> str | list[Json]:
            if isinstance(content, str):
                return edit(content)
            parts = (
                part | {"text": edit(part["text"])} if part["type"] == "text" else part for part in content
            )
            return [part for part in parts if part.get("text") != ""]

        changed = (
            item | {"content": edited(item["content"])} if item["role"] == "user" else item for item in items
        )
        return [item for item in changed if item["role"] != "user" or item["content"]]

    def answer(
        self, calls: Sequence[Call], results: Mapping[str, Result], items: Sequence[Json]
    ) -> list[Json]:
        from_client = {item["tool_call_id"]: item for item in items if item["role"] == "tool"}
        answers, images = [], []
        for call in calls:
            result = results.get(call.id)
            if result is None and call.id in from_client:
                answers.append(from_client[call.id])
                continue
            answers.append({"role": "tool", "tool_call_id": call.id, "content": (result or _NO_ANSWER).text})
            if result and result.images:
                images.append(_text_part(f"Images from the result of tool call {call.id}:"))
                images += [{"type": "image_url", "image_url": {"url": image.url}} for image in result.images]
        if images:
            # A tool message holds only text, and nothing may come between the answers to one reply.
            answers.append({"role": "user", "content": images})
        return answers + [item for item in items if item["role"] != "tool"]

    def portable(self, items: Sequence[Json]) -> list[Json]:
        def plain(item: Json) -> Json:
            message = {"role": "assistant", "content": replies.text_of(item.get("content")) or None}
            kept = ("id", "type", "function", "custom")
            calls = [{key: call[key] for key in kept if key in call} for call in item.get("tool_calls", ())]
            return (
                message | {"tool_calls": calls} if calls else message | {"content": message["content"] or ""}
            )

        return [plain(item) for item in items]

    def error_body(self, error: BridgeError) -> Json:
        kind = _ERROR_TYPES.get(
            error.status, "invalid_request_error" if error.status < 500 else "server_error"
        )
        detail = error.detail if isinstance(error, UpstreamError) else {}
        ran = {"toolbridge": {"ran": error.ran}} if error.ran else {}
        described = {"message": None, "type": kind, "param": error.param, "code": error.code}
        return {"error": described | detail | {"message": str(error)} | ran}

    def encode_events(self, events: Sequence[Json], *, last: bool = False) -> bytes:
        encoded = b"".join([b"data: %b\n\n" % dumps(event) for event in events])
        return encoded + b"data: [DONE]\n\n" if last else encoded


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}
