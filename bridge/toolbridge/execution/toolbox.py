"""One caller's view of the tools and servers. It runs nothing: that is the executor's job."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from toolbridge.config import Config, ServerEntry
from toolbridge.core.caller import Caller
from toolbridge.core.json import Json
from toolbridge.core.sign_in import SIGN_IN, is_sign_in
from toolbridge.core.tools import BUILTIN_NAMES, Catalogue, Tool
from toolbridge.execution.changed_tools.watcher import ChangeWatcher
from toolbridge.execution.limits import Allowance, Counts
from toolbridge.policy.access import Access, is_asked_for, needs_admin, needs_approval, reaches_outside
from toolbridge.policy.rights import Rights, rights_of
from toolbridge.servers.context import RequestContext
from toolbridge.servers.pool import ServerPool
from toolbridge.servers.server import Server

if TYPE_CHECKING:
    from toolbridge.servers.sign_in import SignIns

_MAX_OUTAGES_NAMED = 10
_MAX_PROBLEM_LENGTH = 500
# Any other fault of an entry may quote it, and so a secret.
_SAFE_TO_TELL = re.compile(r"the variable \w+ is not set|\$\{\w+\} needs an open folder")


class Toolbox:
    """What one caller may see and use. The view is live: a reload shows in it even in the middle of a turn."""

    def __init__(
        self,
        current_config: Callable[[], Config],
        pool: ServerPool,
        changes: ChangeWatcher,
        counts: Counts,
        caller: Caller,
        client_tools: frozenset[str] = frozenset(),
        roots: Sequence[Json] | None = None,
        *,
        has_sandbox: bool = False,
    ) -> None:
        self.caller = caller
        self.client_tools = client_tools
        """The names of the tools that the client runs itself."""
        self._current_config = current_config
        self._pool = pool
        self._changes = changes
        self._counts = counts
        self._roots = roots
        self._has_sandbox = has_sandbox
        self._rights: tuple[Config, Rights] | None = None
        self._tools: Catalogue | None = None
        self._tools_version = 0
        self._own_lists = pool.own_lists(caller)
        self._has_recalled = False

    @property
    def config(self) -> Config:
        return self._current_config()

    @property
    def rights(self) -> Rights:
        config = self.config
        if not self._rights or self._rights[0] is not config:
            self._rights = config, rights_of(self.caller.identity, config)
        return self._rights[1]

    @property
    def allowance(self) -> Allowance:
        return Allowance(self._counts, self.caller.identity, self.rights)

    @property
    def access(self) -> Access:
        deny = self.config.policy.deny
        return Access(deny, self.rights.tools, self.caller.options.tools, self.client_tools)

    @property
    def tools(self) -> Catalogue:
        """What the caller may use at this moment."""
        if self._tools is None or self._tools_version != self._pool.version:
            self._tools = self.access.permitted(self._changes.catalogue(self.caller))
            self._tools_version = self._pool.version
        return self._tools

    @property
    def has_scripts(self) -> bool:
        return self._has_sandbox and self.config.loop.scripts

    def reaches_outside(self, tool: Tool) -> bool:
        return reaches_outside(self.config.policy, tool)

    def needs_approval(self, tool: Tool) -> bool:
        return needs_approval(self.config.policy, tool)

    def needs_admin(self, tool: Tool) -> bool:
        return needs_admin(self.config.policy, tool)

    def is_asked_for(self, tool: Tool) -> bool:
        """Whether `policy.ask` names the tool."""
        return is_asked_for(self.config.policy, tool)

    def entry_of(self, tool: Tool) -> ServerEntry:
        return self.config.servers[tool.server]

    def is_revoked(self, name: str) -> bool:
        """Whether a tool that is not among `tools` is gone, and does not just wait for its server to come up."""
        if self.server_to_sign_in_to(name):
            return False
        return not (self._pool.may_yet_list(name, self.caller) and self.access.could_permit(name))

    def lacks_user(self, name: str) -> bool:
        """Whether this is a tool of a `per_user` server, and the request names no user."""
        if self.caller.identity.is_person:
            return False
        if tool := self.tools.get(name):
            return self.entry_of(tool).per_user
        entries = self.config.servers.items()
        return any(
            each.per_user and name.startswith(f"{server}__") for server, each in entries
        ) and self.access.permits(name)

    def server_to_sign_in_to(self, name: str) -> str | None:
        """The server of a `sign_in` tool, or of a name that the caller's own list of it, not yet fetched, may have."""
        if self._own_lists is None:
            return None
        if tool := self.tools.get(name):
            return tool.server if is_sign_in(tool) else None
        for server in self._pool.servers:
            if not (name.startswith(f"{server}__") and self._pool.is_own(server, self.caller)):
                continue
            if name == f"{server}__{SIGN_IN}" and self.access.permits_sign_in(server):
                return server
            if not self._own_lists.get(server) and self.access.permits(name):
                return server
        return None

    @property
    def sign_ins(self) -> "SignIns":
        return self._pool.sign_ins

    async def connect_own(self, server: str) -> None:
        """Make `tools` have the caller's own list of a server. Raises `NotDelivered`."""
        await self._pool.connect_own(server, self.caller)
        await self._changes.wait_sure(self.caller)

    async def recall(self) -> None:
        """Fetch the caller's own lists from the store, once in a request. Each `wait_…` does it."""
        if self._own_lists and not self._has_recalled:
            await self._own_lists.recall()
            self._has_recalled, self._tools = True, None
        await self._changes.wait_sure(self.caller)

    def has_absent_server(self, name: str) -> bool:
        """Whether a name that is not among `tools` has the prefix of a server that is not up."""
        servers = self._pool.may_yet_list(name, self.caller)
        is_left_out = any(name.startswith(f"{server}__") for server in self._left_out())
        return (is_left_out or any(server.entry.prefix for server in servers)) and self.access.could_permit(
            name
        )

    @property
    def servers(self) -> list[Server]:
        """The servers whose lists of tools the caller sees."""
        return self._pool.listing_for(self.caller)

    @property
    def servers_settled(self) -> bool:
        """Whether every server has come up or been given up on."""
        return self._pool.settled

    @property
    def unlisted_servers(self) -> list[Server]:
        """Those with no list yet that the caller may know of."""
        return [
            each for each in self.servers if each.tools is None and self.access.permits(f"{each.name}__*")
        ]

    def outages(self) -> list[str]:
        """What a model is looking for may be in a server that never came up, and its user can mend that."""
        down = {server.name: server.problem for server in self.unlisted_servers if server.problem}
        named = [*(down | self._left_out()).items()][:_MAX_OUTAGES_NAMED]
        return [
            f"The server {name} is unavailable: {problem[:_MAX_PROBLEM_LENGTH]}." for name, problem in named
        ]

    def _left_out(self) -> dict[str, str]:
        """Why each server that the caller may know of has no usable entry in the config."""
        return {
            name: told[0]
            if (told := _SAFE_TO_TELL.search(problem))
            else "its entry in the config is not valid"
            for name, problem in self.config.broken_servers.items()
            if name not in self._pool.servers and self.access.permits(f"{name}__*")
        }

    def server(self, name: str) -> Server:
        """The one that serves this caller's prompts and resources."""
        return self._pool.server_for(name, self.caller, self._roots)

    async def connect(self, tool: Tool, context: RequestContext) -> Server:
        """The server that a call goes to, once it is up and `tools` has its live list. Raises `NotDelivered`."""
        server = await self._pool.server_for_call(tool.server, self.caller, context)
        await self._pool.connect(server, self.caller)
        await self._changes.wait_sure(self.caller)
        return server

    async def wait_briefly(self) -> bool:
        """Give servers that have just been started a moment. Says whether more tools may come."""
        await self.recall()
        await self._pool.wait_briefly()
        may_sign_in = self._own_lists is not None and any(is_sign_in(tool) for tool in self.tools.values())
        return may_sign_in or self._pool.is_starting(self.caller)

    async def wait_listed(self) -> None:
        """Wait, within an MCP client's patience, for the servers of which no list is known."""
        await self.recall()
        await self._pool.wait_listed(self.caller)
        await self._changes.wait_sure(self.caller)

    async def wait_for(self, names: Collection[str]) -> None:
        """Wait for the servers that these tools may belong to, and for no others."""
        await self.recall()
        while any(
            server.is_awaited
            for name in names
            if name not in self.tools and name not in BUILTIN_NAMES
            for server in self._pool.may_yet_list(name, self.caller)
        ):
            await self.next_change()

    async def next_change(self) -> None:
        """Wait until the config, a server's state or one of its lists may have changed."""
        await self._pool.next_change()
