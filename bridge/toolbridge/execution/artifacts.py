"""Keeps the images, audio and files in tools' results, so that a user can open them."""

import logging
import mimetypes
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote

from toolbridge.core.artifacts import new_artifact_id
from toolbridge.core.calls import File
from toolbridge.core.errors import BridgeError
from toolbridge.core.json import Json, digest, dumps, loads
from toolbridge.execution.images import decode
from toolbridge.execution.large_values import add_in_steps
from toolbridge.execution.results import blocks_in
from toolbridge.store import Entry, Store, StoreError

log = logging.getLogger(__name__)

_MAX_FILES = 100
"""Of one result."""
# A file is stored and read in parts, so that a huge one holds up no other request.
_PART_BYTES = 2**19
_LONGEST_NAME = 120
_MEDIA_TYPE = re.compile(r"[a-z0-9][\w.+-]{0,126}/[a-z0-9][\w.+-]{0,126}", re.ASCII)


class Artifact(NamedTuple):
    """A stored file, ready to be read."""

    file: File
    size: int
    parts: AsyncIterator[bytes]


class Artifacts:
    """The files of all callers. Whoever has a file's id may read it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def keep(self, result: Json, tool: str, owner: str | None) -> tuple[File, ...]:
        """Store the files in an MCP result of `tool`. Those that cannot be stored are left out."""
        kept: list[File] = []
        try:
            for label, uri, content in islice(_files_in(result), _MAX_FILES):
                media_type = _media_type(label, uri)
                stem = f"{tool}-{len(kept) + 1}" if kept else tool
                name = _name_in(uri) or _safe(stem + (mimetypes.guess_extension(media_type) or "")) or "file"
                file = File(new_artifact_id(), media_type, name)
                await add_in_steps(self._store, _entries(file, content, owner))
                kept.append(file)
        except StoreError as error:
            log.warning("a file from %s could not be kept: %s", tool, error)
        return tuple(kept)

    async def open(self, artifact_id: str) -> Artifact:
        """Raises `BridgeError`."""
        key = _key(artifact_id)
        about = loads(await self._read(key, "about"))

        async def parts() -> AsyncIterator[bytes]:
            for start in range(0, about["size"], _PART_BYTES):
                yield await self._read(f"{key}:{start}", "part")

        return Artifact(File(artifact_id, about["media_type"], about["name"]), about["size"], parts())

    async def _read(self, key: str, field: str) -> bytes:
        try:
            (fields,) = await self._store.read([key])
        except StoreError:
            raise BridgeError("The bridge's store is down, so it cannot find files.", status=503) from None
        if field not in fields:
            raise BridgeError("There is no such file, or it has expired.", status=404, code="file_not_found")
        return fields[field]


def _key(artifact_id: str) -> str:
    return f"artifact:{digest(artifact_id)}"


def _entries(file: File, content: bytes, owner: str | None) -> Iterator[list[Entry]]:
    key = _key(file.id)
    about = {"media_type": file.media_type, "name": file.name, "size": len(content)}
    # This goes first so that it expires first. Nobody has the id until the rest is stored too.
    yield [Entry(key, "about", dumps(about), owner=owner)]
    for start in range(0, len(content), _PART_BYTES):
        yield [Entry(f"{key}:{start}", "part", content[start : start + _PART_BYTES], owner=owner)]


def _files_in(result: Json) -> Iterator[tuple[Any, str, bytes]]:
    """The server's label, the URI and the bytes of each."""
    for block in blocks_in(result):
        # The model is told of what is not base64. There is nothing in it to keep.
        with suppress(ValueError):
            match block:
                case {"type": "image" | "audio", "data": str(data)} if data:
                    yield block.get("mimeType"), "", decode(data)
                case {"type": "resource", "resource": {"blob": str(data)} as resource}:
                    yield resource.get("mimeType"), str(resource.get("uri") or ""), decode(data)
                case {"type": "resource", "resource": {"text": str(text)} as resource}:
                    label = resource.get("mimeType") or "text/plain"
                    yield label, str(resource.get("uri") or ""), text.encode()


def _media_type(label: Any, uri: str) -> str:
    """It goes into a header, so anything but a plain type is dropped."""
    plain = str(label).partition(";")[0].strip().lower()
    if _MEDIA_TYPE.fullmatch(plain):
        return plain
    return mimetypes.guess_type(f"/{_name_in(uri)}")[0] or "application/octet-stream"


def _name_in(uri: str) -> str:
    return _safe(unquote(re.split("[?#]", uri, maxsplit=1)[0]))


def _safe(path: str) -> str:
    """The last segment, as a name that is safe to save under and hides none of its characters."""
    last = re.split(r"[/\\]", path)[-1]
    return "".join(filter(str.isprintable, last[-_LONGEST_NAME:])).strip(" .")
