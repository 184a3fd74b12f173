"""The table in which commands list tools and servers."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from toolbridge.core.json import Json
from toolbridge_server.cli.terminal import printable

_NUMBERS = ("tools", "tokens", "score")


def print_tool_table(rows: list[Json], columns: list[str], footer: str, last: str = "description") -> None:
    """After `columns` comes each row's `description`, under the heading `last`."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    headings = [Column(name, justify="right" if name in _NUMBERS else "left") for name in columns]
    table = Table(*headings, last, box=None, pad_edge=False)
    cells = [
        [f"{row[name]:.3f}" if name == "score" else printable(str(row[name])) for name in columns]
        for row in rows
    ]
    # Names are for copying, so the description is what gives way on a narrow screen.
    taken = sum(max(map(len, column)) + 2 for column in zip(columns, *cells, strict=True))
    for row, values in zip(rows, cells, strict=True):
        description = Text(printable(" ".join(row["description"][:400].split())))
        description.truncate(max(console.width - taken, len(last)), overflow="ellipsis")
        table.add_row(*map(Text, values), description)
    console.width = max(console.width, taken + len(last))
    console.print(table)
    console.print(printable(footer), style="dim", markup=False, emoji=False, soft_wrap=True)
