"""Rewrites HTML tables into what a Markdown table can hold: one line a row, one cell a column."""

from bs4 import BeautifulSoup, Tag

_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
# Each filler is a tag, and a few cells that span many rows and columns would ask for millions.
_MAX_FILLED_COLUMNS = 50


def simplify_tables(page: BeautifulSoup) -> None:
    for table in page.find_all("table"):
        if table.get("role") == "presentation" or table.find(["table", "pre", "h1", "h2"]):
            _unroll(table)
        else:
            _fill_row_spans(page, table)
            for text in table.find_all(string=lambda text: "|" in text):
                text.replace_with(type(text)(text.replace("|", "\\|")))


def _unroll(part: Tag) -> None:
    """A table that lays out a page is read as plain blocks. The tables in its cells are judged on their own."""
    is_cell = part.name in ("td", "th")
    part.name = "div"
    if not is_cell:
        for child in part.find_all(_PARTS, recursive=False):
            _unroll(child)


def _fill_row_spans(page: BeautifulSoup, table: Tag) -> None:
    """Put an empty cell under one that spans rows, or the values after it would shift to other columns."""
    covered_until: dict[int, int] = {}
    for number, row in enumerate(table.find_all("tr")):
        column = 0
        for cell in row.find_all(["td", "th"], recursive=False):
            while column < _MAX_FILLED_COLUMNS and covered_until.get(column, 0) > number:
                cell.insert_before(page.new_tag("td"))
                column += 1
            width, height = _span(cell, "colspan"), _span(cell, "rowspan")
            if height > 1:
                covered_until |= dict.fromkeys(range(column, column + width), number + height)
            column += width


def _span(cell: Tag, attribute: str) -> int:
    written = str(cell.get(attribute, ""))
    return max(int(written), 1) if written.isdecimal() and len(written) <= 3 else 1
