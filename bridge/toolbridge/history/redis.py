"""The history in a Redis store.

Each minute has a hash of its entries and one string of all their lines, which Lua searches far faster than it could
visit the entries. Every key expires by itself.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from toolbridge.core.json import Json, dumps, loads, to_text
from toolbridge.history.interface import PAGE, History, Row
from toolbridge.history.tallies import MINUTE, Bucket, Dimension, Tallies
from toolbridge.store.redis import RedisStore
from toolbridge.telemetry.spans import SERIAL_LENGTH, time_of

# The scripts name their keys themselves, under the prefix that comes as KEYS[1].
_PREFIX = ["history:"]
# A search gives way to other clients after about this much.
_STEP_BYTES = 8 * 2**20

_COUNT = """
for _, change in ipairs(cjson.decode(ARGV[1])) do
  local key, name, expires, counts = KEYS[1] .. change[1], change[2], change[3], change[4]
  local before, is_left = cjson.decode(redis.call('HGET', key, name) or '[]'), false
  for i, count in ipairs(counts) do
    counts[i] = count + (before[i] or 0)
    is_left = is_left or counts[i] > 0
  end
  if is_left then redis.call('HSET', key, name, cjson.encode(counts)) else redis.call('HDEL', key, name) end
  redis.call('EXPIREAT', key, expires)
end
"""
_ADD = f"""{_COUNT}
local minutes = KEYS[1] .. 'minutes'
for minute, batch in pairs(cjson.decode(ARGV[2])) do
  local entries, lines = KEYS[1] .. 'entries:' .. minute, KEYS[1] .. 'lines:' .. minute
  for serial, entry in pairs(batch.entries) do redis.call('HSET', entries, serial, entry) end
  redis.call('APPEND', lines, batch.lines)
  redis.call('EXPIREAT', entries, batch.expires)
  redis.call('EXPIREAT', lines, batch.expires)
  if redis.call('ZADD', minutes, minute, minute) == 1 then
    local oldest = redis.call('ZRANGE', minutes, 0, 9)
    for _, each in ipairs(oldest) do
      if redis.call('EXISTS', KEYS[1] .. 'lines:' .. each) == 0 then redis.call('ZREM', minutes, each) end
    end
  end
end
if redis.call('TTL', minutes) < tonumber(ARGV[3]) then redis.call('EXPIRE', minutes, ARGV[3]) end
"""
_REMOVE = f"""{_COUNT}
for minute, serials in pairs(cjson.decode(ARGV[2])) do
  local key, is_gone = KEYS[1] .. 'lines:' .. minute, {{}}
  for _, serial in ipairs(serials) do
    redis.call('HDEL', KEYS[1] .. 'entries:' .. minute, serial)
    is_gone[serial] = ''
  end
  local lines = redis.call('GET', key)
  if lines then
    local rest = lines:gsub('[^\\n]*\\n', function(line) return is_gone[line:sub(-{SERIAL_LENGTH + 1}, -2)] end)
    redis.call('SET', key, rest, 'KEEPTTL')
  end
