"""Writes a round's request the way that the upstream's profile accepts it. No I/O."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

from toolbridge.core.json import Json
from toolbridge.core.tools import Catalogue
from toolbridge.dialects.added_tools import WithTools, form_for
from toolbridge.dialects.base import Renamer, Reply, ToolChoice, ToolEdit, Untranslatable
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.chat.replies import details_of
from toolbridge.dialects.common import without
from toolbridge.dialects.ordering import fit_order
from toolbridge.dialects.prompted import as_text_only
from toolbridge.dialects.translation import Translation, translate_items
from toolbridge.loop.native_tools import NativeTools
from toolbridge.memory.block import Block
from toolbridge.memory.transcript import Transcript
from toolbridge.profiles.fitting import CallIds, fit_definition, fit_name
from toolbridge.profiles.providers import Profile

# Providers refuse these where there are no tools.
_TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")
_ANY = ToolChoice()


@dataclass(frozen=True)
class BuiltRequest:
    """The body of an upstream request, and what is needed to read its reply."""

    body: Json
    own_names: dict[str, str] = field(default_factory=dict)
    """Each tool's own name, by the one that the model is given."""
    reads_text: bool = False
    """The reply's text may hold calls."""
    lacks_format: bool = False
    """The client's format has been left out, so a reply that makes no call must be asked for again, with it."""
    left_out: frozenset[str] = frozenset()
    """What the client asked for and this model cannot be given."""
    adds_tools: bool = False
    """It has one of the provider's own forms for tools that join a conversation."""
    betas: tuple[str, ...] = ()


