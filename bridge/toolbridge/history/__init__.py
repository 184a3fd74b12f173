"""Every request and call, from every door and process, kept in the store.

`recorder` watches spans and makes `entries` of them. `interface` says what a history answers, and `sqlite` and `redis`
keep one. Beside each entry they keep a short line, which is all that a search reads, and `tallies`, which are all
that a sum reads.
"""

from toolbridge.history.entries import Filter
from toolbridge.history.interface import History
from toolbridge.history.sqlite import SqliteHistory
from toolbridge.history.tallies import Dimension, Usage
from toolbridge.store import Store
from toolbridge.store.sqlite import SqliteStore

__all__ = ["Dimension", "Filter", "History", "Usage", "open_history"]


def open_history(store: Store) -> History:
    """The history that lives in `store`, and is closed with it."""
    if isinstance(store, SqliteStore):
        return SqliteHistory(store)
    from toolbridge.history.redis import RedisHistory
    from toolbridge.store.redis import RedisStore

    assert isinstance(store, RedisStore)
    return RedisHistory(store)