end
"""
_LOAD = """
local found = {}
for _, place in ipairs(cjson.decode(ARGV[1])) do
  found[#found + 1] = redis.call('HGET', KEYS[1] .. 'entries:' .. place[1], place[2]) or nil
end
return table.concat(found, '\\n')
"""
# A line is stored as its text, its length and its serial, so that a match anywhere in it leads to both of its ends.
_SCAN = f"""
local needles, found, read, last = cjson.decode(ARGV[4]), {{}}, 0, false
for _, minute in ipairs(redis.call(ARGV[1], KEYS[1] .. 'minutes', ARGV[2], ARGV[3], 'LIMIT', 0, 2000)) do
  local lines = redis.call('GET', KEYS[1] .. 'lines:' .. minute) or ''
  local at = lines:find(needles[1], 1, true)
  while at do
    local stop = lines:find('\\n', at, true)
    local after = stop - {SERIAL_LENGTH + 6}
    local text, is_match = lines:sub(after - tonumber(lines:sub(after, after + 5)), after - 1), true
    for _, needle in ipairs(needles) do
      is_match = is_match and (needle == '\\n' or text:find(needle, 1, true))
    end
    if is_match then found[#found + 1] = lines:sub(stop - {SERIAL_LENGTH}, stop - 1) end
    at = lines:find(needles[1], stop + 1, true)
  end
  read, last = read + #lines, minute
  if #found >= {PAGE} or read >= {_STEP_BYTES} then break end
end
return {{last, table.concat(found, ' ')}}
"""
_TALLIES = """
local found = {}
for place, bucket in ipairs(cjson.decode(ARGV[1])) do
  local key = KEYS[1] .. bucket
  local flat = ARGV[2] and {ARGV[2], redis.call('HGET', key, ARGV[2]) or nil} or redis.call('HGETALL', key)
  for i = 2, #flat, 2 do
    found[#found + 1] = '[' .. (place - 1) .. ',' .. cjson.encode(flat[i - 1]) .. ',' .. flat[i] .. ']'
  end
end
return '[' .. table.concat(found, ',') .. ']'
"""


class RedisHistory(History):
    """Keeps entries and lines by the minute, and a hash of tallies for each bucket of each dimension."""

    def __init__(self, store: RedisStore) -> None:
        super().__init__(store.retention_s)
        self._store = store

    async def _add(self, rows: Sequence[Row], changes: Tallies) -> None:
        minutes = defaultdict[int, list[Row]](list)
        for row in rows:
            minutes[_minute_of(row.entry["serial"])].append(row)
        batches = {
            str(minute): {
                "entries": {entry["serial"]: to_text(entry) for entry, _ in its_rows},
                "lines": "".join(f"{line}{len(line.encode()):06}{e['serial']}\n" for e, line in its_rows),
                "expires": self._expiry(Bucket(MINUTE, minute)),
            }
            for minute, its_rows in minutes.items()
        }
        arguments = [self._as_json(changes), dumps(batches), int(self._retention_s) + 2 * MINUTE]
        await self._store.run(_ADD, _PREFIX, arguments, writing=True)

    async def _remove(self, entries: Sequence[Json], changes: Tallies) -> None:
        minutes = defaultdict[str, list[str]](list)
        for entry in entries:
            minutes[str(_minute_of(entry["serial"]))].append(entry["serial"])
        await self._store.run(_REMOVE, _PREFIX, [self._as_json(changes), dumps(minutes)])

    async def _load(self, serials: Sequence[str]) -> list[bytes]:
        places = [(str(_minute_of(serial)), serial) for serial in serials]
        found: bytes = await self._store.run(_LOAD, _PREFIX, [dumps(places)])
        return found.splitlines()

    async def _scan(
        self, needles: Sequence[str], low: str, high: str, *, newest_first: bool
    ) -> AsyncIterator[list[str]]:
        command = "ZREVRANGEBYSCORE" if newest_first else "ZRANGEBYSCORE"
        start, end = (str(_minute_of(each)) for each in ((high, low) if newest_first else (low, high)))
        while True:
            last, found = await self._store.run(
                _SCAN, _PREFIX, [command, start, end, dumps(needles or ["\n"])]
            )
            if last is None:
                return
            # A write has a line from before it was sent, and another from when it ended.
            serials = sorted(
                {each for each in found.decode().split() if low < each < high}, reverse=newest_first
            )
            for at in range(0, len(serials), PAGE):
                yield serials[at : at + PAGE]
            start = f"({last.decode()}"

    async def _tallies(
        self, by: Dimension, buckets: Sequence[Bucket], name: str | None
    ) -> list[tuple[Bucket, str, list[int]]]:
        keys = dumps([_tally_key(by, bucket) for bucket in buckets])
        found = loads(await self._store.run(_TALLIES, _PREFIX, [keys] if name is None else [keys, name]))
        return [(buckets[place], its_name, counts) for place, its_name, counts in found]

    def _as_json(self, changes: Tallies) -> bytes:
        return dumps(
            [
                (_tally_key(by, bucket), name, self._expiry(bucket), counts)
                for (by, bucket, name), counts in changes.items()
            ]
        )

    def _expiry(self, bucket: Bucket) -> str:
        return str(bucket.start + bucket.length + round(self._retention_s))


def _minute_of(serial: str) -> int:
    return int(time_of(serial)) // MINUTE * MINUTE


def _tally_key(by: Dimension, bucket: Bucket) -> str:
    return f"tallies:{by}:{bucket.length}:{bucket.start}"
