"""A request's side of a user's sign-in to a `per_user` server: it gets the link to the user, and never to a model.

An MCP client is asked to open the link, and the call waits. Every other door takes the `links` when the calls are over.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from toolbridge.core.calls import Result, failure
from toolbridge.core.json import Json
from toolbridge.core.sign_in import SignInLink
from toolbridge.execution.toolbox import Toolbox
from toolbridge.servers.context import RequestContext
from toolbridge.servers.protocol import LoginRequired, NotDelivered, RpcError

T = TypeVar("T")

# Many MCP clients give a call up after a minute.
_WAIT_S = 45
_MOST_NAMED = 40
_ELICIT = "elicitation/create"


class SignInNeeded(NotDelivered):
    """The call has to wait for its user's sign-in. The message is for the model."""


class SignInPrompter:
    """Turns a server's refusal of a user into that user's sign-in, once for each server in a request."""

    def __init__(self, toolbox: Toolbox, context: RequestContext) -> None:
        self.links: list[SignInLink] = []
        """Those that the door has to show."""
        self._toolbox = toolbox
        self._context = context
        self._obstacles: dict[str, str | None] = {}
        self._prompting = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def around(self, server: str, send: Callable[[], Awaitable[T]]) -> T:
        """`send()`, again if it was refused unread and its user has signed in since. Raises `NotDelivered`."""
        try:
            return await send()
        except LoginRequired as refusal:
            entry = self._toolbox.config.servers.get(server)
            if not (entry and entry.signs_users_in):
                raise
            async with self._prompting[server]:
                if server not in self._obstacles:
                    self._obstacles[server] = await self._prompt(server, refusal)
        if obstacle := self._obstacles[server]:
            raise SignInNeeded(f"the user has to sign in to {server}. {obstacle}")
        try:
            return await send()
        except LoginRequired:
            raise SignInNeeded(f"the user's sign-in to {server} did not succeed. Tell them.") from None

    async def connect(self, server: str) -> NotDelivered | None:
        """Fetch the caller's own list of a server, and give what kept that from working."""
        try:
            await self.around(server, lambda: self._toolbox.connect_own(server))
        except NotDelivered as reason:
            return reason
        return None

    def success(self, server: str) -> Result:
        """The answer to `sign_in`. The user may have signed in turns ago, so it says what they have gained."""
        names = [tool.name for tool in self._toolbox.tools.by_server.get(server, ())]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return Result(
            f"The user is signed in to {server}. Its tools: {', '.join(names[:_MOST_NAMED]) or 'none'}{more}."
        )

    async def _prompt(self, server: str, refusal: LoginRequired) -> str | None:
        """What the model is told, unless the user has been through the sign-in."""
        context, toolbox = self._context, self._toolbox
        link = await toolbox.sign_ins.invite(server, toolbox.caller, toolbox.config.http.public_url, refusal)
        if context.client is None:
            self.links.append(link)
            return "The bridge gives them a link itself. Call it again once they have signed in."
        question = next((each for each in _questions(link) if context.can_answer(_ELICIT, each)), None)
        if question is None:
            return (
                "This client cannot show them the link. Tell them to sign in once from a chat on this bridge, "
                "or from an MCP client that supports elicitation."
            )
        try:
            answer = await context.ask(_ELICIT, question)
        except RpcError as error:
            return f"They could not be given the link ({error.message})."
        if answer.get("action") != "accept":
            return "They chose not to."
        has_ended = await toolbox.sign_ins.wait_ended(link, _WAIT_S)
        return None if has_ended else "They have the link. Call it again once they have signed in."


def not_run(name: str, reason: NotDelivered) -> Result:
    why = reason if isinstance(reason, SignInNeeded) else f"its server is unavailable ({reason})."
    return failure(f"{name} was not run: {why}")


def ask_to_sign_in(links: Collection[SignInLink]) -> str:
    """How a chat's turn ends."""
    lines = (f"Sign in to {link.server} with your own account:\n\n{link.url}" for link in links)
    minutes = min(link.expires_in_s for link in links) // 60
    return "\n\n".join(
        [*lines, f"A link is yours alone, and works once, for {minutes} minutes. Then tell me to go on."]
    )


def _questions(link: SignInLink) -> list[Json]:
    message = f"Sign in to {link.server} with your own account."
    in_words = f"{message} Open this link, and accept when you are done:\n\n{link.url}"
    return [
        {"mode": "url", "message": message, "url": link.url},
        {"message": in_words, "requestedSchema": {"type": "object", "properties": {}}},
    ]
