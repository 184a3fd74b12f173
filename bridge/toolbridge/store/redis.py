"""The store on Redis or Valkey, which replicas share."""

from collections.abc import Sequence

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as LostConnection

from toolbridge.store.interface import FORMAT_VERSION, Entry, Store

_PREFIX = f"toolbridge:{FORMAT_VERSION}:"
# A store that is down must cost a chat little time, but a bridge that is merely busy must not take it for down.
_CONNECT_S = 2
_ANSWER_S = 5
_QUEUE_S = 15

_ADD = """
local added = {}
for i, key in ipairs(KEYS) do
  local room = redis.call('HLEN', key) < tonumber(ARGV[3 * i + 1])
  added[i] = room and redis.call('HSETNX', key, ARGV[3 * i - 1], ARGV[3 * i]) or 0
  redis.call('PEXPIRE', key, ARGV[1])
end
return added
"""
_READ = """
local found = {}
for i, key in ipairs(KEYS) do found[i] = redis.call('HGETALL', key) end
return found
"""


class RedisStore(Store):
    """Keeps each key as a Redis hash. Lua scripts make each read and each write atomic."""

    def __init__(self, url: str, retention_s: float) -> None:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=32,
            timeout=_QUEUE_S,
            socket_timeout=_ANSWER_S,
            socket_connect_timeout=_CONNECT_S,
            # One more try, for a pooled connection that a restart of the server has closed.
            retry=Retry(NoBackoff(), 1, (LostConnection,)),
        )
        self._redis = Redis.from_pool(pool)
        self._read = self._redis.register_script(_READ)
        self._add = self._redis.register_script(_ADD)
        self._retention_ms = max(1, round(retention_s * 1000))

    async def read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        with self._watching_for_outage(RedisError, OSError, writing=False):
            found = await self._read([_PREFIX + key for key in keys])
        return [
            {field.decode(): value for field, value in zip(flat[::2], flat[1::2], strict=True)}
            for flat in found
        ]

    async def add(self, entries: Sequence[Entry]) -> list[bool]:
        arguments = [part for entry in entries for part in (entry.field, entry.value, entry.most_fields)]
        with self._watching_for_outage(RedisError, OSError, writing=True):
            added = await self._add(
                [_PREFIX + entry.key for entry in entries], [self._retention_ms, *arguments]
            )
        return [bool(flag) for flag in added]

    async def close(self) -> None:
        await super().close()
        await self._redis.aclose()
