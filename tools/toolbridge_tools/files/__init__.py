"""The `files` server: read, search and change the files under some folders, and no others.

The tools are here. Each checks its paths with `roots`, then leaves the work to `reading`, `finding` or `writing`.
"""

import shutil
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from toolbridge_tools import ToolError, destructive, read_only, writes
from toolbridge_tools.files import finding, reading, writing
from toolbridge_tools.files.roots import Roots
from toolbridge_tools.tool import Tool

_Position = Annotated[int, Field(ge=1)]
_Text = Annotated[str, Field(min_length=1)]


def file_tools(folders: Sequence[Path], *, writable: bool) -> list[Tool]:
    files = Files(Roots(folders))
    lister = Tool(files.list_files)
    # A model has no other way to learn which folders it was given.
    lister.listing.input_schema["properties"]["path"]["description"] = files.roots.describe()
    tools = [Tool(files.read_file), lister, Tool(files.search_files)]
    if writable:
        tools += [
            Tool(files.write_file),
            Tool(files.edit_file),
            Tool(files.move_file),
            Tool(files.delete_file),
        ]
    return tools


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{path} does not exist. Use list_files to see what does.") from None
    except (FileExistsError, NotADirectoryError):
        raise ToolError(f"{path}: the path goes through a file as if it were a folder.") from None
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror or error}.") from None


def _refuse_folder_path(path: str) -> None:
    """Path drops the slash, so a file would take the name that was meant for its folder."""
    if path.endswith(("/", "/.")):
        raise ToolError(f"{path} names a folder. Add the file's name; missing folders are made.")


class Files:
    """The tools of the `files` server, as methods. Their docstrings are what the model reads."""

    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        # Calls run on threads, and two edits of one file must not both start from its old content.
        self._changing = threading.Lock()

    @read_only
    def read_file(
        self,
        path: str,
        start_line: int = 1,
        end_line: Annotated[int, Field(ge=-1)] | None = None,
        start_column: _Position = 1,
    ) -> str:
        """Read a text file, or a range of its lines.

        Args:
            start_line: The first line to read. -20 reads the last 20 lines.
            end_line: The last line to read.
            start_column: Only for going on with a very long line.
        """
        with _explained(path):
            last = None if end_line == -1 else end_line  # As other file tools spell "to the end".
            return reading.read_range(self.roots.resolve(path), start_line, last, start_column)

    @read_only
    def list_files(
        self,
        path: str = ".",
        glob: str | None = None,
        offset: Annotated[int, Field(ge=0)] = 0,
        include_ignored: bool = False,
    ) -> str:
        """List the files in a folder, with their sizes.

        Args:
            glob: Find files by name in all subfolders, for example *.py or docs/**/*.md.
            offset: How many entries to skip.
        """
        with _explained(path):
            return finding.list_folder(
                self.roots, self.roots.resolve(path), glob, offset, with_ignored=include_ignored
            )

    @read_only
    def search_files(
        self,
        query: Annotated[str, Field(min_length=1, max_length=1000)],
        path: str = ".",
        glob: str | None = None,
        regex: bool = False,
        case_sensitive: bool = False,
        include_ignored: bool = False,
    ) -> str:
        """Find the lines that contain some text, in one file or in all files under a folder.

        Args:
            glob: Search only files with such a name, for example *.py.
            regex: Whether the query is a regular expression.
        """
        pattern = finding.compile_query(query, is_regex=regex, case_sensitive=case_sensitive)
        with _explained(path):
            return finding.search(
                self.roots, self.roots.resolve(path), glob, pattern, with_ignored=include_ignored
            )

    @destructive
    def write_file(self, path: str, content: str) -> str:
        """Create a text file, or replace all that it contains."""
        with self._changing, _explained(path):
            file = self.roots.resolve(path)
            _refuse_folder_path(path)
            outcome = "Replaced" if file.exists() else "Created"
            writing.write(file, content)
        return f"{outcome} {path}."

    @destructive
    def edit_file(self, path: str, old_text: _Text, new_text: str, replace_all: bool = False) -> str:
        """Replace an exact piece of text in a file.

        Args:
            old_text: It must occur exactly once, unless replace_all is true.
        """
        with self._changing, _explained(path):
            count = writing.edit(self.roots.resolve(path), old_text, new_text, replace_all=replace_all)
        return f"Replaced {count} {'occurrence' if count == 1 else 'occurrences'} in {path}."

    @writes
    def move_file(self, source: str, destination: str) -> str:
        """Move or rename a file or folder, without overwriting anything.

        Args:
            destination: The new path, including the name.
        """
        with self._changing, _explained(source):
            old, new = self.roots.entry(source), self.roots.resolve_parent(destination)
            if new == old:
                # The file is being given the name that its own only looks like.
                new = new.with_name(Path(destination).name)
            if not stat.S_ISDIR(old.lstat().st_mode):
                _refuse_folder_path(destination)
            if new.exists() or new.is_symlink():
                raise ToolError(f"{destination} already exists. Give a new path that includes the name.")
            if new.is_relative_to(old):
                raise ToolError(f"{source} cannot be moved into itself.")
            new.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(old, new)
        return f"Moved {source} to {destination}."

    @destructive
    def delete_file(self, path: str) -> str:
        """Delete a file or an empty folder for good."""
        with self._changing, _explained(path):
            entry = self.roots.entry(path)
            if entry.is_dir() and not entry.is_symlink():
                entry.rmdir()
            else:
                entry.unlink()
        return f"Deleted {path}."
