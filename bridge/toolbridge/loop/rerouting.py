"""The mends for which a turn has to start again: another of OpenAI's two APIs, or a lower cap on tools."""

import re
from dataclasses import replace

from toolbridge.core.errors import BridgeError, RequestError, UpstreamError
from toolbridge.dialects.base import Request
from toolbridge.profiles import refusals
from toolbridge.upstreams import Upstream, errors

# Chat completions has these and Responses does not. They tune a reply, which is still of use without them.
_CHAT_SETTINGS = ("stop", "logit_bias", "logprobs", "top_logprobs")
_CAP = re.compile(
    r"(?:maximum|max|at most|up to|more than|limit|exceeds?)\D{0,40}([1-9]\d{0,4})", re.IGNORECASE
)


class Rerouter:
    """Picks the upstream with which one turn starts again. It makes each move once, so a turn always ends."""

    def __init__(self, request: Request, upstream: Upstream) -> None:
        self._request = request
        self._first = self.upstream = upstream
        self._moves: set[str] = set()

    def reroute(self, error: BridgeError) -> bool:
        """Change `upstream` if another may get past `error`, and say whether it has changed."""
        upstream = self.upstream
        is_refusal = isinstance(error, UpstreamError) and errors.is_about_the_request(error)
        words = error.wording if isinstance(error, UpstreamError) else ""
        if is_refusal and refusals.says("too_many_tools", words):
            stated = _CAP.search(words)
            cap = int(stated[1]) if stated else min(upstream.capabilities.profile.max_tools, 128)
            changes = {"max_tools": cap, "max_tools_is_firm": True}
            return self._move("cap", replace(upstream, changes=upstream.changes | changes))
        if upstream.in_other_api is None:
            return False
        if upstream.dialect.name == "chat":
            if not (is_refusal and refusals.says("use_responses", words)) or upstream.is_last_resort:
                return False
            other = upstream.in_other_api()
            left_out = [*other.capabilities.profile.refused_settings, *_CHAT_SETTINGS]
            return self._move("responses", replace(other, changes={"refused_settings": left_out}))
        is_absent = isinstance(error, UpstreamError) and _lacks_responses(error)
        if is_absent or "responses" in self._moves:
            return is_absent and self._move("last", replace(upstream.in_other_api(), is_last_resort=True))
        is_misfit = isinstance(error, RequestError) or (
            is_refusal and refusals.says("no_such_setting", words)
        )
        is_translated = self._request.dialect is not upstream.dialect
        return is_misfit and is_translated and self._move("chat", upstream.in_other_api())

    def follow(self, api: str) -> bool:
        """Change to the API in which an earlier attempt at this request was answered, if it is the other one."""
        other = self.upstream.in_other_api and self.upstream.in_other_api()
        return other is not None and other.dialect.name == api and self._move("follow", other)

    def accepted(self) -> None:
        """The turn has worked, so later ones can start where it ended."""
        upstream = self.upstream
        if "cap" in self._moves and "max_tools" in upstream.changes:
            cap = {name: upstream.changes[name] for name in ("max_tools", "max_tools_is_firm")}
            upstream.capabilities.learn(cap)
        if self._moves == {"responses"}:
            self._first.capabilities.learn({"tools_need_responses": True})

    def _move(self, name: str, upstream: Upstream) -> bool:
        if name in self._moves:
            return False
        self._moves.add(name)
        self.upstream = upstream
        return True


def _lacks_responses(error: UpstreamError) -> bool:
    if error.status in (404, 405, 501):
        return "model_not_found" not in error.wording
    return error.status in (400, 401, 403) and refusals.says("no_responses", error.wording)
