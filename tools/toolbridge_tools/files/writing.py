"""Changes a file all at once or not at all, keeping its line ends, byte-order mark and permissions."""

import os
import re
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from toolbridge_tools import ToolError
from toolbridge_tools.files.reading import CHUNK_CHARS, open_bytes

MAX_EDIT_BYTES = 16_000_000
_BOM = "\ufeff"
_UNREADABLE = "\ufffd"
_LINE_END = re.compile(r"\r\n|\r(?!\n)|(?<!\r)\n")


def write(file: Path, content: str) -> None:
    if file.exists():
        with open_bytes(file) as stream:
            start = stream.read(CHUNK_CHARS).decode(errors="replace")
        # A caller that read the file saw each byte of another encoding as this character.
        if _UNREADABLE in content:
            _editable_text(file)
        content = _with_line_ends_of(start, content)
        if start.startswith(_BOM):
            content = _BOM + content.removeprefix(_BOM)
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
    _replace(file, content.encode())


def edit(file: Path, old_text: str, new_text: str, *, replace_all: bool) -> int:
    text = _editable_text(file)
    # The caller read newlines, whatever the file holds.
    old = re.compile(f"(?:{_LINE_END.pattern})".join(map(re.escape, _LINE_END.split(old_text))))
    if not (first := old.search(text)):
        raise ToolError(
            "old_text was not found. Read the file and copy the text exactly, with its indentation."
        )
    count = sum(1 for _ in old.finditer(text))
    if not replace_all and old.search(text, first.start() + 1):
        raise ToolError("old_text occurs more than once. Add the text around it, or set replace_all.")
    new_text = _with_line_ends_of(text, new_text)
    if count * len(new_text) > 2 * MAX_EDIT_BYTES:
        raise ToolError(f"This edit would make the file larger than {MAX_EDIT_BYTES // 10**6} MB.")
    _replace(file, old.sub(lambda _: new_text, text).encode())
    return count


def _editable_text(file: Path) -> str:
    with open_bytes(file) as stream:
        if file.stat().st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{file.name} is larger than {MAX_EDIT_BYTES // 10**6} MB, the limit for edits.")
        try:
            return stream.read().decode()
        except UnicodeDecodeError as error:
            raise ToolError(
                f"{file.name} is not UTF-8 (see byte {error.start}), so an edit would damage it."
            ) from None


def _with_line_ends_of(existing: str, text: str) -> str:
    """Those that most of its lines have. A stray carriage return, as from a progress bar, is not one."""
    if "\n" not in existing:
        return _LINE_END.sub("\r", text) if "\r" in existing else text
    return _LINE_END.sub("\r\n" if 2 * existing.count("\r\n") > existing.count("\n") else "\n", text)


def _replace(file: Path, content: bytes) -> None:
    exists = file.exists()
    # A rename would go through, since it needs permission only on the folder.
    if exists and not os.access(file, os.W_OK):
        raise ToolError(f"{file.name} is read-only.")
    draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
    # A private file's content must not be readable even for a moment; a new file follows the umask.
    draft.touch(0o600 if exists else 0o666, exist_ok=False)
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if exists:
            _copy_permissions(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    if sys.platform != "win32":
        owner = source.stat()
        # Separately, because anyone may pick among their own groups but only root may give a file away.
        with suppress(PermissionError):
            os.chown(target, -1, owner.st_gid)
            os.chown(target, owner.st_uid, -1)
    shutil.copymode(source, target)
