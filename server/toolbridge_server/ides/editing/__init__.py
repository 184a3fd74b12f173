"""Changes a few entries of someone's JSON or TOML file, and leaves every other character as it is."""

from toolbridge_server.ides.editing.file import EditedFile, write_privately
from toolbridge_server.ides.editing.members import Source

__all__ = ["EditedFile", "Source", "write_privately"]
