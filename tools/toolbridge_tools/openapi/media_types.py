"""The media types that decide how a body is written."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"
OCTETS = "application/octet-stream"


def bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return bare(media_type).endswith(("/json", "+json"))


def is_merge_patch(media_type: str) -> bool:
    return bare(media_type).endswith("merge-patch+json")


def is_among(media_type: str, ranges: Iterable[str]) -> bool:
    return any(fnmatchcase(bare(media_type), bare(each)) for each in ranges)
