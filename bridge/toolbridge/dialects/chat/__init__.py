"""OpenAI's chat completions, as the many servers that imitate it speak it."""

from collections.abc import Mapping, Sequence

from toolbridge.core.calls import Call, Result
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, dumps
from toolbridge.dialects import common
from toolbridge.dialects.base import (
    Assembler,
    Dialect,
    MessageSummary,
    Renamer,
    Reply,
    Request,
    ToolChoice,
    Writer,
)
from toolbridge.dialects.cache_markers import wants_breakpoint, with_breakpoint, with_controls_in_chat
from toolbridge.dialects.chat import replies, requests
from toolbridge.dialects.chat.converter import ChatConverter, image_part
from toolbridge.dialects.chat.replies import ChatAssembler, read_calls
from toolbridge.dialects.chat.requests import check_calls
from toolbridge.dialects.chat.writer import ChatWriter
from toolbridge.dialects.common import picked, without
from toolbridge.profiles.providers import Images, Profile

__all__ = ["CHAT", "check_calls", "read_calls"]

_ROLE_ALIASES: Json = {"developer": "system", "function": "tool"}
_SIGNED_FIELDS = frozenset(("reasoning_details", "thinking_blocks", "extra_content"))


class ChatDialect(Dialect):
    """The chat completions API, for a client or an upstream."""

    name = "chat"
    path = "/chat/completions"
    history_fields = ("messages",)
    converter = ChatConverter()

    def read_request(self, body: Json) -> Request:
        return requests.read_request(self, body)

    def write_request(self, fields: Json, items: list[Json], profile: Profile) -> Json:
        if profile.unsigned_call or profile.unsigned_message:
            items = [_with_stand_ins(item, profile) if item.get("tool_calls") else item for item in items]
        if wants_breakpoint(fields, profile):
            items = with_breakpoint(items, self.text_kind)
        body = fields | {"messages": items}
        if fields.get("stream") and profile.stream_usage:
            body["stream_options"] = (fields.get("stream_options") or {}) | {"include_usage": True}
        return with_controls_in_chat(body) if profile.cache_markers else body

    def with_choice(self, fields: Json, choice: ToolChoice) -> Json:
        kinds = {replies.details_of(tool).get("name"): requests.kind_of(tool) for tool in fields["tools"]}
        tools = [
            {"type": kinds[name], kinds[name]: {"name": name}} if name in kinds else {"type": name}
            for name in choice.names
        ]
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}
        return fields | {"tool_choice": tools[0] if choice.named else allowed if tools else choice.mode}

    def without_format(self, fields: Json) -> Json:
        return without(fields, "response_format")

    def read_reply(self, body: Json) -> Reply:
        return replies.read_reply(body)

    def assembler(self) -> Assembler:
        return ChatAssembler()

    def writer(self, request: Request) -> Writer:
        return ChatWriter(request)

    def summarize(self, item: Json) -> MessageSummary:
        role, content = item["role"], item.get("content")
        text = content if type(content) is str else replies.text_of(content)
        if role == "assistant":
            calls = item.get("tool_calls")
            named = (
                tuple((call["id"], replies.details_of(call).get("name", "")) for call in calls)
                if calls
                else ()
            )
            return MessageSummary(role, text or replies.text_of(item.get("refusal")), named)
        if role == "user" and len(item) == 2 and text is content:
            return MessageSummary(role, text)
        parts = content if isinstance(content, list) else ()
        other = [
            item.get("name"),
            item.get("tool_call_id"),
            *(p.get(p["type"]) for p in parts if p["type"] != "text"),
        ]
        return MessageSummary(_ROLE_ALIASES.get(role) or role, text, (), tuple(filter(None, other)))

    def answer(
        self, calls: Sequence[Call], results: Mapping[str, Result], items: Sequence[Json], images: Images
    ) -> list[Json]:
        from_client = {item["tool_call_id"]: item for item in items if item["role"] == "tool"}
        later: list[Json] = []

        def write(call: Call, result: Result) -> Json:
            content = common.result_content(call, result, images, later, "text", lambda i: image_part(i.url))
            return {"role": "tool", "tool_call_id": call.id, "content": content}

        answers = common.answers_in_order(calls, results, from_client, write)
        if later:
            # Nothing may come between the answers to one reply.
            answers.append({"role": "user", "content": later})
        return answers + [item for item in items if item["role"] != "tool"]

    def renamed(self, items: Sequence[Json], renamer: Renamer) -> list[Json]:
        def entry(call: Json) -> Json:
            kind, details = requests.kind_of(call), replies.details_of(call)
            named = {kind: details | {"name": renamer.name(details["name"])}} if "name" in details else {}
            return call | {"id": renamer.call_id(call["id"])} | named

        def message(item: Json) -> Json:
            if item["role"] == "tool":
                return item | {"tool_call_id": renamer.answered_id(item["tool_call_id"])}
            return (
                item | {"tool_calls": [*map(entry, item["tool_calls"])]} if item.get("tool_calls") else item
            )

        return [*map(message, items)]

    def is_signed(self, items: Sequence[Json]) -> bool:
        for item in items:
            calls = item.get("tool_calls") or ()
            if isinstance(item.get("content"), list) or any(map(item.get, _SIGNED_FIELDS)):
                return True
            if calls and ("reasoning_content" in item or any("extra_content" in call for call in calls)):
                return True
        return False

    def portable(self, items: Sequence[Json]) -> list[Json]:
        def plain(item: Json) -> Json:
            message = picked(item, "role", "name") | {"content": self.summarize(item).text or None}
            kept = ("id", "type", "function", "custom")
            calls = [{key: call[key] for key in kept if key in call} for call in item.get("tool_calls") or ()]
            return (
                message | {"tool_calls": calls} if calls else message | {"content": message["content"] or ""}
            )

        return [plain(item) if item["role"] == "assistant" else item for item in items]

    def error_body(self, error: BridgeError) -> Json:
        return common.openai_error(error)

    def encode_events(self, events: Sequence[Json], *, last: bool = False) -> bytes:
        encoded = b"".join([b"data: %b\n\n" % dumps(event) for event in events])
        return encoded + b"data: [DONE]\n\n" if last else encoded


def _with_stand_ins(message: Json, profile: Profile) -> Json:
    first, *rest = calls = message["tool_calls"]
    # A provider signs only the first of parallel calls.
    if not any(field in call for call in calls for field in profile.unsigned_call):
        message = message | {"tool_calls": [first | profile.unsigned_call, *rest]}
    return message | {
        field: value for field, value in profile.unsigned_message.items() if message.get(field) is None
    }


CHAT = ChatDialect()
