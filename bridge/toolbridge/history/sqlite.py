"""The history in the tables of a SQLite store.

Rows go in and out as one JSON text. A thread that passed them one by one would wait for the interpreter's lock
after each.
"""

import sqlite3
from collections.abc import AsyncIterator, Sequence

from toolbridge.core.json import Json, loads, to_text
from toolbridge.history.interface import PAGE, History, Row
from toolbridge.history.tallies import Bucket, Dimension, Tallies, Usage
from toolbridge.store.sqlite import SqliteStore


def _items(count: int) -> str:
    """The first items of each array that `json_each` gives, as columns."""
    return ", ".join(f"json_extract(value, '$[{place}]')" for place in range(count))


_ADD_ENTRIES = f"insert or replace into history select key, {_items(2)} from json_each(?)"
_ADD_LINES = "insert or replace into history_lines select key, cast(value as blob) from json_each(?)"
_COUNT = f"""
insert into tallies select {_items(5 + len(Usage._fields))} from json_each(?) where true
on conflict (dimension, length, start, name)
do update set {", ".join(f"{name} = {name} + excluded.{name}" for name in Usage._fields)}
"""
_DROP_EMPTY = f"""
delete from tallies where max({", ".join(Usage._fields)}) <= 0 and (dimension, length, start, name) in
(select {_items(4)} from json_each(?))
"""
_LOAD = """
select json_group_array(entry) from
(select entry from history where serial in (select value from json_each(?)) order by serial)
"""
_SCAN = """
select json_group_array(serial) from
(select serial from history_lines where serial > ? and serial < ? {tests} order by serial {order} limit {page})
"""
_TALLIES = f"""
select json_group_array(json_array(length, start, name, {", ".join(Usage._fields)}))
from json_each(:buckets) cross join tallies
where dimension = :by and length = json_extract(value, '$[0]') and start = json_extract(value, '$[1]')
"""


class SqliteHistory(History):
    """Keeps entries, their lines and the tallies in a table each."""

    def __init__(self, store: SqliteStore) -> None:
        super().__init__(store.retention_s)
        self._store = store

    async def _add(self, rows: Sequence[Row], changes: Tallies) -> None:
        entries = to_text({e["serial"]: (e["at"] + self._retention_s, to_text(e)) for e, _ in rows})
        lines = to_text({entry["serial"]: line for entry, line in rows})
        counts = self._as_rows(changes)

        def insert(db: sqlite3.Connection) -> None:
            for statement, values in ((_ADD_ENTRIES, entries), (_ADD_LINES, lines), (_COUNT, counts)):
                db.execute(statement, (values,))

        # Each table and index has a page at its end that changes, and the tallies have several.
        await self._store.write(insert, len(entries) + len(lines) + len(counts), pages=8 + len(changes))

    async def _remove(self, entries: Sequence[Json], changes: Tallies) -> None:
        serials, counts = to_text([entry["serial"] for entry in entries]), self._as_rows(changes)

        def delete(db: sqlite3.Connection) -> None:
            for table in ("history", "history_lines"):
                db.execute(
                    f"delete from {table} where serial in (select value from json_each(?))", (serials,)
                )
            db.execute(_COUNT, (counts,))
            db.execute(_DROP_EMPTY, (counts,))

        await self._store.erase(delete)

    async def _load(self, serials: Sequence[str]) -> list[bytes]:
        return [entry.encode() for entry in loads(await self._store.query(_LOAD, (to_text(serials),)))]

    async def _scan(
        self, needles: Sequence[str], low: str, high: str, *, newest_first: bool
    ) -> AsyncIterator[list[str]]:
        tests = " and instr(line, ?)" * len(needles)
        statement = _SCAN.format(tests=tests, order="desc" if newest_first else "asc", page=PAGE)
        while serials := loads(await self._store.query(statement, (low, high, *map(str.encode, needles)))):
            yield serials
            if len(serials) < PAGE:
                return
            low, high = (low, serials[-1]) if newest_first else (serials[-1], high)

    async def _tallies(
        self, by: Dimension, buckets: Sequence[Bucket], name: str | None
    ) -> list[tuple[Bucket, str, list[int]]]:
        statement = _TALLIES if name is None else f"{_TALLIES} and name = :name"
        values = {"buckets": to_text([[*bucket] for bucket in buckets]), "by": by, "name": name}
        return [
            (Bucket(*row[:2]), row[2], row[3:]) for row in loads(await self._store.query(statement, values))
        ]

    def _as_rows(self, changes: Tallies) -> str:
        return to_text(
            [
                (by, *bucket, name, bucket.start + bucket.length + self._retention_s, *counts)
                for (by, bucket, name), counts in changes.items()
            ]
        )
