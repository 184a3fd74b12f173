"""Anthropic's Messages API.

An item is a message. The `system` field is the first item, under a role of its own, and a user message that holds
both results and other blocks is two items. `write_request` undoes both.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from toolbridge.core.calls import Call, Image, Result
from toolbridge.core.errors import STATUS_OF_TYPE, BridgeError
from toolbridge.core.json import Json
from toolbridge.dialects import common
from toolbridge.dialects.base import (
    Assembler,
    Counting,
    Dialect,
    MessageSummary,
    Renamer,
    Reply,
    Request,
    ToolChoice,
    Writer,
)
from toolbridge.dialects.cache_markers import marked, markers_in, with_controls
from toolbridge.dialects.common import as_object, as_reminder, objects_in, parts_of, picked, without
from toolbridge.dialects.messages import replies, requests
from toolbridge.dialects.messages.converter import FOREIGN, MessagesConverter
from toolbridge.dialects.messages.requests import INSTRUCTIONS
from toolbridge.dialects.messages.writer import MessagesWriter
from toolbridge.profiles.providers import Images, Profile

_ERROR_TYPES = {status: kind for kind, status in STATUS_OF_TYPE.items()}
_ROLE_ALIASES: Json = {INSTRUCTIONS: "system"}
# Anthropic's own code, on which its clients send the turn again without a thread.
_NO_THREADS = "thread_unsupported_request"
_PORTABLE = {"text": ("text",), "tool_use": ("id", "name", "input"), "compaction": ("content",)}


class MessagesDialect(Dialect):
    """The Messages API, for a client or an upstream."""

    name = "messages"
    path = "/messages"
    history_fields = ("messages", "system")
    converter = MessagesConverter()
    counting = Counting(
        "/messages/count_tokens",
        (
            "model",
            "messages",
            "system",
            "tools",
            "tool_choice",
            "thinking",
            "output_config",
            "context_management",
            "mcp_servers",
        ),
    )

    def read_request(self, body: Json) -> Request:
        if body.get("thread"):
            # A thread can be continued only once from each reply, and the client never learns of the later rounds.
            message = "thread: the bridge keeps no threads. Leave the field out, and send the whole history."
            raise BridgeError(message, status=400, code=_NO_THREADS, param="thread")
        return requests.read_request(self, body)

    def write_request(self, fields: Json, items: list[Json], profile: Profile) -> Json:
        system: list[Json] = objects_in(fields.get("system"))
        messages: list[Json] = []
        for item in items:
            # Always blocks: a string would turn into one when it took a marker, and back when the marker moved on.
            blocks = _sendable_blocks(item["content"])
            if item["role"] == INSTRUCTIONS and messages:
                # Most models have only the one system text. Added to that, this would void all that is cached.
                item, blocks = {"role": "user"}, _as_users_words(blocks)
                if not blocks:
                    continue
            if item["role"] == INSTRUCTIONS:
                system += blocks
            elif messages and messages[-1]["role"] == item["role"] != "system":
                messages[-1]["content"] += blocks
            elif blocks or item["role"] != "assistant":
                messages.append(item | {"content": blocks})
        body = fields | ({"system": system} if system else {}) | {"messages": messages}
        return with_markers(body) if profile.cache_markers else body

    def with_choice(self, fields: Json, choice: ToolChoice) -> Json:
        kind = "tool" if choice.named else "any" if choice.mode == "required" else choice.mode
        kept = {} if kind == "none" else without(fields.get("tool_choice") or {}, "name")
        return fields | {
            "tool_choice": kept | {"type": kind} | ({"name": choice.named} if choice.named else {})
        }

    def without_format(self, fields: Json) -> Json:
        output = without(fields.get("output_config") or {}, "format")
        return without(fields, "output_format", "output_config") | (
            {"output_config": output} if output else {}
        )

    def following(self, fields: Json, previous: Reply) -> Json:
        # Without its container, hosted code execution would start afresh in every round.
        used, asked = as_object(previous.envelope.get("container")).get("id"), fields.get("container")
        if not used:
            return fields
        return fields | {"container": asked | {"id": used} if isinstance(asked, dict) else used}

    def after_lost_reasoning(self, body: Json) -> Json:
        # With a thinking budget, a turn that is still making calls must have begun with thinking.
        turn = list(takewhile(lambda m: m["role"] != "user" or _holds_results(m), reversed(body["messages"])))
        if (
            as_object(body.get("thinking")).get("type") == "enabled"
            and any(map(_holds_results, turn))
            and not self.is_signed(turn[-1:])
        ):
            return without(body, "thinking")
        return body

    def read_reply(self, body: Json) -> Reply:
        return replies.read_reply(body)

    def assembler(self) -> Assembler:
        return replies.MessagesAssembler()

    def writer(self, request: Request) -> Writer:
        return MessagesWriter(request)

    def summarize(self, item: Json) -> MessageSummary:
        role, content = _ROLE_ALIASES.get(item["role"]) or item["role"], item["content"]
        if isinstance(content, str):
            return MessageSummary(role, content)
        if role == "assistant":
            calls = tuple((block["id"], block["name"]) for block in content if block["type"] == "tool_use")
            return MessageSummary(
                role, "".join(common.as_text(block.get("text")) for block in content), calls
            )
        if _holds_results(item):
            blocks = [block for result in content for block in parts_of(result.get("content"))]
            return MessageSummary(
                "tool", replies.text_in(blocks, "\n"), (), tuple(b.get("tool_use_id") for b in content)
            )
        # Clients move their cache markers from one request to the next.
        other = tuple(without(block, "cache_control") for block in content if block["type"] != "text")
        return MessageSummary(role, replies.text_in(content, "\n"), (), other)

    def assistant_item(self, text: str) -> Json:
        return {"role": "assistant", "content": [common.text_part(text)]}

    def add_user_text(self, items: Sequence[Json], text: str) -> list[Json]:
        # As a message of its own, which `write_request` joins to the user's, so that it lands in no result.
        end = max((i + 1 for i, item in enumerate(items) if item["role"] == "user"), default=len(items))
        return [*items[:end], self.user_item(text), *items[end:]]

    def answer(
        self, calls: Sequence[Call], results: Mapping[str, Result], items: Sequence[Json], images: Images
    ) -> list[Json]:
        from_client = {
            b.get("tool_use_id"): b for item in items if _holds_results(item) for b in item["content"]
        }
        later: list[Json] = []

        def write(call: Call, result: Result) -> Json:
            content = common.result_content(call, result, images, later, "text", _image_block)
            flag = {"is_error": True} if result.is_error else {}
            return {"type": "tool_result", "tool_use_id": call.id, "content": content} | flag

        answers = common.answers_in_order(calls, results, from_client, write)
        return [
            {"role": "user", "content": answers + later},
            *(item for item in items if not _holds_results(item)),
        ]

    def renamed(self, items: Sequence[Json], renamer: Renamer) -> list[Json]:
        def rename(block: Json) -> Json:
            if block["type"] == "tool_use":
                return block | {"id": renamer.call_id(block["id"]), "name": renamer.name(block["name"])}
            if block["type"] == "tool_result":
                return block | {"tool_use_id": renamer.answered_id(block["tool_use_id"])}
            return block

        return [
            item if isinstance(item["content"], str) else item | {"content": [*map(rename, item["content"])]}
            for item in items
        ]

    def is_signed(self, items: Sequence[Json]) -> bool:
        blocks = (block for item in items for block in parts_of(item["content"]))
        return any(block["type"] in (*replies.THINKING, "server_tool_use") for block in blocks)

    def in_place_of(self, items: list[Json], copy: Sequence[Json]) -> list[Json]:
        marker = next((marker for item in copy for marker in markers_in(parts_of(item["content"]))), None)
        content = marker and items and marked(parts_of(items[-1]["content"]), marker)
        return [*items[:-1], items[-1] | {"content": content}] if content else items

    def portable(self, items: Sequence[Json]) -> list[Json]:
        def plain(item: Json) -> Json:
            blocks = (block for block in parts_of(item["content"]) if block["type"] in _PORTABLE)
            return item | {
                "content": [picked(b, "type", *_PORTABLE[b["type"]], "cache_control") for b in blocks]
            }

        return [plain(item) if item["role"] == "assistant" else item for item in items]

    def error_body(self, error: BridgeError) -> Json:
        detail = common.error_detail(error)
        if detail.get("type") not in _ERROR_TYPES.values():
            detail["type"] = (
                _ERROR_TYPES.get(error.status) or _ERROR_TYPES[400 if error.status < 500 else 500]
            )
        if error.code == _NO_THREADS:
            detail["details"] = {"error_code": _NO_THREADS}
        return {"type": "error", "error": detail, "request_id": error.headers.get("request-id")}

    def encode_events(self, events: Sequence[Json], *, last: bool = False) -> bytes:
        return common.named_events(events)


def _sendable_blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content and not content.isspace() else []
    return [block for block in content if not replies.is_blank(block) and block.get("signature") != FOREIGN]


def _holds_results(item: Json) -> bool:
    content = item["content"]
    return isinstance(content, list) and bool(content) and content[0]["type"] == "tool_result"


def _image_block(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


def _as_users_words(blocks: list[Json]) -> list[Json]:
    return [b | {"text": as_reminder(b["text"])} if b["type"] == "text" else b for b in blocks]


def with_markers(body: Json) -> Json:
    """`body`, whose content is all in blocks, with a marker at each of the best places that there is room for."""
    messages = body["messages"]
    runs = [body.get("tools") or [], body.get("system") or [], *(message["content"] for message in messages)]
    replies = [index for index, message in enumerate(messages, 2) if message["role"] == "assistant"]
    # The end; what other conversations share; where the request before ended, as a marker looks back only
    # 20 blocks; and the tools alone, for when the system text changes.
    places = [len(runs) - 1, 1, *(index - 1 for index in replies[-1:]), 0]
    # A message that will be cleared takes no marker, so the one before it does.
    passing = {i for i, message in enumerate(messages, 2) if message.get("clear_at") not in (None, "never")}
    places = [next(i for i in range(place, -1, -1) if i not in passing) for place in places]
    tools, system, *contents = with_controls(runs, places, body.get("cache_control"))
    changed = [
        m if m["content"] is new else m | {"content": new} for m, new in zip(messages, contents, strict=True)
    ]
    return (
        body
        | {"messages": changed}
        | {name: run for name, run in (("tools", tools), ("system", system)) if run}
    )


MESSAGES = MessagesDialect()
