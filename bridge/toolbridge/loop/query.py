"""What a conversation asks for, in the terms that selection takes."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from toolbridge.core.caller import Caller
from toolbridge.core.tools import Catalogue
from toolbridge.execution.approvals import without_approvals
from toolbridge.memory.conversation import Conversation
from toolbridge.memory.history import ClientHistory
from toolbridge.selection import Query

# Ranking looks no further back than this.
_TURNS = 8

# Weak, because an index lives as long as its catalogue does.
_names: WeakKeyDictionary[Catalogue, dict[str, str | None]] = WeakKeyDictionary()


def query_of(conversation: Conversation, tools: Catalogue, caller: Caller) -> Query:
    history = conversation.history
    texts: list[str] = []
    last_reply = ""
    for exchange in reversed([*history.earlier, history.current]):
        if texts and not last_reply:
            last_reply = "\n".join(said.text for said in exchange.answered)
        if len(texts) == _TURNS:
            break
        if text := request_text(exchange.own_texts):
            texts.append(text)
    visible = (name for exchange in history.earlier for said in exchange.answered for _, name in said.calls)
    names = _public_names(tools)
    used = [public for name in (*visible, *conversation.called_tools) if (public := names.get(name))]
    return Query(texts[::-1] or [""], last_reply, used, caller)


def opening_query(history: ClientHistory) -> Query | None:
    """What the first user turn asked for, if there has been another since."""
    texts = filter(
        None, (request_text(exchange.own_texts) for exchange in (*history.earlier, history.current))
    )
    first, second = next(texts, ""), next(texts, None)
    return None if second is None else Query([first])


def request_text(own_texts: Sequence[str]) -> str:
    return without_approvals("\n".join(own_texts)).strip()


def _public_names(tools: Catalogue) -> dict[str, str | None]:
    """A history that was made without the bridge has the servers' own names, which do where they are unique."""
    if tools not in _names:
        own: dict[str, str | None] = {}
        for tool in tools.values():
            own[tool.tool] = None if tool.tool in own else tool.name
        _names[tools] = own | {name: name for name in tools}
    return _names[tools]
