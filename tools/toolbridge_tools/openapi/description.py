"""Reads an API's description, from a file or a URL, and follows its references into other files."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from toolbridge_tools import SetupError, ToolError

Json = dict[str, Any]

_MAX_FILES = 5000
_MAX_HOPS = 32
# Of a Markdown link only the words are kept. Other angle brackets may be placeholders, as in `until=<date>`.
_MARKUP = re.compile(
    r"\[([^][]{1,200})\]\([^()\s]{1,500}\)|</?(?:p|code|a|strong|em|b|ul|li|br|span)(?: [^<>]{0,300})?>"
)


class Unusable(Exception):
    """A part of the description cannot be used. The rest of it still can."""


class Description:
    """The whole description. Nothing is checked ahead of its use, because real ones are seldom quite valid."""

    def __init__(self, source: str, download: Callable[[str], tuple[str, bytes]]) -> None:
        """`download` gives the address that a URL led to, and what is there."""
        self.is_remote = source.lower().startswith(("http://", "https://"))
        self._download = download
        address = source if self.is_remote else Path(source).expanduser().absolute().as_uri()
        self.name = _shown(address)
        try:
            self.address, root = self._read(address)
        except Unusable as reason:
            raise SetupError(str(reason)) from None
        if not isinstance(root, dict) or not root.keys() & {"openapi", "swagger"}:
            raise SetupError(
                f'{self.name} is not an API description: it has no "openapi" or "swagger" key. '
                "If it is a documentation page, give the JSON or YAML file that the page loads."
            )
        self.root: Json = root
        self._files: dict[str, Any] = {self.address: root}

    def follow(self, node: Any) -> Json:
        """The object that `node` is or refers to."""
        if not isinstance(node := self.resolved(node), dict):
            raise Unusable(f"an object was expected, not {type(node).__name__}")
        return node

    def resolved(self, node: Any) -> Any:
        """Whatever `node` is or refers to. What stands beside a `$ref` overrides its target."""
        for _ in range(_MAX_HOPS):
            if not is_reference(node):
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            target = self.target(node["$ref"])
            node = target | beside if beside and isinstance(target, dict) else target
        raise Unusable("its references go round in a circle")

    def object_at(self, parent: Json, key: str) -> Json:
        """Descriptions that are split into files put a `$ref` where the specification allows none."""
        return value if isinstance(value := self.resolved(parent.get(key)), dict) else {}

    def list_at(self, parent: Json, key: str) -> list[Any]:
        """The list may be a `$ref`, and so may a run of its items."""
        value = self.resolved(parent.get(key))
        runs = map(self.resolved, value if isinstance(value, list) else ())
        return [item for run in runs for item in (run if isinstance(run, list) else [run])]

    def target(self, reference: str | tuple[str, str]) -> Any:
        """What a `$ref` points at. One from another file than the first is paired with that file's address."""
        base, written = (self.address, reference) if isinstance(reference, str) else reference
        place, _, pointer = written.partition("#")
        node = self._file(base, place) if place else self._files[base]
        try:
            for step in pointer.split("/")[1:]:
                step = unquote(step).replace("~1", "/").replace("~0", "~")
                node = node[int(step)] if isinstance(node, list) else node[step]
        except (LookupError, TypeError, ValueError):
            raise Unusable(f"the reference {written[:200]!r} points at nothing") from None
        if pointer and not pointer.startswith("/"):
            raise Unusable(f"the reference {written[:200]!r} names an anchor, which is not supported")
        return node

    def _file(self, base: str, place: str) -> Any:
        try:
            address = urldefrag(urljoin(base, place)).url
        except ValueError:
            raise Unusable(f"the reference {place[:200]!r} is no address") from None
        if not address.startswith(("http:", "https:")) and not (address[:5] == base[:5] == "file:"):
            raise Unusable(f"a description from the network may not refer to {place[:200]!r}")
        if address not in self._files:
            if len(self._files) >= _MAX_FILES:
                raise Unusable(f"the description has more than {_MAX_FILES} files")
            try:
                found_at, document = self._read(address)
                _anchor_references(document, found_at)
                self._files[address] = self._files.setdefault(found_at, document)
            except Unusable as reason:
                self._files[address] = reason
        if isinstance(document := self._files[address], Unusable):
            raise Unusable(str(document))
        return document

    def _read(self, address: str) -> tuple[str, Any]:
        try:
            if address.startswith("file:"):
                data = Path(url2pathname(urlsplit(address).path)).read_bytes()
            else:
                address, data = self._download(address)
            return address, _parse(data)
        except OSError as error:
            raise Unusable(f"Cannot read {_shown(address)}: {error.strerror}.") from None
        except ToolError as error:
            raise Unusable(f"Cannot download {_shown(address)}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise Unusable(f"{_shown(address)} is neither JSON nor YAML: {error}") from None


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data, strict=False)
    except ValueError:
        from toolbridge_tools.openapi.yaml12 import load

        return load(data)


def _anchor_references(document: Any, address: str) -> None:
    """Pair each `$ref` with the address of its file, to which it is relative."""
    waiting, seen = [document], set()
    while waiting:
        node = waiting.pop()
        # YAML's aliases can put one node in many places, or inside itself.
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                node["$ref"] = (address, node["$ref"])
            waiting += node.values() if isinstance(node, dict) else node


def _shown(address: str) -> str:
    """Without a password or a query, which may hold a key."""
    parts = urlsplit(address)
    if parts.scheme == "file":
        return url2pathname(parts.path)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def is_reference(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("$ref"), str | tuple)


def object_at(parent: Json, key: str) -> Json:
    return value if isinstance(value := parent.get(key), dict) else {}


def list_at(parent: Json, key: str) -> list[Any]:
    return value if isinstance(value := parent.get(key), list) else []


def text_at(parent: Json, key: str) -> str:
    return value.strip() if isinstance(value := parent.get(key), str) else ""


def shortened(value: str, limit: int) -> str:
    """Prose on one line without markup, cut after a sentence or a word if it is longer than `limit`."""
    if not limit or not value:
        return ""
    # Half an emoji could not be sent to a client.
    text = " ".join(_MARKUP.sub(r"\1", value[: limit * 4]).encode(errors="replace").decode().split())
    if len(text) <= limit:
        return text
    end = text.rfind(". ", limit // 2, limit)
    return text[: end + 1] if end > 0 else text[:limit].rsplit(" ", 1)[0] + "…"
