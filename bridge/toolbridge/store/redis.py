"""The store on Redis or Valkey, which replicas share."""

import logging
import math
from collections.abc import AsyncIterator, Sequence
from functools import cache
from typing import Any

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as LostConnection

from toolbridge.store.counters import Counter
from toolbridge.store.interface import FORMAT_VERSION, OWNER_FIELD, Entry, Store, too_new

log = logging.getLogger(__name__)

_PREFIX = f"toolbridge:{FORMAT_VERSION}:"
_FORMAT_KEY = "toolbridge:format"
_PREFIX_OF_FORMAT_1 = "toolbridge:1:"
# A store that is down must cost a chat little time, but a bridge that is merely busy must not take it for down.
_CONNECT_S = 2
_ANSWER_S = 5
_QUEUE_S = 15
_SCAN_KEYS = 1000

_ADD = """
local added = {}
for i, key in ipairs(KEYS) do
  local room = redis.call('HLEN', key) < tonumber(ARGV[3 * i + 1])
  added[i] = room and redis.call('HSETNX', key, ARGV[3 * i - 1], ARGV[3 * i]) or 0
  redis.call('PEXPIRE', key, ARGV[1])
end
return added
"""
_SWAP = """
if redis.call('HGET', KEYS[1], ARGV[2]) ~= (ARGV[6] or false) then return 0 end
redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
if ARGV[5] ~= '' then redis.call('HSET', KEYS[1], ARGV[4], ARGV[5]) end
return redis.call('PEXPIRE', KEYS[1], ARGV[1])
"""
_READ = """
local found = {}
for i, key in ipairs(KEYS) do found[i] = redis.call('HGETALL', key) end
return found
"""
_COUNT = """
local waits, is_full = {}, false
for i, key in ipairs(KEYS) do
  local most = tonumber(ARGV[4 * i - 1])
  local full = most and tonumber(redis.call('HGET', key, 'count') or 0) >= most
  waits[i] = full and math.max(redis.call('PTTL', key), 1) or 0
  is_full = is_full or full
end
for i, key in ipairs(KEYS) do
  if not is_full and ARGV[4 * i - 2] ~= '0' then
    redis.call('HINCRBY', key, 'count', ARGV[4 * i - 2])
    if redis.call('PTTL', key) < 0 then redis.call('PEXPIRE', key, ARGV[4 * i]) end
    if ARGV[4 * i + 1] ~= '' then redis.call('HSET', key, ARGV[1], ARGV[4 * i + 1]) end
  end
end
return waits
"""
_RENEW = "for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[1]) end"
_DELETE = "for _, key in ipairs(KEYS) do redis.call('UNLINK', key) end"
_OWNED = """
local owned = {}
for _, key in ipairs(KEYS) do
  -- Some keys of the history are no hashes.
  if redis.pcall('HGET', key, ARGV[1]) == ARGV[2] then owned[#owned + 1] = key end
end
return owned
"""
# Format 2 reads all that format 1 wrote, so a key only moves, with its lifetime. Replicas may do this at the same time.
_MOVE = """
for _, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 1 and redis.call('RENAMENX', key, ARGV[2] .. key:sub(#ARGV[1] + 1)) == 0 then
    redis.call('UNLINK', key)
  end
end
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
        self._script = cache(self._redis.register_script)
        self._is_migrated = False
        self.retention_s = retention_s
        self._has_warned = False
        self._retention_ms = max(1, round(retention_s * 1000))

    async def swap(self, entry: Entry, expected: bytes | None) -> bool:
        arguments = [self._retention_ms, entry.field, entry.value, OWNER_FIELD, entry.owner or ""]
        return bool(
            await self.run(
                _SWAP, [entry.key], arguments if expected is None else [*arguments, expected], writing=True
            )
        )

    async def renew(self, keys: Sequence[str]) -> None:
        if keys:
            await self.run(_RENEW, keys, [self._retention_ms])

    async def delete(self, keys: Sequence[str]) -> None:
        if keys:
            await self.run(_DELETE, keys)

    async def count(self, counters: Sequence[Counter]) -> list[float]:
        arguments = [
            part
            for each in counters
            for part in (each.amount, each.most or "", math.ceil(each.window_s * 1000), each.owner or "")
        ]
        waits = await self.run(_COUNT, [each.key for each in counters], [OWNER_FIELD, *arguments])
        return [wait_ms / 1000 for wait_ms in waits]

    async def keys(self, prefix: str) -> list[str]:
        with self._watching_for_outage(RedisError, OSError, writing=False):
            await self._migrate()
            found = {key async for keys in self._scan(_PREFIX + prefix) for key in keys}
        return [key.decode().removeprefix(_PREFIX) for key in found]

    async def run(
        self, script: str, keys: Sequence[str], arguments: Sequence[Any] = (), *, writing: bool = False
    ) -> Any:
        """Run a Lua script. Its `keys` get the store's prefix."""
        with self._watching_for_outage(RedisError, OSError, writing=writing):
            await self._migrate()
            return await self._script(script)([_PREFIX + key for key in keys], arguments)

    async def risks(self) -> list[str]:
        with self._watching_for_outage(RedisError, OSError, writing=False):
            try:
                # Hosted services refuse CONFIG, but most allow INFO.
                info = await self._redis.info()
            except ResponseError:
                return []
        risks = []
        if info.get("aof_enabled") == 0:
            risks.append("Redis loses its latest writes in a crash: set `appendonly yes`.")
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            risks.append(f"Redis may evict keys ({policy}): set `maxmemory-policy noeviction`.")
        return risks

    async def close(self) -> None:
        await super().close()
        await self._redis.aclose()

    async def _read(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        return [
            {field.decode(): value for field, value in zip(flat[::2], flat[1::2], strict=True)}
            for flat in await self.run(_READ, keys)
        ]

    async def _add(self, entries: Sequence[Entry]) -> list[bool]:
        if not self._has_warned:
            await self._warn_of_risks()
        arguments = [part for entry in entries for part in (entry.field, entry.value, entry.most_fields)]
        added = await self.run(
            _ADD, [entry.key for entry in entries], [self._retention_ms, *arguments], writing=True
        )
        return [bool(flag) for flag in added]

    async def _keys_of(self, owner: bytes) -> list[str]:
        owned: set[bytes] = set()
        with self._watching_for_outage(RedisError, OSError, writing=False):
            await self._migrate()
            async for keys in self._scan(_PREFIX):
                owned.update(await self._script(_OWNED)(keys, [OWNER_FIELD, owner]))
        return [key.decode().removeprefix(_PREFIX) for key in owned]

    async def _scan(self, prefix: str) -> AsyncIterator[list[Any]]:
        cursor = None
        while cursor != 0:
            cursor, keys = await self._redis.scan(cursor or 0, f"{prefix}*", _SCAN_KEYS)
            yield keys

    async def _migrate(self) -> None:
        """The format is marked last, so a migration that is cut short goes on at the next use."""
        if self._is_migrated:
            return
        version = int(await self._redis.get(_FORMAT_KEY) or 1)
        if version > FORMAT_VERSION:
            raise RedisError(too_new("the Redis store", version))
        if version < FORMAT_VERSION:
            async for keys in self._scan(_PREFIX_OF_FORMAT_1):
                await self._script(_MOVE)(keys, [_PREFIX_OF_FORMAT_1, _PREFIX])
            await self._redis.set(_FORMAT_KEY, FORMAT_VERSION)
        self._is_migrated = True

    async def _warn_of_risks(self) -> None:
        risks = await self.risks()
        if risks and not self._has_warned:
            log.warning("an approved call or a retried write could run twice. %s", " ".join(risks))
        self._has_warned = True
