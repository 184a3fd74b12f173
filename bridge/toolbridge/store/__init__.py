"""Where the bridge keeps what it must remember. `interface` says what a store does; `sqlite` and `redis` do it.

`sqlite_space` deletes what has expired from the file, and keeps a full disk from jamming it.
`counters` says how the counts of limits advance.
"""

from toolbridge.config import Config
from toolbridge.config.documents import user_state_folder
from toolbridge.core.errors import ConfigError
from toolbridge.store.interface import Entry, Store, StoreError
from toolbridge.store.sqlite import SqliteStore

__all__ = ["Entry", "Store", "StoreError", "open_store"]

_REDIS_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "valkey": "redis",
    "valkeys": "rediss",
    "unix": "unix",
}


def open_store(config: Config) -> Store:
    """The store that `config` names. It connects on first use, so one that is down does not stop start-up."""
    retention_s = config.retention_days * 86400
    place = config.store or str(user_state_folder() / "store.db")
    scheme, is_url, rest = place.partition("://")
    if not is_url:
        return SqliteStore(place, retention_s)
    where = f"{config.path or 'config'}: store"
    if scheme not in _REDIS_SCHEMES:
        raise ConfigError(f"{where}: write a file path, or a URL that starts with redis:// or rediss://")
    try:
        from toolbridge.store.redis import RedisStore

        return RedisStore(f"{_REDIS_SCHEMES[scheme]}://{rest}", retention_s)
    except ImportError:
        raise ConfigError(f"{where}: Redis needs toolbridge's `redis` extra; install it") from None
    except ValueError:
        raise ConfigError(f"{where}: write the URL as redis://HOST:PORT/DATABASE") from None
