"""Carries a request from a client's dialect to an upstream's, and the reply back."""

from collections.abc import Sequence

from toolbridge.core.errors import RequestError, UpstreamError
from toolbridge.core.json import Json, dig
from toolbridge.dialects.base import Dialect, Reply, Request, Untranslatable
from toolbridge.dialects.cache_markers import BREAKPOINT, CONTROL, MARKERS, respelled
from toolbridge.dialects.chat import CHAT
from toolbridge.dialects.common import picked, without
from toolbridge.dialects.messages import MESSAGES
from toolbridge.dialects.responses import RESPONSES
from toolbridge.dialects.settings import fit_settings
from toolbridge.profiles.providers import Profile

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, MESSAGES, RESPONSES)}


def translate_items(items: Sequence[Json], source: Dialect, target: Dialect) -> Sequence[Json]:
    """Raises `Untranslatable`."""
    if source is target:
        return items
    return target.converter.items_from_chat(source.converter.items_to_chat(items))


class Translation:
    """One request's way from the client's API (`door`) to the upstream's, and its replies' way back.

    Where the two APIs are the same, it changes nothing.
    """

    def __init__(self, request: Request, upstream: Dialect) -> None:
        self.request = request
        self.door = request.dialect
        self.upstream = upstream
        self.is_needed = self.door is not upstream
        self.left_out: set[str] = set()
        """Fields of the request that cannot change the reply, and that the upstream has no place for."""

    def items(self, items: Sequence[Json], source: Dialect) -> Sequence[Json]:
        try:
            return items if source is self.upstream else translate_items(items, source, self.upstream)
        except Untranslatable as problem:
            raise self.request_error(problem, self._place_of(items, source)) from None

    def fields(self, profile: Profile) -> tuple[Json, set[str]]:
        """The request without its history and its tools, and the settings that `profile` has left out of it."""
        fields = without(self.request.body, *self.door.history_fields, "tools") | {
            "model": self.request.model
        }
        if not self.is_needed:
            return fields, set()
        try:
            for name in fields.keys() & self.upstream.history_fields:
                raise Untranslatable("history", name)
            in_chat = self.door.converter.fields_to_chat(fields, self.left_out)
            in_chat, refused = fit_settings(in_chat, self.upstream.name, profile)
            fields = self.upstream.converter.fields_from_chat(in_chat, profile, self.left_out)
        except Untranslatable as problem:
            raise self.request_error(problem, self._as_written(problem.field)) from None
        self.check(fields)
        return fields, set(map(self._as_written, refused))

    def markers(self, items: list[Json], profile: Profile) -> list[Json]:
        """A history in the upstream's API, with the client's cache markers as that upstream spells them."""
        if not profile.native_tools:
            # The history is about to be rewritten, and the places that they mark will be gone.
            spelling = {}
        elif not self.is_needed:
            return items
        elif self._takes_controls(profile):
            spelling = dict.fromkeys(MARKERS, CONTROL)
        elif profile.cache_breakpoints is None:
            spelling = {BREAKPOINT: BREAKPOINT}
        else:
            spelling = dict.fromkeys(MARKERS, BREAKPOINT) if profile.cache_breakpoints else {}
        return respelled(items, spelling, self.upstream.text_kind)

    def tools(self, definitions: list[Json], profile: Profile) -> list[Json]:
        """Chat definitions in the upstream's API. Raises `Untranslatable`."""
        if not self._takes_controls(profile):
            definitions = [without(each, CONTROL) if CONTROL in each else each for each in definitions]
        return (
            definitions
            if self.upstream is CHAT
            else [*map(self.upstream.converter.tool_from_chat, definitions)]
        )

    def _takes_controls(self, profile: Profile) -> bool:
        return self.upstream is MESSAGES or (self.upstream is CHAT and profile.cache_markers)

    def check(self, fields: Json) -> None:
        """A field or a tool that only the upstream's API defines has not been checked by the door."""
        history = {self.upstream.history_fields[0]: [self.upstream.user_item("")]}
        self.upstream.read_request({"model": "", "max_tokens": 1} | fields | history)

    def reply(self, reply: Reply) -> Reply:
        if not self.is_needed:
            return reply
        try:
            in_chat = self.upstream.converter.reply_to_chat(reply)
            if self.door is not CHAT and in_chat.items[0].get("images"):
                raise Untranslatable("an image")
            return self.door.converter.reply_from_chat(in_chat, self.request)
        except Untranslatable as problem:
            raise UpstreamError(
                f"The upstream's reply holds {problem.what} that the client's API cannot carry."
            ) from None

    def attachments(self, reply: Reply) -> list[Json]:
        """Chat deltas for a streamed reply's citations and images, which only chat's own events have already given."""
        if not self.is_needed or self.upstream is CHAT:
            return []
        (message,) = self.upstream.converter.reply_to_chat(reply).items
        return [delta] if (delta := picked(message, "annotations", "images")) else []

    def reply_items(self, items: list[Json]) -> list[Json]:
        return self.reply(Reply(items, [], "")).items

    def request_error(self, problem: Untranslatable, param: str) -> RequestError:
        return RequestError(
            param,
            f"holds {problem.what} that cannot be translated for the upstream's API ({self.upstream.name})",
        )

    def _as_written(self, setting: str) -> str:
        """The client's name for a setting of chat completions."""
        name = self.door.converter.own_names.get(setting, setting)
        is_budget = name == "output_config.effort" and not dig(self.request.body, "output_config", "effort")
        return "thinking" if is_budget else name

    def _place_of(self, items: Sequence[Json], source: Dialect) -> str:
        field = self.door.history_fields[0]
        written = self.request.body.get(field)
        for item in items if isinstance(written, list) else ():
            try:
                translate_items([item], source, self.upstream)
            except Untranslatable:
                return next((f"{field}[{i}]" for i, each in enumerate(written or ()) if each is item), field)
        return field
