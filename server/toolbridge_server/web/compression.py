"""Decodes a request's `Content-Encoding`, without ever holding much more than the limit on a body."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable
from importlib.util import find_spec

from toolbridge.core.errors import BridgeError, RequestError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def _gzip(data: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)


def _zstd(data: bytes, most: int) -> bytes:
    return zstd.ZstdFile(io.BytesIO(data)).read(most)


def _deflate(data: bytes, most: int) -> bytes:
    decoder = zlib.decompressobj()
    decoded = decoder.decompress(data, most)
    if len(decoded) < most and not decoder.eof:
        raise EOFError
    return decoded


def _brotli(data: bytes, most: int) -> bytes:
    import brotli

    decoder = brotli.Decompressor()
    try:
        decoded: bytes = decoder.process(data, output_buffer_limit=most)
    except brotli.error:
        raise EOFError from None
    if len(decoded) < most and not decoder.is_finished():
        raise EOFError
    return decoded


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
} | ({"br": _brotli} if find_spec("brotli") else {})


def decompress(data: bytes, encoding: str, limit: int) -> bytes:
    """The decoded body. If that is longer than `limit`, only a start of it, which is longer too."""
    if encoding not in _DECODERS:
        accepted = ", ".join(_DECODERS)
        message = f"The Content-Encoding {encoding[:100]!r} is not supported; use one of {accepted}."
        if encoding == "br":
            message += " To accept br, the bridge needs: pip install 'toolbridge[brotli]'"
        raise BridgeError(
            message, status=415, code="unsupported_encoding", headers={"accept-encoding": accepted}
        )
    try:
        return _DECODERS[encoding](data, limit + 1)
    except (EOFError, OSError, zlib.error, zstd.ZstdError):
        problem = f"The request body is cut off or is not {encoding}, which its Content-Encoding names."
        raise RequestError(None, problem) from None
