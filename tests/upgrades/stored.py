"""Turns what toolbridge keeps on disk or in Redis into portable text, and back.

It imports nothing from toolbridge, so a change of format there cannot change the fixtures along with it.
"""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import redis

FIXTURES = Path(__file__).with_name("releases")
RELEASES = sorted(folder.name for folder in FIXTURES.glob("*"))
CALLERS = ("key and user", "passed credential")
CALLER_HEADERS = {"key and user": {"X-Toolbridge-User": "ada"}, "passed credential": {}}
# A release writes with lifetimes this long, so that the fixtures need no editing to stay alive.
CENTURY_DAYS = 36500


def load(release, name):
    return json.loads((FIXTURES / release / f"{name}.json").read_text("utf-8"))


def config_for(caller, model, rig, store):
    upstream = {"base_url": model.url, "max_retries": 0}
    config = {
        "mcpServers": {"rig": rig.entry},
        "selection": {"model": False},
        "loop": {"max_result_tokens": 150},
        "store": store,
    }
    if caller == "passed credential":
        return config | {"upstreams": {"main": upstream}}
    keys = {"app": {"key": "client-key"}, "other": {"key": "other-key"}}
    return config | {"upstreams": {"main": upstream | {"api_key": "provider-key"}}, "keys": keys}


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        marks = {
            name: db.execute(f"pragma {name}").fetchone()[0] for name in ("journal_mode", "user_version")
        }
        tables = [name for (name,) in db.execute("select name from sqlite_master where type = 'table'")]
        return {
            "pragmas": marks,
            "schema": [sql for (sql,) in db.execute("select sql from sqlite_master where sql not null")],
            "rows": {
                table: [[*map(_to_json, row)] for row in db.execute(f"select * from {table}")]
                for table in tables
            },
        }


def restore_sqlite(dump, path):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for name, value in dump["pragmas"].items():
            db.execute(f"pragma {name} = {value}")
        db.executescript(";".join(["begin", *dump["schema"]]))
        for table, rows in dump["rows"].items():
            for row in rows:
                db.execute(
                    f"insert into {table} values ({','.join('?' * len(row))})", [*map(_from_json, row)]
                )
        db.execute("commit")


def _to_json(cell):
    if cell == float("inf"):
        return {"float": "inf"}
    return {"blob": cell.decode()} if isinstance(cell, bytes) else cell


def _from_json(cell):
    match cell:
        case {"blob": text}:
            return text.encode()
        case {"float": text}:
            return float(text)
    return cell


def dump_redis(url):
    with redis.from_url(url, decode_responses=True) as client:
        return {key: {"ttl": client.ttl(key), "fields": client.hgetall(key)} for key in sorted(client.keys())}


def restore_redis(dump, url):
    with redis.from_url(url) as client:
        for key, kept in dump.items():
            client.hset(key, mapping=kept["fields"])
            client.expire(key, kept["ttl"])


def dump_files(folder, paths, places):
    """The text of `paths`, with a placeholder for each of `places` and for the digest of each file."""
    texts = {str(path.relative_to(folder)): path.read_bytes().decode() for path in paths}
    placeholders = _digests(texts) | places
    for placeholder, value in placeholders.items():
        texts = {name: text.replace(value, placeholder) for name, text in texts.items()}
    return texts


def restore_files(texts, folder, places):
    for placeholder, value in places.items():
        texts = {name: text.replace(placeholder, value) for name, text in texts.items()}
    digests = _digests(texts)
    for name, text in texts.items():
        for placeholder, value in digests.items():
            text = text.replace(placeholder, value)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def _digests(texts):
    """`connect` notes a digest of each file that it saves, which changes with the paths that the file holds."""
    return {
        f"<digest of {name}>": hashlib.blake2b(
            json.dumps([text], ensure_ascii=False).encode(), digest_size=16
        ).hexdigest()
        for name, text in texts.items()
    }
