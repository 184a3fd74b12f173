"""Changes a few entries of someone's JSON or TOML file, and leaves every other character as it is."""

from toolbridge_server.cli.ides.editing.file import EditedFile, refuse_read_only, write_privately
from toolbridge_server.cli.ides.editing.members import Source

__all__ = ["EditedFile", "Source", "refuse_read_only", "write_privately"]