class RequestBuilder:
    """Builds each round's request from the client's request and the transcript, which it only reads."""

    def __init__(
        self,
        translation: Translation,
        transcript: Transcript,
        deferred: Catalogue,
        is_revoked: Callable[[str], bool],
    ) -> None:
        """The client's `deferred` tools are sent only if the block names them, or its history has loaded them."""
        self._deferred = deferred
        self._is_revoked = is_revoked
        self._translation = translation
        self._transcript = transcript
        self._request = translation.request
        self._dialect = translation.upstream

    def instruction(self, block: Block, choice: ToolChoice, profile: Profile) -> str:
        """What the transcript must tell the model, if its provider cannot enforce `choice`."""
        words = _in_words(choice, profile)
        return words if words and (block or self._request.tools) else ""

    def build(
        self,
        block: Block,
        choice: ToolChoice,
        profile: Profile,
        previous: Reply | None,
        *,
        toolless: bool = False,
    ) -> BuiltRequest:
        """`block` holds the bridge's definitions, and `previous` is the reply of the round before.

        A `toolless` request has neither the bridge's tools nor the client's.
        """
        request, dialect = self._request, self._dialect
        fields, left_out = self._translation.fields(profile)
        if previous:
            fields = dialect.following(fields, previous)
        if toolless:
            block, choice = Block(), _ANY
        in_block = set(block.by_name)
        edit = partial(self._as_sent, in_block) if self._deferred else None
        if edit:
            block = Block(each for name, each in block.by_name.items() if name not in self._deferred)
        untouched, definitions = ([], []) if toolless else self._client_tools(profile, len(block), edit)
        ours, our_names = block.fitted(profile)
        definitions = [fit_definition(each, profile) for each in definitions] + ours
        fitted = request.client_tools if self._translation.is_needed or not profile.native_tools else ()
        own_names = {fit_name(name, profile): name for name in fitted} | our_names
        has_tools = bool(untouched or definitions)
        lacks_format = (
            request.structured and has_tools and not (profile.format_with_tools and profile.native_tools)
        )
        if lacks_format:
            fields = dialect.without_format(fields)
        renamed = {own: given for given, own in own_names.items() if own != given}
        items = self._translation.markers(self._history(profile, renamed), profile)
        if edit:
            items = dialect.edit_tools_in(items, edit)
        if not profile.native_tools:
            items, definitions = self._as_text_only(items, definitions), []
        elif choice.named and not profile.named_choice:
            wanted = renamed.get(choice.named, choice.named)
            untouched = [tool for tool in untouched if details_of(tool).get("name", wanted) == wanted]
            definitions = [each for each in definitions if details_of(each)["name"] == wanted]
        if tools := untouched + self._from_chat(definitions, profile):
            fields = self._with_choice(fields | {"tools": tools}, _sendable(choice, profile, renamed))
            if not profile.reasoning_with_tools and dialect is CHAT:
                fields, left_out = fields | {"reasoning_effort": "none"}, {*left_out, "reasoning_effort"}
        elif self._translation.is_needed or not (request.tools and profile.native_tools) or toolless:
            fields = without(fields, *_TOOL_SETTINGS)
        history, added = self._with_added_tools(fit_order(items, dialect, profile), in_block, profile)
        body = dialect.write_request(fields, history.items, profile)
        if history.deferred:
            # Only now, since none of these may take a cache marker.
            body |= {"tools": [*body["tools"], *history.deferred]}
        reads_text = has_tools and (profile.calls_in_text or not profile.native_tools)
        return BuiltRequest(
            dialect.after_lost_reasoning(body),
            own_names | {name: name for name in added},
            reads_text,
            lacks_format,
            frozenset(left_out),
            bool(added or history.deferred),
            history.betas,
        )

    def _with_added_tools(
        self, items: list[Json], in_block: set[str], profile: Profile
    ) -> tuple[WithTools, list[str]]:
        """The history with real definitions where the provider takes them, and their names."""
        if not in_block or form_for(self._dialect, profile) == "text":
            return WithTools(items), []
        request = self._request
        sent = (
            in_block
            | request.client_tools.difference(self._deferred)
            | request.loaded_tools
            | request.hosted_tools
        )
        native = NativeTools(self._translation, profile, sent, self._is_revoked)
        return native.added_to(items, self._transcript), native.names

    def _as_sent(self, in_block: Collection[str], name: str, tool: Json) -> Json | None:
        if name not in self._deferred or name in self._request.loaded_tools:
            return tool
        # No search of the provider's is there to load it.
        return without(tool, "defer_loading") if name in in_block else None

    def _client_tools(
        self, profile: Profile, ours: int, edit: ToolEdit | None
    ) -> tuple[list[Json], list[Json]]:
        """Those that go upstream as they are, and chat definitions for the rest."""
        request = self._request
        is_relayed = not self._translation.is_needed and profile.native_tools
        # In the client's own API, those that the history declares stay in it.
        tools = request.body.get("tools") or [] if is_relayed else request.tools
        if edit:
            tools = request.dialect.edit_tools(tools, edit)
        if is_relayed:
            return tools, []
        translated = [self._request.dialect.converter.tool_to_chat(tool) for tool in tools]
        hosted = [tool for tool, forms in zip(tools, translated, strict=True) if forms is None]
        if hosted:
            self._translation.check({"tools": hosted})
        # A tool that is declared again keeps its place, and takes the later definition.
        named = {details_of(each)["name"]: each for forms in translated for each in forms or ()}
        if len(hosted) + len(named) + ours > profile.max_tools:
            named = without(named, *request.deferred_tools)
        return hosted, [*named.values()]

    def _from_chat(self, definitions: list[Json], profile: Profile) -> list[Json]:
        try:
            return self._translation.tools(definitions, profile)
        except Untranslatable as problem:
            raise self._translation.request_error(problem, "tools") from None

    def _history(self, profile: Profile, renamed: dict[str, str]) -> list[Json]:
        items = self._transcript.items(profile.images)
        if not (renamed or profile.call_id or profile.unique_call_ids):
            return items
        ids = CallIds(profile)
        return self._dialect.renamed(
            items, Renamer(lambda name: renamed.get(name, name), ids.of_call, ids.of_answer)
        )

    def _as_text_only(self, items: list[Json], definitions: list[Json]) -> list[Json]:
        try:
            if not all("function" in definition for definition in definitions):
                raise Untranslatable("a custom tool, for a model without tools,", "tools")
            messages = as_text_only(translate_items(items, self._dialect, CHAT), definitions)
            return list(translate_items(messages, CHAT, self._dialect))
        except Untranslatable as problem:
            raise self._translation.request_error(
                problem, problem.field or self._request.dialect.history_fields[0]
            ) from None

    def _with_choice(self, fields: Json, choice: ToolChoice) -> Json:
        # The client's own spelling of its choice stays wherever it can.
        as_it_stands = _ANY if self._translation.is_needed else self._request.choice
        return fields if choice == as_it_stands else self._dialect.with_choice(fields, choice)


def _sendable(choice: ToolChoice, profile: Profile, renamed: dict[str, str]) -> ToolChoice:
    if choice == _ANY:
        return choice
    if not profile.native_tools:
        # Only hosted tools are left to choose from.
        return ToolChoice("none") if choice.mode == "none" else _ANY
    if choice.allowed == ():
        return ToolChoice("none")
    if choice.mode == "required" and not profile.forced_choice:
        choice = ToolChoice(allowed=choice.allowed)
    named = choice.named if profile.named_choice else None
    allowed = choice.allowed if profile.allowed_tools else None
    return replace(
        choice,
        named=named and renamed.get(named, named),
        allowed=allowed and tuple(renamed.get(name, name) for name in allowed),
    )


def _in_words(choice: ToolChoice, profile: Profile) -> str:
    names = ", ".join(fit_name(name, profile) for name in choice.names)
    if choice.mode == "none":
        return "" if profile.native_tools else "Answer this without calling any tool."
    notes = []
    if choice.mode == "required" and not (profile.forced_choice and profile.native_tools):
        notes.append(
            f"You must call {f'the tool {names}' if choice.named else 'a tool'} before you answer this."
        )
    if choice.allowed and not (profile.allowed_tools and profile.native_tools):
        notes.append(f"For this, use no tools but these: {names}.")
    return " ".join(notes)
