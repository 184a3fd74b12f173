"""Changes a request that the provider has refused for something that the bridge added, chose or translated.

A mend is a change to the profile, from which the request is built again. What the client wrote for the upstream's own
API is the client's to mend. A mend is kept for other requests only if it worked and the refusal spoke of the model.
"""

import logging
import re
from collections.abc import Callable, Iterator

from pydantic import ValidationError

from toolbridge.core.errors import UpstreamError
from toolbridge.core.json import Json, to_text
from toolbridge.dialects.common import objects_in
from toolbridge.dialects.settings import SAMPLING, effort_in
from toolbridge.dialects.translation import Translation
from toolbridge.loop.request_builder import BuiltRequest
from toolbridge.profiles import refusals
from toolbridge.profiles.providers import Profile
from toolbridge.profiles.refusals import Mend
from toolbridge.upstreams import Upstream, errors

log = logging.getLogger(__name__)

_TOOL_PLACE = re.compile(r"(?:tools|function_?[dD]eclarations)[.\[](\d{1,5})")
_MESSAGE_PLACE = re.compile(r"""(?:messages|input)["',.\[ ]{1,4}(\d{1,6})""")
_PLAIN_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}
_PLAIN_PARTS = ("text", "tool_use", "tool_result")


class Mender:
    """Holds one turn's profile, and changes it as the upstream's refusals suggest."""

    def __init__(self, translation: Translation, upstream: Upstream) -> None:
        self._translation = translation
        self._request = translation.request
        self._upstream = upstream
        self.profile = upstream.capabilities.profile.changed(upstream.changes)
        self._tried: list[Json] = []
        self._unproven: list[Mend] = []
        self._before_last: tuple[str, Profile] | None = None
        """The refusal that the last mend answered, and the profile without that mend."""

    def mend(
        self, error: UpstreamError, built: BuiltRequest, build: Callable[[Profile], BuiltRequest]
    ) -> bool:
        """Adopt the first mend that `error` calls for and that changes the request. Says whether there is one."""
        if self._before_last and self._before_last[0] == error.wording:
            # The same refusal again, so the last mend was a wrong guess.
            self.profile = self._before_last[1]
            self._unproven.pop()
            built = build(self.profile)
        self._before_last = None
        for mend in self._mends_for(error, built):
            changes = mend.applied_to(self.profile)
            try:
                profile = self.profile.changed(changes)
            except ValidationError:
                # A limit that the refusal states may be one that no request can keep to.
                continue
            if changes not in self._tried and build(profile).body != built.body:
                is_lasting = mend.lasting and not self._may_be_its_content(mend, error, built)
                self._tried.append(changes)
                self._unproven.append(mend._replace(lasting=is_lasting))
                self._before_last, self.profile = (error.wording, self.profile), profile
                return True
        return False

    def accepted(self) -> None:
        """The upstream has taken the mended request, so keep what its refusals have shown of the model."""
        learnt: Json = {}
        for mend in (each for each in self._unproven if each.lasting):
            learnt |= mend.applied_to(self._upstream.capabilities.profile.changed(learnt))
        self._unproven, self._before_last = [], None
        if learnt:
            log.info("the upstream's errors show that %r needs %s", self._request.model[:200], learnt)
            self._upstream.capabilities.learn(learnt)

    def _mends_for(self, error: UpstreamError, built: BuiltRequest) -> Iterator[Mend]:
        refusal, request = error.wording, self._request
        if not errors.is_about_the_request(error):
            return
        if refusals.says("use_responses", refusal):
            if self._upstream.is_last_resort:
                yield Mend({"reasoning_with_tools": False}, lasting=False)
            return
        tools = built.body.get("tools") or []
        places = (int(place) for place in _TOOL_PLACE.findall(refusal))
        blamed = [tools[place] for place in places if place < len(tools)]
        named = set(re.findall(r"[\w-]+", refusal))
        named |= {(tool.get("function") or tool).get("name") or tool.get("type") for tool in blamed}
        # An error about a tool that the provider hosts goes to the client.
        if not request.hosted_tools.isdisjoint(named):
            return
        for mend in refusals.mends_for(refusal):
            if "native_tools" in mend.changes and request.hosted_tools:
                # A hosted tool cannot be put into words, so the request would be refused again.
                continue
            if "schemas_in_words" not in mend.changes:
                yield mend
            elif ours := [own for given, own in built.own_names.items() if given in named]:
                # Another client may have another tool of the same name.
                yield Mend({}, request.client_tools.isdisjoint(ours), additions={"schemas_in_words": ours})
            elif request.client_tools.isdisjoint(named):
                yield mend._replace(lasting=False)
        if self._translation.is_needed and not errors.refuses_reasoning(error):
            yield from self._mends_of_settings(refusal, effort_in(built.body))
        if built.adds_tools and not errors.refuses_reasoning(error):
            # A gateway that does not know these forms may refuse them in any words.
            yield Mend({"added_tools": "text"}, lasting=False)

    def _mends_of_settings(self, refusal: str, effort: str | None) -> Iterator[Mend]:
        names = refusals.settings_named(refusal)
        is_always = not refusals.says("only_here", refusal)
        # OpenAI may name the level, and not the setting.
        quote = r"\W" if "reasoning_effort" in names else r"value: \W"
        if effort and (level := re.search(rf"{quote}{re.escape(effort)}\W", refusal)):
            yield Mend({}, is_always, level[0], additions={"refused_efforts": [effort]})
        lasting = is_always and refusals.says("no_such_setting", refusal)
        # One by one, since a refusal may name a setting only to say why it refuses another.
        for name, evidence in names.items():
            is_for_reasoning = name in SAMPLING and effort not in (None, "none")
            field = "refused_while_reasoning" if is_for_reasoning else "refused_settings"
            yield Mend({}, lasting, evidence, additions={field: [name]})

    def _may_be_its_content(self, mend: Mend, error: UpstreamError, built: BuiltRequest) -> bool:
        """Whether this request's messages, and not the model, may be why the refusal says what it does."""
        history = built.body[self._translation.upstream.history_fields[0]]
        # Some servers quote the message that they refuse.
        if mend.evidence and to_text(mend.evidence)[1:-1] in to_text(history):
            return True
        if not mend.needs_plain_history:
            return False
        places = [int(place) for place in _MESSAGE_PLACE.findall(error.wording)]
        blamed = [place for place in places if place < len(history)] or range(len(history))
        return not all(_is_plain(history[place], is_first=place == 0) for place in blamed)


def _is_plain(message: Json, *, is_first: bool) -> bool:
    return (
        message.keys() <= _PLAIN_FIELDS
        and (is_first or message.get("role") != "system")
        and all(part.get("type") in _PLAIN_PARTS for part in objects_in(message.get("content")))
    )
