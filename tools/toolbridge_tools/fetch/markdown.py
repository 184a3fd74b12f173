"""Turns HTML into Markdown, leaving out what a reader would not see or would skip."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Comment, Tag
from bs4.element import PageElement
from markdownify import MarkdownConverter

from toolbridge_tools import ToolError

# The parsed page takes memory by the tag, not by the byte.
MAX_TAGS = 300_000
# Not the whole head: where a page leaves out <body>, the parser may put its content there.
_CLUTTER = (
    "title, script, style, noscript, template, svg, iframe, nav, body > footer, dialog:not([open]), "
    "annotation, rt, rp, img[src^='data:'], [hidden]:not([hidden='until-found'])"
)
# The converter does not know that these stand apart, and would run their words together.
_BLOCKS = [
    "address",
    "aside",
    "center",
    "details",
    "fieldset",
    "figure",
    "footer",
    "form",
    "header",
    "legend",
    "main",
    "summary",
]
_SPACED = ["button", "label", "option"]
_URL_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29"})
_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
# Each filler is a tag, and a few cells that span many rows and columns would ask for millions.
_MAX_FILLED_COLUMNS = 50


def _code_language(block: Tag) -> str:
    classes = [*block.get_attribute_list("class"), *(block.code or block).get_attribute_list("class")]
    return next((found[1] for each in classes if (found := re.fullmatch(r"lang(?:uage)?-(\w+)", each))), "")


_CONVERTER = MarkdownConverter(
    heading_style="atx",
    bullets="-",
    escape_asterisks=False,
    escape_underscores=False,
    table_infer_header=True,
    code_language_callback=_code_language,
    # Unmarked, 10<sup>6</sup> would read 106.
    sup_symbol="<sup>",
    sub_symbol="<sub>",
)


def html_to_markdown(html: str, url: str) -> str:
    if html.count("<") > MAX_TAGS:
        raise ToolError(f"The page has more than {MAX_TAGS} HTML tags, the limit.")
    # Old pages open <font> on each line and never close it, which would nest too deeply.
    page = BeautifulSoup(re.sub(r"(?i)</?font\b[^<>]*>", "", html), "lxml")
    _place_streamed_parts(page)
    title = page.select_one("head > title")
    heading = " ".join(title.get_text().split()) if title else ""
    _link_refresh_target(page)
    _make_links_absolute(page, url)
    for element in page.select(_CLUTTER):
        element.extract()
    _keep_words_apart(page)
    _simplify_tables(page)
    try:
        markdown = _CONVERTER.convert_soup(page).strip()
    except RecursionError:
        raise ToolError("The page's HTML is nested too deeply to convert.") from None
    return f"# {heading}\n\n{markdown}" if markdown and heading and not page.h1 else markdown


def _place_streamed_parts(page: BeautifulSoup) -> None:
    """React sends a slow part of a page at its end, hidden, and a script then moves it to its place.

    The part `S:3` belongs where `<template id="B:3">` (before a "Loading…" fallback) or `P:3` stands.
    """
    places = {str(each["id"]): each for each in page.select("template[id]")}
    for part in page.select("[hidden][id*='S:'], [hidden] > [id*='S:'], [hidden] > tbody > [id*='S:']"):
        prefix, _, number = str(part["id"]).rpartition("S:")
        if place := places.pop(f"{prefix}B:{number}", None):
            _remove_fallback(place)
        if place := place or places.pop(f"{prefix}P:{number}", None):
            if not any(parent is part for parent in place.parents):
                place.replace_with(*part.contents)
        else:
            del part["hidden"]


def _remove_fallback(place: Tag) -> None:
    """It ends at the comment `/$`, and may hold other such pairs."""
    depth, fallback = 0, list[PageElement]()
    for node in place.next_siblings:
        if isinstance(node, Comment):
            depth += node.startswith("$") - (node == "/$")
        if depth < 0:
            for each in fallback:
                each.extract()
            return
        fallback.append(node)


def _link_refresh_target(page: BeautifulSoup) -> None:
    """A static site moves a page with a meta tag, and may say nothing else."""
    refresh = page.select_one("meta[http-equiv='refresh' i][content]")
    if refresh and (target := re.search(r"(?i)url\s*=\s*['\"]?([^'\"]+)", str(refresh["content"]))):
        refresh.replace_with(page.new_tag("a", href=target[1], string="Redirect"))


def _make_links_absolute(page: BeautifulSoup, url: str) -> None:
    """The model can only follow a link that is a whole address."""
    for selector, attribute in (("base[href]", "href"), ("a[href]", "href"), ("img[src]", "src")):
        for element in page.select(selector):
            with suppress(ValueError):  # A malformed address stays as it was written.
                absolute = urljoin(url, str(element[attribute]).strip())
                element[attribute] = (
                    "" if absolute.startswith("javascript:") else absolute.translate(_URL_ESCAPES)
                )
                if element.name == "base":
                    url = absolute


def _keep_words_apart(page: BeautifulSoup) -> None:
    for element in page.find_all(_BLOCKS):
        element.name = "div"
    for element in page.find_all(_SPACED):
        element.append(" ")


def _simplify_tables(page: BeautifulSoup) -> None:
    """Rewrite tables into what Markdown can hold: one line a row, one cell a column."""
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
