"""OpenAI's Responses API.

An item is an entry of `input`, and `instructions` is the first item, under a role of its own. The upstream always
gets the whole history, because the client's response ids are the bridge's and may each stand for several of its own.
"""

from collections.abc import Iterator, Mapping, Sequence

from toolbridge.core.calls import Call, Image, Result
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json
from toolbridge.core.tools import DeclaredFunction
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
    ToolEdit,
    Writer,
)
from toolbridge.dialects.cache_markers import opening_length, wants_breakpoint, with_breakpoint
from toolbridge.dialects.common import as_text, parts_of, picked, without
from toolbridge.dialects.responses import replies, requests
from toolbridge.dialects.responses.converter import ResponsesConverter
from toolbridge.dialects.responses.items import (
    ADDITIONAL_TOOLS,
    CLIENT_KINDS,
    INSTRUCTIONS,
    flat_name,
    functions_in,
    is_answer,
    is_call,
    is_ours,
    kind_of,
    name_of,
    texts_in,
)
from toolbridge.dialects.responses.writer import ResponsesWriter
from toolbridge.profiles.providers import Images, Profile

_ENCRYPTED = "reasoning.encrypted_content"


class ResponsesDialect(Dialect):
    """The Responses API, for a client or an upstream."""

    name = "responses"
    path = "/responses"
    history_fields = ("input", "instructions", "previous_response_id")
    text_kind = "input_text"
    converter = ResponsesConverter()
    counting = Counting(
        "/responses/input_tokens",
        (
            "model",
            "input",
            "instructions",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "reasoning",
            "text",
        ),
    )

    def read_request(self, body: Json) -> Request:
        return requests.read_request(self, body)

    def write_request(self, fields: Json, items: list[Json], profile: Profile) -> Json:
        body: Json = fields | {"input": []}
        is_stored = fields.get("store") is not False
        include = list(body.pop("include", None) or ())
        if not is_stored and profile.encrypted_reasoning and _ENCRYPTED not in include:
            include.append(_ENCRYPTED)
        custom_calls = {item["call_id"] for item in items if item.get("type") == "custom_tool_call"}
        if wants_breakpoint(fields, profile):
            items = _with_breakpoint(items)
        for item in items:
            kind = item.get("type")
            if item.get("role") == INSTRUCTIONS:
                body["instructions"] = item["content"]
            elif kind == "function_call_output" and as_text(item.get("call_id")) in custom_calls:
                body["input"].append(item | {"type": "custom_tool_call_output"})
            elif kind != "reasoning":
                body["input"].append(without(item, "id") if "id" in item and is_ours(item) else item)
            elif not is_ours(item) and (is_stored or item.get("encrypted_content") or item.get("content")):
                # A provider that stores nothing would look the bare id up, and refuse the request.
                body["input"].append(item)
        return body | {"include": include} if include else body

    def standing_tools(self, request: Request) -> list[Json]:
        # Codex declares all of its tools in such an item, for the newest models.
        added = (
            tool for item in request.items if item.get("type") == ADDITIONAL_TOOLS for tool in item["tools"]
        )
        return [*super().standing_tools(request), *added]

    def functions(self, tools: Sequence[Json]) -> Iterator[DeclaredFunction]:
        for entry in tools:
            for space, tool in functions_in([entry]):
                if tool["type"] == "function":
                    function = tool | {"name": flat_name(space, tool["name"])}
                    is_deferred = bool(tool.get("defer_loading") or entry.get("defer_loading"))
                    yield DeclaredFunction(function, is_deferred, as_text(space and entry.get("description")))

    def edit_tools(self, tools: Sequence[Json], edit: ToolEdit) -> list[Json]:
        edited = []
        for entry in tools:
            own = [edit(flat_name(space, tool["name"]), tool) for space, tool in functions_in([entry])]
            kept = [*filter(None, own)]
            if not own:
                edited.append(entry)
            elif kept:
                edited.append(entry | {"tools": kept} if entry["type"] == "namespace" else kept[0])
        return edited

    def edit_tools_in(self, items: list[Json], edit: ToolEdit) -> list[Json]:
        edited = []
        for item in items:
            if item.get("type") != ADDITIONAL_TOOLS:
                edited.append(item)
            elif tools := self.edit_tools(item["tools"], edit):
                edited.append(item | {"tools": tools})
        return edited

    def with_choice(self, fields: Json, choice: ToolChoice) -> Json:
        by_name = {
            flat_name(space, tool["name"]): picked(tool | {"namespace": space}, "type", "name", "namespace")
            for space, tool in functions_in(fields["tools"])
        }
        hosted = (tool for tool in fields["tools"] if tool.get("type") not in CLIENT_KINDS)
        by_name |= {tool["type"]: picked(tool, "type", "server_label") for tool in hosted}
        tools = [by_name.get(name, {"type": name}) for name in choice.names]
        allowed = {"type": "allowed_tools", "mode": choice.mode, "tools": tools}
        return fields | {"tool_choice": tools[0] if choice.named else allowed if tools else choice.mode}

    def without_format(self, fields: Json) -> Json:
        text = without(fields.get("text") or {}, "format")
        return without(fields, "text") | ({"text": text} if text else {})

    def read_reply(self, body: Json) -> Reply:
        return replies.read_reply(body)

    def assembler(self) -> Assembler:
        return replies.ResponsesAssembler()

    def writer(self, request: Request) -> Writer:
        return ResponsesWriter(request)

    def summarize(self, item: Json) -> MessageSummary:
        if common.is_plain(item):
            return MessageSummary(item["role"], item["content"])
        role = item.get("role")
        if is_call(item):
            return MessageSummary("assistant", "", ((item["call_id"], name_of(item)),))
        if is_answer(item):
            return MessageSummary("tool", "\n".join(texts_in(item.get("output"))), (), (item.get("call_id"),))
        if role in (None, "assistant"):
            return MessageSummary("assistant", "".join(texts_in(item.get("content"))) if role else "")
        parts = parts_of(item.get("content"), "input_text")
        other = tuple(part for part in parts if "text" not in part)
        return MessageSummary("user" if role == "user" else "system", "\n".join(texts_in(parts)), (), other)

    def answer(
        self, calls: Sequence[Call], results: Mapping[str, Result], items: Sequence[Json], images: Images
    ) -> list[Json]:
        from_client = {item["call_id"]: item for item in items if _answers_a_call(item)}
        later: list[Json] = []

        def write(call: Call, result: Result) -> Json:
            output = common.result_content(call, result, images, later, self.text_kind, _image_part)
            return {"type": "function_call_output", "call_id": call.id, "output": output}

        answers = common.answers_in_order(calls, results, from_client, write)
        if later:
            answers.append({"role": "user", "content": later})
        return answers + [item for item in items if not _answers_a_call(item)]

    def renamed(self, items: Sequence[Json], renamer: Renamer) -> list[Json]:
        def rename(item: Json) -> Json:
            if "call_id" not in item:
                return item
            if is_call(item):
                named = {"name": renamer.name(as_text(item["name"]))} if "name" in item else {}
                return item | {"call_id": renamer.call_id(item["call_id"])} | named
            return item | {"call_id": renamer.answered_id(item["call_id"])} if _answers_a_call(item) else item

        return [*map(rename, items)]

    def is_signed(self, items: Sequence[Json]) -> bool:
        return any(item.get("phase") or not (is_call(item) or kind_of(item) == "message") for item in items)

    def portable(self, items: Sequence[Json]) -> list[Json]:
        plain = []
        for item in items:
            if self.summarize(item).role != "assistant" or kind_of(item) in ("compaction", "item_reference"):
                plain.append(item)
            elif is_call(item):
                # With its id, a call is refused unless the reasoning that came before it is there too.
                plain.append(without(item, "id"))
            elif text := self.summarize(item).text:
                plain.append(self.assistant_item(text))
        return plain

    def error_body(self, error: BridgeError) -> Json:
        return common.openai_error(error)

    def encode_events(self, events: Sequence[Json], *, last: bool = False) -> bytes:
        return common.named_events(events)


def _with_breakpoint(items: list[Json]) -> list[Json]:
    if not items or items[0].get("role") != INSTRUCTIONS:
        return with_breakpoint(items, "input_text")
    instructions, *rest = items
    if any(item.get("content") for item in rest[: opening_length(rest)]):
        return [instructions, *with_breakpoint(rest, "input_text")]
    # `instructions` is a string, which cannot hold one. A developer's message means the same.
    return with_breakpoint([instructions | {"role": "developer"}, *rest], "input_text")


def _answers_a_call(item: Json) -> bool:
    return is_answer(item) and bool(item.get("call_id"))


def _image_part(image: Image) -> Json:
    return {"type": "input_image", "image_url": image.url, "detail": "auto"}


RESPONSES = ResponsesDialect()
